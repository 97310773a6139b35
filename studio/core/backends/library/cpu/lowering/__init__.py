"""From ONNX nodes to operations. Each module has a table of the operators that it lowers; `model` joins them."""

"""From ONNX nodes to operations. To add an operator, add it to the `OPERATORS` table of the module for its kind."""

"""The ONNX that NVIDIA's TensorRT takes. TensorRT needs its GPU, so nothing here runs it."""

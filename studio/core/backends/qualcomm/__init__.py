"""A quantized ONNX model for Qualcomm's NPU, with its context binary, through onnxruntime-qnn."""

"""The files that offer "Open with Model Studio". Ambiguous suffixes (.bin, .json) are left out."""

from dataclasses import dataclass


@dataclass(frozen=True)
class FileType:
    title: str
    mime: str
    suffixes: tuple[str, ...]


FILE_TYPES = (
    FileType("ONNX model", "application/x-onnx", (".onnx",)),
    FileType("PyTorch model", "application/x-pytorch", (".pth", ".pt", ".pth.tar", ".pt2", ".ckpt", ".torchscript")),
    FileType("Safetensors weights", "application/x-safetensors", (".safetensors",)),
    FileType("Caffe model", "application/x-caffe", (".caffemodel", ".prototxt")),
    FileType("MXNet weights", "application/x-mxnet", (".params",)),
    FileType("TensorFlow graph", "application/x-tensorflow", (".pb", ".pbtxt")),
    FileType("Keras model", "application/x-keras", (".keras", ".h5")),
    FileType("TFLite model", "application/x-tflite", (".tflite",)),
)


def last_suffixes(kind: FileType) -> list[str]:
    """Windows and macOS look only at what follows the last dot."""
    return ["." + suffix.rpartition(".")[2] for suffix in kind.suffixes]

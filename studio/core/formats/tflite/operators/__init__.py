"""How each TFLite operator becomes ONNX."""

from studio.core.formats.tflite.conversion import Converter
from studio.core.formats.tflite.operators import (
    control,
    convolution,
    dense,
    detection,
    elementwise,
    fourier,
    indexing,
    recurrent,
    reduction,
    resizing,
    shaping,
)

CONVERTERS: dict[str, Converter] = {
    **control.CONVERTERS,
    **convolution.CONVERTERS,
    **dense.CONVERTERS,
    **detection.CONVERTERS,
    **elementwise.CONVERTERS,
    **fourier.CONVERTERS,
    **indexing.CONVERTERS,
    **recurrent.CONVERTERS,
    **reduction.CONVERTERS,
    **resizing.CONVERTERS,
    **shaping.CONVERTERS,
}

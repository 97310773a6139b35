"""How each MXNet operator becomes ONNX."""

from studio.core.formats.mxnet.operators import arithmetic, detection, layers, shaping
from studio.core.formats.mxnet.operators.context import Converter

OPERATORS: dict[str, Converter] = {
    **arithmetic.OPERATORS,
    **detection.OPERATORS,
    **layers.OPERATORS,
    **shaping.OPERATORS,
}

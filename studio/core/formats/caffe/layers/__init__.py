"""How each type of Caffe layer becomes ONNX."""

from studio.core.formats.caffe.dialects import CaffeLayer, canonical_name
from studio.core.formats.caffe.layers import arithmetic, conv_pool, detection, recurrent, shaping, weighted
from studio.core.formats.caffe.layers.context import Converter

LAYERS: dict[str, Converter] = {
    **arithmetic.LAYERS,
    **detection.LAYERS,
    **weighted.LAYERS,
    **recurrent.LAYERS,
    **shaping.LAYERS,
    **conv_pool.LAYERS,
}
TYPE_NAMES = {canonical_name(name): name for name in LAYERS}  # by `CaffeLayer.kind`


def converter_of(layer: CaffeLayer) -> Converter | None:
    if layer.kind not in TYPE_NAMES or (layer.kind == "bn" and not weighted.is_segnet_norm(layer)):
        return None
    return LAYERS[TYPE_NAMES[layer.kind]]

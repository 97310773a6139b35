"""Writes one layer as the prototxt and caffemodel that OpenCV reads.

Settings pass through as the user's file has them, so that OpenCV applies its own reading. They are rewritten only
where OpenCV spells a thing differently from Caffe, has another default, or ignores a setting.
"""

import re
from collections.abc import Callable

import numpy as np

from studio.core.formats.caffe.dialects import CaffeLayer
from studio.core.formats.caffe.layers import TYPE_NAMES
from studio.core.formats.caffe.layers.conv_pool import is_ceil_mode, per_axis
from studio.core.formats.caffe.prototxt import Message
from studio.core.model.io.protobuf import field_header, varint

OUTPUT = "out0"  # the name of the layer and of its first top, as OpenCV goes by either
# OpenCV merges the settings of all the blocks that it knows, so a layer of its own takes them from any.
_BLOCKS = {
    "Deconvolution": "convolution",
    "Normalize": "norm",
    "PReLU": "prelu",
    "ReLU": "relu",
    "ROIPooling": "roi_pooling",
    "ReLU6": "relu",
    "Reorg": "power",
    "Resize": "power",
}
_DROPPED = ("engine", "round_mode", "torch_pooling", "hole", "save_file", "scale_train")


class OpenCvLayer:
    def __init__(self, layer: CaffeLayer, inputs: list[np.ndarray]) -> None:
        self.type, self.tops = TYPE_NAMES[layer.kind], len(layer.tops)
        self.saved, self.settings = layer.settings, _strict_settings(layer.settings)
        self.inputs, self.blobs = list(inputs), list(layer.blobs)
        if adapt := _ADAPTERS.get(self.type):
            adapt(self)

    def set(self, **values: object) -> None:
        for key, value in values.items():
            entries = value if isinstance(value, list) else [value]
            self.settings.fields[key] = [
                str(entry).lower() if isinstance(entry, bool) else str(entry) for entry in entries
            ]

    def replace_with(self, kind: str, **values: object) -> None:
        self.type, self.settings = kind, Message()
        self.set(**values)

    def prototxt(self) -> bytes:
        block = _BLOCKS.get(self.type) or re.sub(r"(?<=[a-z])(?=[A-Z])", "_", self.type).lower()
        inputs = "".join(f'input: "in{index}" ' for index in range(len(self.inputs)))
        wires = inputs.replace("input", "bottom") + "".join(f'top: "out{index}" ' for index in range(self.tops))
        settings = f"{block}_param {{ {self.settings} }}" if self.settings.fields else ""
        return f'{inputs} layer {{ name: "{OUTPUT}" type: "{self.type}" {wires} {settings} }}'.encode()

    def caffemodel(self) -> bytes:
        parts = [_field(1, OUTPUT.encode())]
        for blob in self.blobs:
            values = np.asarray(blob, "<f4")
            shape = _field(7, _field(1, *map(varint, values.shape or (1,))))
            parts.append(_field(7, shape, _field(5, values.tobytes())))
        return _field(100, *parts)


def _field(number: int, *parts: bytes) -> bytes:
    return b"".join([field_header(number, sum(map(len, parts))), *parts])


def _strict_settings(settings: Message) -> Message:
    return Message(
        {
            key: [_strict_settings(value) if isinstance(value, Message) else _strict_value(value) for value in values]
            for key, values in settings.fields.items()
            if key not in _DROPPED and (key == "shape" or not any(isinstance(value, Message) for value in values))
        }
    )


def _strict_value(text: str) -> str:
    if text.lower() in ("true", "false", "t", "f"):
        return text.lower()
    if re.fullmatch(r"[-+]?\d+(\.0*)?", text):
        return str(int(float(text)))
    return text.upper() if re.fullmatch(r"[A-Za-z0-9_.+-]+", text) else '""'


def _convolution(layer: OpenCvLayer) -> None:
    axes, channels = layer.inputs[0].ndim - 2, layer.inputs[0].shape[1]
    if "Depthwise" in layer.type:
        layer.type = "Convolution"
        layer.set(group=layer.saved.integer("group", channels), num_output=layer.saved.integer("num_output", channels))
    defaults = {"kernel_size": None, "stride": 1, "pad": 0, "dilation": layer.saved.integer("hole", 1)}
    for key, default in defaults.items():
        sides = [f"{key.removesuffix('_size')}_{side}" for side in "hw"]
        if axes != 2 or "hole" in layer.saved or sum(side in layer.saved for side in sides) == 1:
            layer.settings.fields = {
                name: values for name, values in layer.settings.fields.items() if name not in sides
            }
            layer.set(**{key: per_axis(layer.saved, key, axes, default)})


def _deconvolution(layer: OpenCvLayer) -> None:
    _convolution(layer)
    rows, columns = per_axis(layer.saved, "dilation", 2, 1)
    if (rows, columns) != (1, 1):
        weight = np.asarray(layer.blobs[0])
        dilated = np.zeros((*weight.shape[:2], (weight.shape[2] - 1) * rows + 1, (weight.shape[3] - 1) * columns + 1))
        dilated[:, :, ::rows, ::columns] = weight
        layer.blobs[0] = dilated
        layer.set(dilation=1, kernel_size=[], kernel_h=dilated.shape[2], kernel_w=dilated.shape[3])


def _pooling(layer: OpenCvLayer) -> None:
    layer.set(pool=layer.saved.choice("pool", ("MAX", "AVE"), "MAX"), ceil_mode=is_ceil_mode(layer.saved))
    if layer.saved.flag("global_pooling") or layer.inputs[0].ndim != 4:
        return
    kernel, strides, pads = (
        per_axis(layer.saved, key, 2, 1 - (key == "pad")) for key in ("kernel_size", "stride", "pad")
    )
    # A window is cut off where the padded input ends.
    kernel = [
        min(side, size + 2 * pad) for side, size, pad in zip(kernel, layer.inputs[0].shape[2:], pads, strict=True)
    ]
    layer.set(kernel_size=[], stride=[], pad=[])
    for stem, sizes in (("kernel", kernel), ("stride", strides), ("pad", pads)):
        layer.set(**{f"{stem}_h": sizes[0], f"{stem}_w": sizes[1]})


def _inner_product(layer: OpenCvLayer) -> None:
    if layer.saved.flag("transpose"):
        layer.blobs[0] = np.asarray(layer.blobs[0]).reshape(-1, layer.saved.integer("num_output")).T


def _local_response_norm(layer: OpenCvLayer) -> None:
    if layer.saved.text("norm_region", "0").upper() in ("0", "ACROSS_CHANNELS"):
        layer.set(bias=layer.saved.number("k", 1))


def _slice(layer: OpenCvLayer) -> None:
    axis = layer.saved.integer("axis", layer.saved.integer("slice_dim", 1))
    part = layer.inputs[0].shape[axis] // layer.tops
    layer.set(axis=axis, slice_point=layer.saved.integers("slice_point") or [part * at for at in range(1, layer.tops)])


def _permute(layer: OpenCvLayer) -> None:
    layer.set(order=list(dict.fromkeys([*layer.saved.integers("order"), *range(layer.inputs[0].ndim)])))


def _interp(layer: OpenCvLayer) -> None:
    begin, end = (-layer.saved.integer(key, 0) for key in ("pad_beg", "pad_end"))
    x = layer.inputs[0][:, :, begin : -end or None, begin : -end or None]
    if len(layer.inputs) > 1 or "shrink_factor" in layer.saved:
        sizes = np.array(layer.inputs[-1].shape[2:] if len(layer.inputs) > 1 else x.shape[2:])
        shrunk = (sizes - 1) // layer.saved.integer("shrink_factor", 1) + 1
        height, width = shrunk + (shrunk - 1) * (layer.saved.integer("zoom_factor", 1) - 1)
        layer.replace_with("Interp", height=height, width=width)
    layer.inputs = [x]


def _upsample(layer: OpenCvLayer) -> None:
    scales = [layer.saved.number(f"scale_{side}", layer.saved.number("scale", 2)) for side in "hw"]
    height, width = (int(size * scale) for size, scale in zip(layer.inputs[0].shape[2:], scales, strict=True))
    layer.replace_with("Resize", interpolation="nearest", height=height, width=width)


def _dropout(layer: OpenCvLayer) -> None:
    if not layer.saved.flag("scale_train", True):
        layer.replace_with("Power", scale=1 - layer.saved.number("dropout_ratio", 0.5))


def _detection_output(layer: OpenCvLayer) -> None:
    saved, nms_param = layer.saved, layer.saved.child("nms_param")
    classes, background = saved.integer("num_classes"), saved.integer("background_label_id", 0)
    priors, top_k = layer.inputs[2].shape[2] // 4, nms_param.integer("top_k", -1)
    max_count = (classes - (0 <= background < classes)) * (priors if top_k < 0 else min(top_k, priors))
    keep = saved.integer("keep_top_k", -1)
    layer.set(
        share_location=saved.flag("share_location", True),
        background_label_id=background,
        keep_top_k=max_count if keep < 0 else keep,
        code_type=saved.text("code_type", "CORNER").upper(),
    )
    if saved.flag("variance_encoded_in_target"):
        layer.inputs[2] = layer.inputs[2][:, :1]
    layer.settings.fields["nms_param"] = [
        Message({"nms_threshold": [nms_param.text("nms_threshold", "0.3")], "top_k": [str(top_k)]})
    ]


_ADAPTERS: dict[str, Callable[[OpenCvLayer], None]] = {
    "Concat": lambda layer: layer.set(axis=layer.saved.integer("axis", layer.saved.integer("concat_dim", 1))),
    "Convolution": _convolution,
    "ConvolutionDepthwise": _convolution,
    "Deconvolution": _deconvolution,
    "DepthwiseConvolution": _convolution,
    "DetectionOutput": _detection_output,
    "Dropout": _dropout,
    "InnerProduct": _inner_product,
    "Interp": _interp,
    "LRN": _local_response_norm,
    "Permute": _permute,
    "Pooling": _pooling,
    "PriorBox": lambda layer: layer.set(clip=layer.saved.flag("clip"), variance=layer.saved.numbers("variance") or 0.1),
    "Reorg": lambda layer: layer.replace_with("Reorg", reorg_stride=layer.saved.integer("stride")),
    "Slice": _slice,
    "Upsample": _upsample,
}

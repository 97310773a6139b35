"""Brings Caffe's three ways of writing a layer (current, V1 and V0) to one."""

from dataclasses import dataclass, field

import numpy as np

from studio.core.formats.caffe.prototxt import Message
from studio.core.formats.caffe_mxnet.weights import Weight

# V0 kept every setting directly in the layer. By type: its settings, and their later names.
_V0_WINDOW = {"pad": "pad", "kernelsize": "kernel_size", "stride": "stride"}
_V0_DENSE = {"num_output": "num_output", "biasterm": "bias_term"}
_V0_TYPES = {
    "conv": ("Convolution", {**_V0_WINDOW, **_V0_DENSE, "group": "group"}),
    "pool": ("Pooling", {**_V0_WINDOW, "pool": "pool"}),
    "innerproduct": ("InnerProduct", _V0_DENSE),
    "lrn": ("LRN", {key: key for key in ("local_size", "alpha", "beta", "k")}),
    "concat": ("Concat", {"concat_dim": "concat_dim"}),
    "dropout": ("Dropout", {"dropout_ratio": "dropout_ratio"}),
    "padding": ("padding", {"pad": "pad"}),
    "data": ("Data", {"cropsize": "crop_size", "scale": "scale", "meanfile": "mean_file"}),
    "images": ("ImageData", {"cropsize": "crop_size", "scale": "scale", "meanfile": "mean_file"}),
}
# A layer's settings are in the block named after its type, apart from these.
_OTHER_BLOCKS = {
    "deconvolution": "convolution",
    "depthwiseconvolution": "convolution",
    "convolutiondepthwise": "convolution",
    "im2col": "convolution",
    "normalize": "norm",
    "lstm": "recurrent",
    "rnn": "recurrent",
    "relu6": "relu",
    "annotateddata": "data",
}
_ALWAYS_LEARNED = ("innerproduct", "batchnorm", "bn", "prelu", "embed", "lstm", "rnn")


def plain_word(text: str) -> str:
    """The same for INNER_PRODUCT, InnerProduct and innerproduct."""
    return text.replace("_", "").lower()


@dataclass
class CaffeLayer:
    name: str
    type: str  # as written
    bottoms: list[str]
    tops: list[str]
    settings: Message  # its own block, such as convolution_param
    whole: Message
    blobs: list[Weight] = field(default_factory=list)
    scale: "CaffeLayer | None" = None  # of a BatchNorm: the Scale layer that completes it

    @property
    def kind(self) -> str:
        return plain_word(self.type)

    @property
    def shared_names(self) -> list[str]:
        """Blobs of the same name are one. V1 gave the names alone."""
        entries = self.whole.fields.get("param", [])
        return [entry.text("name") if isinstance(entry, Message) else entry for entry in entries]


def needs_weights(layer: CaffeLayer) -> bool:
    return "convolution" in layer.kind or layer.kind in _ALWAYS_LEARNED


def settle_nvidia_norm(layer: CaffeLayer) -> None:
    """In NVIDIA's fork a BatchNorm can have five blobs. It always uses the stored statistics, as they are."""
    if layer.kind != "batchnorm" or len(layer.blobs) != 5:
        return
    mean, variance, count, gamma, beta = layer.blobs
    if beta.size == 1 < count.size:  # the order in which DIGITS saved them
        gamma, beta, mean, variance, _ = layer.blobs
    layer.blobs = [mean, variance, np.ones(1, np.float32), gamma, beta]
    layer.settings.fields.update(scale_bias=["true"], use_global_stats=["true"])
    layer.settings.asked.add("scale_bias")


def layers_of(net: Message) -> list[CaffeLayer]:
    layers = [_current(entry) for entry in net.children("layer")]
    layers += [_from_v0(entry) if "layer" in entry else _current(entry) for entry in net.children("layers")]
    return _without_padding_layers(layers)


def _current(entry: Message) -> CaffeLayer:
    kind = plain_word(entry.text("type"))
    blocks = {plain_word(key).removesuffix("param"): key for key in entry.fields if key.endswith("_param")}
    settings = entry.child(blocks.get(kind) or blocks.get(_OTHER_BLOCKS.get(kind, ""), ""))
    bottoms, tops = entry.texts("bottom"), entry.texts("top")
    written_out = [_written_blob(blob) for blob in entry.children("blobs")]
    name = entry.text("name") or next(iter(tops), "layer")
    return CaffeLayer(name, entry.text("type", "no type"), bottoms, tops, settings, entry, written_out)


def _written_blob(blob: Message) -> Weight:
    values = np.array(blob.numbers("data"), np.float32)
    old_sizes = [blob.integer(key, 1) for key in ("num", "channels", "height", "width")]
    sizes = blob.child("shape").integers("dim") or old_sizes
    return values.reshape(sizes) if np.prod(sizes) == values.size else values


def _from_v0(entry: Message) -> CaffeLayer:
    old = entry.child("layer")
    kind, renames = _V0_TYPES.get(old.text("type"), (old.text("type"), {}))
    layer = _current(Message({**entry.fields, "name": [old.text("name")], "type": [kind]}))
    layer.settings = Message({new: old.fields[key] for key, new in renames.items() if key in old})
    return layer


def _without_padding_layers(layers: list[CaffeLayer]) -> list[CaffeLayer]:
    """V0's padding layer is the `pad` setting of the convolution or pool after it."""
    padded = {layer.tops[0]: layer for layer in layers if layer.type == "padding" and layer.tops}
    for layer in layers:
        if layer.bottoms and layer.type != "padding" and (padding := padded.get(layer.bottoms[0])):
            layer.bottoms = list(padding.bottoms)
            layer.settings.fields.update(padding.settings.fields)
    return [layer for layer in layers if layer.type != "padding"]

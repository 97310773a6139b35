"""Parses Caffe's three layer formats (current, V1 and V0) into one `CaffeLayer`."""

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
_WEIGHTED_TYPES = ("innerproduct", "batchnorm", "bn", "prelu", "embed", "lstm", "rnn")


def canonical_name(text: str) -> str:
    """Return the same key for INNER_PRODUCT, InnerProduct and innerproduct."""
    return text.replace("_", "").lower()


@dataclass
class CaffeLayer:
    name: str
    type: str  # as written
    bottoms: list[str]
    tops: list[str]
    settings: Message  # its own block, such as convolution_param
    message: Message  # the layer's entire entry in the prototxt
    blobs: list[Weight] = field(default_factory=list)
    scale: "CaffeLayer | None" = None  # of a BatchNorm: the Scale layer that completes it

    @property
    def kind(self) -> str:
        return canonical_name(self.type)

    @property
    def shared_names(self) -> list[str]:
        """The names under which its blobs are shared with other layers. V1 lists them as bare strings."""
        entries = self.message.fields.get("param", [])
        return [entry.text("name") if isinstance(entry, Message) else entry for entry in entries]


def needs_weights(layer: CaffeLayer) -> bool:
    return "convolution" in layer.kind or layer.kind in _WEIGHTED_TYPES


def adapt_nvidia_batch_norm(layer: CaffeLayer) -> None:
    """Put the five blobs of a BatchNorm from NVIDIA's fork in one order. It always uses its statistics unscaled."""
    if layer.kind != "batchnorm" or len(layer.blobs) != 5:
        return
    mean, variance, count, gamma, beta = layer.blobs
    if beta.size == 1 < count.size:  # the order in which DIGITS saved them
        gamma, beta, mean, variance, _ = layer.blobs
    layer.blobs = [mean, variance, np.ones(1, np.float32), gamma, beta]
    layer.settings.fields.update(scale_bias=["true"], use_global_stats=["true"])
    layer.settings.read_keys.add("scale_bias")


def layers_of(net: Message) -> list[CaffeLayer]:
    layers = [_parse_layer(entry) for entry in net.children("layer")]
    layers += [_parse_v0_layer(entry) if "layer" in entry else _parse_layer(entry) for entry in net.children("layers")]
    return _fold_padding_layers(layers)


def _parse_layer(entry: Message) -> CaffeLayer:
    kind = canonical_name(entry.text("type"))
    blocks = {canonical_name(key).removesuffix("param"): key for key in entry.fields if key.endswith("_param")}
    settings = entry.child(blocks.get(kind) or blocks.get(_OTHER_BLOCKS.get(kind, ""), ""))
    bottoms, tops = entry.texts("bottom"), entry.texts("top")
    blobs = [_inline_blob(blob) for blob in entry.children("blobs")]
    name = entry.text("name") or next(iter(tops), "layer")
    return CaffeLayer(name, entry.text("type", "no type"), bottoms, tops, settings, entry, blobs)


def _inline_blob(blob: Message) -> Weight:
    values = np.array(blob.numbers("data"), np.float32)
    old_sizes = [blob.integer(key, 1) for key in ("num", "channels", "height", "width")]
    sizes = blob.child("shape").integers("dim") or old_sizes
    return values.reshape(sizes) if np.prod(sizes) == values.size else values


def _parse_v0_layer(entry: Message) -> CaffeLayer:
    old = entry.child("layer")
    kind, renames = _V0_TYPES.get(old.text("type"), (old.text("type"), {}))
    layer = _parse_layer(Message({**entry.fields, "name": [old.text("name")], "type": [kind]}))
    layer.settings = Message({new: old.fields[key] for key, new in renames.items() if key in old})
    return layer


def _fold_padding_layers(layers: list[CaffeLayer]) -> list[CaffeLayer]:
    """Fold each V0 padding layer into the `pad` setting of the convolution or pool after it."""
    padded = {layer.tops[0]: layer for layer in layers if layer.type == "padding" and layer.tops}
    for layer in layers:
        if layer.bottoms and layer.type != "padding" and (padding := padded.get(layer.bottoms[0])):
            layer.bottoms = list(padding.bottoms)
            layer.settings.fields.update(padding.settings.fields)
    return [layer for layer in layers if layer.type != "padding"]

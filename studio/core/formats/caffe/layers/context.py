"""What a layer's converter is given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_ir as ir

from studio.core.formats.caffe.dialects import CaffeLayer
from studio.core.formats.caffe.prototxt import Message
from studio.core.formats.caffe_mxnet.patterns import axis_of
from studio.core.formats.caffe_mxnet.weights import Initializers, NamedWeight, Weight, absent, fitted
from studio.core.model.builder import GraphBuilder, InvalidNode, check_allocation_size
from studio.core.model.specs import Dimension


@dataclass
class Build:
    """What the layers of one conversion share."""

    builder: GraphBuilder
    initializers: Initializers
    missing_file: Path | None  # where the weights would be, if the network has none
    swapped: set[str]  # the convolutions that are to take their input's first and third channels exchanged
    parameters: list[NamedWeight]


class Converting:
    def __init__(self, build: Build, layer: CaffeLayer, inputs: list[ir.Value]) -> None:
        self.build, self.layer, self.inputs = build, layer, inputs
        self.b, self.op, self.settings = build.builder, build.builder.op, layer.settings

    @property
    def x(self) -> ir.Value:
        return self.inputs[0]

    def axis(self, default: int, old_name: str = "") -> int:
        return axis_of(self.x, self.settings.integer("axis", self.settings.integer(old_name, default)))

    def blob(self, index: int, shape: Sequence[Dimension], of: CaffeLayer | None = None) -> Weight:
        layer = of or self.layer
        if self.build.missing_file:
            return absent(self.build.missing_file, shape)
        if index == len(layer.blobs):
            layer.blobs.append(_filled(layer, index, shape))
        return fitted(layer.blobs[index], shape)

    def weight(self, index: int, role: str, shape: Sequence[Dimension], trailing: int = 0) -> ir.Value:
        """A blob as an initializer, with `trailing` more axes of size one."""
        blob = self.blob(index, shape)
        shared = self.layer.shared_names[index : index + 1]
        return self.parameter(role, blob, trailing, shared[0] if shared else "")

    def parameter(self, role: str, weight: Weight, trailing: int = 0, shared_as: str = "") -> ir.Value:
        suffix = {"mean": "moving_mean", "variance": "moving_var"}.get(role, role)
        name = f"{self.layer.name}_{suffix}"
        self.build.parameters.append((name, self.layer.tops[0], role, weight))
        identity = shared_as or (id(self.layer), role)
        return self.build.initializers.add(identity, weight, name, trailing)


Converter = Callable[[Converting], ir.Value | list[ir.Value]]


def _filled(layer: CaffeLayer, index: int, shape: Sequence[Dimension]) -> np.ndarray:
    """Caffe fills a blob that the caffemodel lacks. That is meant only where training never changes it."""
    keys = ("bias_filler",) if index else ("weight_filler", "filler", "scale_filler")
    filler = next((layer.settings.child(key) for key in keys if key in layer.settings), Message())
    rates = [entry.number("lr_mult", 1) for entry in layer.whole.fields.get("param", []) if isinstance(entry, Message)]
    frozen = (rates or layer.whole.numbers("blobs_lr"))[index : index + 1] == [0]
    sizes = [size for size in shape if isinstance(size, int)]
    if filler.text("type") == "bilinear":
        check_allocation_size(*sizes)
        ramp = 1 - np.abs(np.arange(sizes[-1]) - (sizes[-1] - 1) / 2) / np.ceil(sizes[-1] / 2)
        return np.broadcast_to(np.outer(ramp, ramp), sizes).astype(np.float32)
    follows_bilinear = index and layer.settings.child("weight_filler").text("type") == "bilinear"
    if filler.text("type", "constant") == "constant" and (follows_bilinear or (frozen and filler.fields)):
        check_allocation_size(*sizes)
        return np.full(sizes, filler.number("value", 0), np.float32)
    lack = f"only {index} of its blobs" if index else "no weights for it"
    raise InvalidNode(
        f"The caffemodel has {lack}.", "Check that the two files belong together, and that the layer was not renamed."
    )

"""The context that a layer's converter receives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_ir as ir

from studio.core.formats.caffe.dialects import CaffeLayer
from studio.core.formats.caffe.prototxt import Message
from studio.core.formats.caffe_mxnet.patterns import axis_of
from studio.core.formats.caffe_mxnet.weights import Initializers, NamedWeight, Weight, fit_weight, missing_weight
from studio.core.model.builder import GraphBuilder, InvalidNode, check_allocation_size
from studio.core.model.specs import Dimension


@dataclass
class BuildState:
    """State shared by all the layers of one conversion."""

    builder: GraphBuilder
    initializers: Initializers
    missing_file: Path | None  # the expected path of the weights, if they are missing
    rgb_convs: set[str]  # the convolutions whose weights get red and blue swapped
    parameters: list[NamedWeight]


class LayerContext:
    def __init__(self, build: BuildState, layer: CaffeLayer, inputs: list[ir.Value]) -> None:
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
            return missing_weight(self.build.missing_file, shape)
        if index == len(layer.blobs):
            layer.blobs.append(_run_filler(layer, index, shape))
        return fit_weight(layer.blobs[index], shape)

    def weight(self, index: int, role: str, shape: Sequence[Dimension], trailing: int = 0) -> ir.Value:
        """Add blob `index` as an initializer, with `trailing` extra axes of size one."""
        blob = self.blob(index, shape)
        shared = self.layer.shared_names[index : index + 1]
        return self.parameter(role, blob, trailing, shared[0] if shared else "")

    def parameter(self, role: str, weight: Weight, trailing: int = 0, shared_as: str = "") -> ir.Value:
        suffix = {"mean": "moving_mean", "variance": "moving_var"}.get(role, role)
        name = f"{self.layer.name}_{suffix}"
        self.build.parameters.append((name, self.layer.tops[0], role, weight))
        identity = shared_as or (id(self.layer), role)
        return self.build.initializers.add(identity, weight, name, trailing)


Converter = Callable[[LayerContext], ir.Value | list[ir.Value]]


def _run_filler(layer: CaffeLayer, index: int, shape: Sequence[Dimension]) -> np.ndarray:
    """Make a blob that the caffemodel lacks with its filler, as Caffe does. Only frozen or bilinear blobs qualify."""
    keys = ("bias_filler",) if index else ("weight_filler", "filler", "scale_filler")
    filler = next((layer.settings.child(key) for key in keys if key in layer.settings), Message())
    rates = [
        param.number("lr_mult", 1) for param in layer.message.fields.get("param", []) if isinstance(param, Message)
    ]
    frozen = (rates or layer.message.numbers("blobs_lr"))[index : index + 1] == [0]
    sizes = [size for size in shape if isinstance(size, int)]
    if filler.text("type") == "bilinear":
        check_allocation_size(*sizes)
        ramp = 1 - np.abs(np.arange(sizes[-1]) - (sizes[-1] - 1) / 2) / np.ceil(sizes[-1] / 2)
        return np.broadcast_to(np.outer(ramp, ramp), sizes).astype(np.float32)
    follows_bilinear = index and layer.settings.child("weight_filler").text("type") == "bilinear"
    if filler.text("type", "constant") == "constant" and (follows_bilinear or (frozen and filler.fields)):
        check_allocation_size(*sizes)
        return np.full(sizes, filler.number("value", 0), np.float32)
    found = f"only {index} of its blobs" if index else "no weights for it"
    raise InvalidNode(
        f"The caffemodel has {found}.", "Check that the two files belong together, and that the layer was not renamed."
    )

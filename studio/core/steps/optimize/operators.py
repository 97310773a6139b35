"""Rewrites that swap an operator for others that an accelerator prefers."""

from typing import ClassVar

import onnx_ir as ir

from studio.core.passes import activations
from studio.core.passes.matching import (
    UNARY,
    array_of,
    attribute,
    first_input,
    integers,
    is_constant,
    only_made_by,
    operands,
    producer_of,
    rank_of,
)
from studio.core.passes.opset import raise_opset
from studio.core.passes.rewriter import Match, Rewriter, Rule, rule
from studio.core.steps.base import Change
from studio.core.steps.optimize.base import Rewrite


class DivToMul(Rewrite):
    """Replaces each division by a constant with a multiplication by its reciprocal."""

    id = "div-to-mul"
    title = "Div to Mul"
    done, thing = "Replaced {} with Mul", "Div"

    def rules(self) -> list[Rule]:
        return [activations.div_as_mul]


class _Fusion(Rewrite):
    since: ClassVar[int]  # the first opset that has the operator

    def apply(self, model: ir.Model) -> Change:
        if self.matches(model):
            raise_opset(model, self.since)
        return super().apply(model)


class FuseLayerNorm(_Fusion):
    """Makes one LayerNormalization node of each that is spelled out. The opset becomes 17 if it was lower."""

    id = "fuse-layer-norm"
    title = "Fuse LayerNorm"
    done, thing, since = "Fused {}", "LayerNorm", 17

    def rules(self) -> list[Rule]:
        return [activations.fuse_layer_norm]


class DecomposeLayerNorm(Rewrite):
    """Spells out each LayerNormalization in basic operators."""

    id = "spell-out-layer-norm"
    title = "Spell out LayerNorm"
    done, thing = "Spelled out {}", "LayerNorm"

    def rules(self) -> list[Rule]:
        return [activations.decompose_layer_norm]


class FuseGelu(_Fusion):
    """Makes one Gelu node of each that is spelled out. The opset becomes 20 if it was lower."""

    id = "fuse-gelu"
    title = "Fuse GELU"
    done, thing, since = "Fused {}", "GELU", 20

    def rules(self) -> list[Rule]:
        return [activations.fuse_gelu]


class DecomposeGelu(Rewrite):
    """Spells out each Gelu in basic operators."""

    id = "spell-out-gelu"
    title = "Spell out GELU"
    done, thing = "Spelled out {}", "GELU"

    def rules(self) -> list[Rule]:
        return [activations.decompose_gelu]


class Conv1dToConv2d(Rewrite):
    """Makes each one-dimensional convolution a two-dimensional one of height 1."""

    id = "conv1d-to-conv2d"
    title = "Conv1d to Conv2d"
    done, thing = "Made {} two-dimensional", "convolution"

    def rules(self) -> list[Rule]:
        return [_conv1d]


@rule("Conv", "ConvTranspose")
def _conv1d(node: ir.Node, editor: Rewriter) -> Match | None:
    x, weight, *bias = operands(node)
    if rank_of(weight) != 3:
        return None

    def build() -> ir.Value:
        fillers = {"kernel_shape": 1, "strides": 1, "dilations": 1, "output_shape": 1, "output_padding": 0}
        changes = {name: [fill, *attribute(node, name)] for name, fill in fillers.items() if name in node.attributes}
        if pads := attribute(node, "pads"):
            changes["pads"] = [0, pads[0], 0, pads[1]]
        if is_constant(weight):
            taller = editor.weight(array_of(weight)[:, :, None], weight, f"{weight.name}_2d")
        else:
            taller = editor.op("Unsqueeze", weight, axes=[2])
        made = editor.like(node, _with_height(editor, x), taller, *bias, **changes)
        editor.keep_name_of(node, made)
        return editor.op("Squeeze", made, axes=[2])

    return Match([node], build)


def _with_height(editor: Rewriter, value: ir.Value) -> ir.Value:
    """Between two convolutions the height stays, through any activation."""
    crossed: list[ir.Node] = []
    source = value
    while node := only_made_by(source, *UNARY):
        crossed.insert(0, node)
        source = first_input(node)
    squeeze = producer_of(source, "Squeeze")
    if squeeze is None or integers(squeeze, "axes", 1) != [2]:
        return editor.op("Unsqueeze", value, axes=[2])
    result = first_input(squeeze)
    for node in crossed:
        result = editor.like(node, result, *node.inputs[1:])
    return result

"""Rewrites that swap an operator for others that an accelerator prefers."""

from typing import ClassVar

import onnx_ir as ir

from studio.core.passes import activations
from studio.core.passes.matching import (
    UNARY,
    array_of,
    attribute,
    first,
    integers,
    is_constant,
    made_by,
    only_made_by,
    operands,
    rank_of,
)
from studio.core.passes.opset import raise_opset
from studio.core.passes.rewriter import Editor, Rule, Site, rule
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
        return [activations.layer_norm_fused]


class SpellOutLayerNorm(Rewrite):
    """Spells out each LayerNormalization in basic operators."""

    id = "spell-out-layer-norm"
    title = "Spell out LayerNorm"
    done, thing = "Spelled out {}", "LayerNorm"

    def rules(self) -> list[Rule]:
        return [activations.layer_norm_spelled_out]


class FuseGelu(_Fusion):
    """Makes one Gelu node of each that is spelled out. The opset becomes 20 if it was lower."""

    id = "fuse-gelu"
    title = "Fuse GELU"
    done, thing, since = "Fused {}", "GELU", 20

    def rules(self) -> list[Rule]:
        return [activations.gelu_fused]


class SpellOutGelu(Rewrite):
    """Spells out each Gelu in basic operators."""

    id = "spell-out-gelu"
    title = "Spell out GELU"
    done, thing = "Spelled out {}", "GELU"

    def rules(self) -> list[Rule]:
        return [activations.gelu_spelled_out]


class Conv1dToConv2d(Rewrite):
    """Makes each one-dimensional convolution a two-dimensional one of height 1."""

    id = "conv1d-to-conv2d"
    title = "Conv1d to Conv2d"
    done, thing = "Made {} two-dimensional", "convolution"

    def rules(self) -> list[Rule]:
        return [_conv1d]


@rule("Conv", "ConvTranspose")
def _conv1d(node: ir.Node, editor: Editor) -> Site | None:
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

    return Site([node], build)


def _with_height(editor: Editor, value: ir.Value) -> ir.Value:
    """Between two convolutions the height stays, through any activation."""
    crossed: list[ir.Node] = []
    source = value
    while node := only_made_by(source, *UNARY):
        crossed.insert(0, node)
        source = first(node)
    squeeze = made_by(source, "Squeeze")
    if squeeze is None or integers(squeeze, "axes", 1) != [2]:
        return editor.op("Unsqueeze", value, axes=[2])
    result = first(squeeze)
    for node in crossed:
        result = editor.like(node, result, *node.inputs[1:])
    return result

"""Rewrites that swap an operator for others that an accelerator prefers."""

from typing import ClassVar

import numpy as np
import onnx_ir as ir

from studio.core.passes.decompose import activations
from studio.core.passes.matching import (
    FLOATS,
    UNARY,
    array_of,
    attribute,
    exclusive_producer,
    first_input,
    int_list,
    is_constant,
    operands,
    producer_of,
    rank_of,
)
from studio.core.passes.opset import raise_opset
from studio.core.passes.rewriter import Match, Rewriter, rule
from studio.core.steps.base import Change
from studio.core.steps.optimize import activation_fusion
from studio.core.steps.optimize.base import Rewrite


@rule("Div")
def div_as_mul(node: ir.Node, rewriter: Rewriter) -> Match | None:
    x, divisor = operands(node)
    if not is_constant(divisor) or divisor.dtype not in FLOATS:
        return None
    with np.errstate(all="ignore"):
        reciprocal = 1 / array_of(divisor)
    if not (np.isfinite(reciprocal) & (np.abs(reciprocal) >= np.finfo(reciprocal.dtype).tiny)).all():
        return None
    return Match([node], lambda: rewriter.op("Mul", x, rewriter.weight(reciprocal, divisor)))


@rule("Conv", "ConvTranspose")
def _conv1d(node: ir.Node, rewriter: Rewriter) -> Match | None:
    x, weight, *bias = operands(node)
    if rank_of(weight) != 3:
        return None

    def build() -> ir.Value:
        neutral = {"kernel_shape": 1, "strides": 1, "dilations": 1, "output_shape": 1, "output_padding": 0}
        changes = {name: [fill, *attribute(node, name)] for name, fill in neutral.items() if name in node.attributes}
        if pads := attribute(node, "pads"):
            changes["pads"] = [0, pads[0], 0, pads[1]]
        if is_constant(weight):
            weight_2d = rewriter.weight(array_of(weight)[:, :, None], weight, f"{weight.name}_2d")
        else:
            weight_2d = rewriter.op("Unsqueeze", weight, axes=[2])
        made = rewriter.like(node, _with_height(rewriter, x), weight_2d, *bias, **changes)
        rewriter.keep_name_of(node, made)
        return rewriter.op("Squeeze", made, axes=[2])

    return Match([node], build)


def _with_height(rewriter: Rewriter, value: ir.Value) -> ir.Value:
    """Add the height axis, or reuse the one that the previous convolution had, through any activations."""
    crossed: list[ir.Node] = []
    source = value
    while node := exclusive_producer(source, *UNARY):
        crossed.insert(0, node)
        source = first_input(node)
    squeeze = producer_of(source, "Squeeze")
    if squeeze is None or int_list(squeeze, "axes", 1) != [2]:
        return rewriter.op("Unsqueeze", value, axes=[2])
    result = first_input(squeeze)
    for node in crossed:
        result = rewriter.like(node, result, *node.inputs[1:])
    return result


class DivToMul(Rewrite):
    """Replaces each division by a constant with a multiplication by its reciprocal."""

    id = "div-to-mul"
    title = "Div to Mul"
    done, thing = "Replaced {} with Mul", "Div"
    rules = [div_as_mul]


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
    rules = [activation_fusion.fuse_layer_norm]


class DecomposeLayerNorm(Rewrite):
    """Spells out each LayerNormalization in basic operators."""

    id = "spell-out-layer-norm"
    title = "Spell out LayerNorm"
    done, thing = "Spelled out {}", "LayerNorm"
    rules = [activations.decompose_layer_norm]


class FuseGelu(_Fusion):
    """Makes one Gelu node of each that is spelled out. The opset becomes 20 if it was lower."""

    id = "fuse-gelu"
    title = "Fuse GELU"
    done, thing, since = "Fused {}", "GELU", 20
    rules = [activation_fusion.fuse_gelu]


class DecomposeGelu(Rewrite):
    """Spells out each Gelu in basic operators."""

    id = "spell-out-gelu"
    title = "Spell out GELU"
    done, thing = "Spelled out {}", "GELU"
    rules = [activations.decompose_gelu]


class Conv1dToConv2d(Rewrite):
    """Makes each one-dimensional convolution a two-dimensional one of height 1."""

    id = "conv1d-to-conv2d"
    title = "Conv1d to Conv2d"
    done, thing = "Made {} two-dimensional", "convolution"
    rules = [_conv1d]

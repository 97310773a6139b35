"""LayerNorm, GELU and HardSwish in basic operators, for older opsets and for accelerators."""

import math

import onnx_ir as ir

from studio.core.passes.matching import attribute, first_input, is_used, operand, rank_of
from studio.core.passes.rewriter import Match, Rewriter, rule

GELU_TANH_SCALE, GELU_TANH_CUBIC = math.sqrt(2 / math.pi), 0.044715


@rule("LayerNormalization")
def decompose_layer_norm(node: ir.Node, rewriter: Rewriter) -> Match | None:
    x, axis, rank = first_input(node), attribute(node, "axis", -1), rank_of(node.inputs[0])
    if any(map(is_used, node.outputs[1:])) or (axis >= 0 and rank is None):
        return None
    axes = list(range(axis - (rank or 0) if axis >= 0 else axis, 0))

    def build() -> ir.Value:
        # The operator works in float32 whatever it is given; the squares would overflow float16.
        is_narrow = x.dtype in (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
        wide = rewriter.op("Cast", x, to=ir.DataType.FLOAT) if is_narrow else x
        centred = rewriter.op("Sub", wide, rewriter.op("ReduceMean", wide, axes=axes))
        variance = rewriter.op("ReduceMean", rewriter.op("Pow", centred, rewriter.weight(2, wide)), axes=axes)
        epsilon = rewriter.weight(attribute(node, "epsilon", 1e-5), wide)
        result = rewriter.op("Div", centred, rewriter.op("Sqrt", rewriter.op("Add", variance, epsilon)))
        result = rewriter.op("Mul", rewriter.op("Cast", result, to=x.dtype) if is_narrow else result, node.inputs[1])
        return result if (bias := operand(node, 2)) is None else rewriter.op("Add", result, bias)

    return Match([node], build)


@rule("Gelu")
def decompose_gelu(node: ir.Node, rewriter: Rewriter) -> Match | None:
    x = first_input(node)

    def times(value: ir.Value, number: float) -> ir.Value:
        return rewriter.op("Mul", value, rewriter.weight(number, x))

    def build() -> ir.Value:
        if attribute(node, "approximate", "none") == "tanh":
            cubic = times(rewriter.op("Mul", rewriter.op("Mul", x, x), x), GELU_TANH_CUBIC)
            curve = rewriter.op("Tanh", times(rewriter.op("Add", x, cubic), GELU_TANH_SCALE))
        else:
            curve = rewriter.op("Erf", times(x, math.sqrt(0.5)))
        return times(rewriter.op("Mul", x, rewriter.op("Add", curve, rewriter.weight(1, x))), 0.5)

    return Match([node], build)


@rule("HardSwish")
def decompose_hard_swish(node: ir.Node, rewriter: Rewriter) -> Match | None:
    x = first_input(node)
    return Match([node], lambda: rewriter.op("Mul", x, rewriter.op("HardSigmoid", x, alpha=1 / 6, beta=0.5)))

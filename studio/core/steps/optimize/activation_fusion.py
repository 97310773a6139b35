"""Fuses decomposed LayerNorm, GELU and hard swish into single operators."""

import itertools
import math
from functools import partial

import numpy as np
import onnx_ir as ir

from studio.core.passes.decompose.activations import GELU_TANH_CUBIC, GELU_TANH_SCALE
from studio.core.passes.matching import (
    attribute,
    exclusive_producer,
    first_input,
    int_list,
    is_close_to,
    operands,
    producer_of,
    rank_of,
    scalar_of,
    sole_consumer,
    split_constant,
    static_shape,
    symbolic_shape,
)
from studio.core.passes.rewriter import Match, Rewriter, rule


@rule("Div", "Mul", "Add")
def fuse_layer_norm(node: ir.Node, rewriter: Rewriter) -> Match | None:
    """Fuse a decomposed LayerNorm. Matches at its last node: Div, Mul (gamma) or Add (beta)."""
    nodes, affine = [node], {}
    for operator in ("Add", "Mul"):
        pair = split_constant(nodes[-1]) if nodes[-1].op_type == operator else None
        if pair and sole_consumer(pair[0]) and (before := producer_of(pair[0], "Mul", "Div")):
            affine[operator] = pair[1]
            nodes.append(before)
    found = _match_normalization(nodes[-1]) if nodes[-1].op_type == "Div" else None
    if found is None:
        return None
    x, count, epsilon, inner = found
    shape = (symbolic_shape(x) or ())[-count:]
    if any(isinstance(size, str) for size in shape) or any(static_shape(value) != shape for value in affine.values()):
        return None
    consumer = sole_consumer(node.outputs[0])
    wanted_next = {"Div": ("Mul", "Add"), "Mul": ("Add",)}.get(node.op_type, ())
    pair = split_constant(consumer) if consumer and consumer.op_type in wanted_next else None
    if pair and static_shape(pair[1]) == shape:
        return None

    def build() -> ir.Value:
        scale = affine.get("Mul") or rewriter.weight(np.ones([int(size) for size in shape]), x)
        bias = [affine["Add"]] if "Add" in affine else []
        return rewriter.op("LayerNormalization", x, scale, *bias, axis=-count, epsilon=epsilon)

    return Match([*nodes, *inner], build)


def _match_normalization(div: ir.Node) -> tuple[ir.Value, int, float, list[ir.Node]] | None:
    """Match (x - mean) / sqrt(variance + epsilon). Returns x, the number of normalized axes, epsilon and the nodes."""
    centred, root = producer_of(div.inputs[0], "Sub"), producer_of(div.inputs[1], "Sqrt")
    add = root and producer_of(root.inputs[0], "Add")
    pair = add and split_constant(add)
    if not (centred and root and add and pair) or (epsilon := scalar_of(pair[1])) is None:
        return None
    mean, variance = producer_of(centred.inputs[1], "ReduceMean"), producer_of(pair[0], "ReduceMean")
    square = variance and producer_of(variance.inputs[0], "Pow", "Mul")
    if not (mean and variance and square) or mean.inputs[0] is not centred.inputs[0]:
        return None
    is_square = is_close_to(square.inputs[1], 2) if square.op_type == "Pow" else square.inputs[0] is square.inputs[1]
    again, count = producer_of(square.inputs[0], "Sub"), _reduced_rank(mean)
    is_variance = is_square and again is not None and again.inputs == centred.inputs
    if not is_variance or not count or count != _reduced_rank(variance):
        return None
    return first_input(centred), count, epsilon, [centred, root, add, mean, variance, square]


def _reduced_rank(mean: ir.Node) -> int:
    """Count the trailing axes that a ReduceMean reduces, or return 0 if it reduces any others."""
    rank, axes = rank_of(mean.inputs[0]), int_list(mean, "axes", 1)
    if not rank or not axes or not attribute(mean, "keepdims", 1):
        return 0
    return len(axes) if sorted(axis % rank for axis in axes) == list(range(rank - len(axes), rank)) else 0


@rule("Mul")
def fuse_gelu(node: ir.Node, rewriter: Rewriter) -> Match | None:
    """0.5 * x * (1 + erf(x / sqrt 2)), or its tanh form, with the factors in any order."""
    nodes: list[ir.Node] = []
    number, factors = _factorize(node.outputs[0], nodes, depth=2)
    if len(factors) != 2 or not math.isclose(number, 0.5, rel_tol=1e-4):
        return None
    for x, other in (factors, factors[::-1]):
        add = producer_of(other, "Add")
        pair = add and split_constant(add)
        curve = producer_of(pair[0], "Erf", "Tanh") if pair and is_close_to(pair[1], 1) else None
        if add and curve and _is_gelu_argument(curve, x, nodes):
            form = "tanh" if curve.op_type == "Tanh" else None
            return Match([*nodes, add, curve], lambda: rewriter.op("Gelu", x, approximate=form))  # noqa: B023
    return None


def _is_gelu_argument(curve: ir.Node, x: ir.Value, nodes: list[ir.Node]) -> bool:
    number, factors = _factorize(first_input(curve), nodes, depth=1)
    if curve.op_type == "Erf":
        return factors == [x] and math.isclose(number, math.sqrt(0.5), rel_tol=1e-4)
    add = producer_of(factors[0], "Add") if len(factors) == 1 else None
    if add is None or x not in add.inputs or not math.isclose(number, GELU_TANH_SCALE, rel_tol=1e-4):
        return False
    nodes.append(add)
    number, factors = _factorize(operands(add)[add.inputs[0] is x], nodes, depth=3, atom=x)
    return factors == [x] * 3 and math.isclose(number, GELU_TANH_CUBIC, rel_tol=1e-4)


def _factorize(
    value: ir.Value, nodes: list[ir.Node], depth: int, atom: ir.Value | None = None
) -> tuple[float, list[ir.Value]]:
    """Factor `value` into a coefficient and tensors, looking through `depth` levels of Mul, Div and Pow."""
    if (number := scalar_of(value)) is not None:
        return number, []
    node = producer_of(value, "Mul", "Div", "Pow") if depth and value is not atom else None
    if node is None or (nodes and not sole_consumer(value)):
        return 1.0, [value]
    right = scalar_of(node.inputs[1])
    if node.op_type == "Mul" or (right and node.op_type == "Div"):
        nodes.append(node)
        (a, left_factors), (b, right_factors) = (_factorize(v, nodes, depth - 1, atom) for v in operands(node))
        return a * b if node.op_type == "Mul" else a / b, left_factors + right_factors
    if node.op_type == "Pow" and right == 3:
        nodes.append(node)
        return 1.0, [first_input(node)] * 3
    return 1.0, [value]


@rule("Mul")
def fuse_hard_swish(node: ir.Node, rewriter: Rewriter) -> Match | None:
    """x * HardSigmoid(x), with the slope of a sixth."""
    for x, factor in itertools.permutations(operands(node)):
        gate = exclusive_producer(factor, "HardSigmoid")
        if not gate or gate.inputs[0] is not x or not rewriter.has("HardSwish"):
            continue
        if np.allclose([attribute(gate, "alpha", 0.2), attribute(gate, "beta", 0.5)], [1 / 6, 0.5], rtol=1e-6):
            return Match([gate, node], partial(rewriter.op, "HardSwish", x))
    return None

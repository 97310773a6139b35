"""LayerNorm and GELU as one operator or spelled out, and division as multiplication."""

import math

import numpy as np
import onnx_ir as ir

from studio.core.passes.matching import (
    FLOATS,
    array_of,
    attribute,
    first_input,
    fixed_shape,
    integers,
    is_about,
    is_constant,
    is_needed,
    operand,
    operands,
    producer_of,
    rank_of,
    scalar_of,
    sizes_of,
    sole_consumer,
    split_constant,
)
from studio.core.passes.rewriter import Match, Rewriter, rule

_TANH_SCALE, _TANH_CUBIC = math.sqrt(2 / math.pi), 0.044715


@rule("Div")
def div_as_mul(node: ir.Node, editor: Rewriter) -> Match | None:
    x, divisor = operands(node)
    if not is_constant(divisor) or divisor.dtype not in FLOATS:
        return None
    with np.errstate(all="ignore"):
        reciprocal = 1 / array_of(divisor)
    if not (np.isfinite(reciprocal) & (np.abs(reciprocal) >= np.finfo(reciprocal.dtype).tiny)).all():
        return None
    return Match([node], lambda: editor.op("Mul", x, editor.weight(reciprocal, divisor)))


@rule("LayerNormalization")
def decompose_layer_norm(node: ir.Node, editor: Rewriter) -> Match | None:
    x, axis, rank = first_input(node), attribute(node, "axis", -1), rank_of(node.inputs[0])
    if any(map(is_needed, node.outputs[1:])) or (axis >= 0 and rank is None):
        return None
    axes = list(range(axis - (rank or 0) if axis >= 0 else axis, 0))

    def build() -> ir.Value:
        # The operator works in float32 whatever it is given; the squares would overflow float16.
        is_narrow = x.dtype in (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
        wide = editor.op("Cast", x, to=ir.DataType.FLOAT) if is_narrow else x
        centred = editor.op("Sub", wide, editor.op("ReduceMean", wide, axes=axes))
        variance = editor.op("ReduceMean", editor.op("Pow", centred, editor.weight(2, wide)), axes=axes)
        epsilon = editor.weight(attribute(node, "epsilon", 1e-5), wide)
        result = editor.op("Div", centred, editor.op("Sqrt", editor.op("Add", variance, epsilon)))
        result = editor.op("Mul", editor.op("Cast", result, to=x.dtype) if is_narrow else result, node.inputs[1])
        return result if (bias := operand(node, 2)) is None else editor.op("Add", result, bias)

    return Match([node], build)


@rule("Div", "Mul", "Add")
def fuse_layer_norm(node: ir.Node, editor: Rewriter) -> Match | None:
    """Shown the division, the scaling or the shift, whichever is the last that the model has."""
    nodes, affine = [node], {}
    for operator in ("Add", "Mul"):
        pair = split_constant(nodes[-1]) if nodes[-1].op_type == operator else None
        if pair and sole_consumer(pair[0]) and (before := producer_of(pair[0], "Mul", "Div")):
            affine[operator] = pair[1]
            nodes.append(before)
    found = _normalization(nodes[-1]) if nodes[-1].op_type == "Div" else None
    if found is None:
        return None
    x, count, epsilon, inner = found
    shape = (sizes_of(x) or ())[-count:]
    if not all(isinstance(size, int) for size in shape) or not all(_fits(value, shape) for value in affine.values()):
        return None
    later = sole_consumer(node.outputs[0])
    wanted_next = {"Div": ("Mul", "Add"), "Mul": ("Add",)}.get(node.op_type, ())
    if later and later.op_type in wanted_next and (pair := split_constant(later)) and _fits(pair[1], shape):
        return None

    def build() -> ir.Value:
        scale = affine.get("Mul") or editor.weight(np.ones([int(size) for size in shape]), x)
        bias = [affine["Add"]] if "Add" in affine else []
        return editor.op("LayerNormalization", x, scale, *bias, axis=-count, epsilon=epsilon)

    return Match([*nodes, *inner], build)


def _fits(constant: ir.Value, shape: tuple[int | str, ...]) -> bool:
    return fixed_shape(constant) == shape


def _normalization(div: ir.Node) -> tuple[ir.Value, int, float, list[ir.Node]] | None:
    """(x - mean) / sqrt(variance + epsilon): x, the number of last axes that it is over, epsilon, and the nodes."""
    centred, root = producer_of(div.inputs[0], "Sub"), producer_of(div.inputs[1], "Sqrt")
    add = root and producer_of(root.inputs[0], "Add")
    pair = add and split_constant(add)
    if not (centred and root and add and pair) or (epsilon := scalar_of(pair[1])) is None:
        return None
    mean, variance = producer_of(centred.inputs[1], "ReduceMean"), producer_of(pair[0], "ReduceMean")
    square = variance and producer_of(variance.inputs[0], "Pow", "Mul")
    if not (mean and variance and square) or mean.inputs[0] is not centred.inputs[0]:
        return None
    is_square = is_about(square.inputs[1], 2) if square.op_type == "Pow" else square.inputs[0] is square.inputs[1]
    again, count = producer_of(square.inputs[0], "Sub"), _last_axes(mean)
    if not is_square or again is None or again.inputs != centred.inputs or not count or count != _last_axes(variance):
        return None
    return first_input(centred), count, epsilon, [centred, root, add, mean, variance, square]


def _last_axes(mean: ir.Node) -> int:
    rank, axes = rank_of(mean.inputs[0]), integers(mean, "axes", 1)
    if not rank or not axes or not attribute(mean, "keepdims", 1):
        return 0
    return len(axes) if sorted(axis % rank for axis in axes) == list(range(rank - len(axes), rank)) else 0


@rule("Gelu")
def decompose_gelu(node: ir.Node, editor: Rewriter) -> Match | None:
    x = first_input(node)

    def times(value: ir.Value, number: float) -> ir.Value:
        return editor.op("Mul", value, editor.weight(number, x))

    def build() -> ir.Value:
        if attribute(node, "approximate", "none") == "tanh":
            cubic = times(editor.op("Mul", editor.op("Mul", x, x), x), _TANH_CUBIC)
            curve = editor.op("Tanh", times(editor.op("Add", x, cubic), _TANH_SCALE))
        else:
            curve = editor.op("Erf", times(x, math.sqrt(0.5)))
        return times(editor.op("Mul", x, editor.op("Add", curve, editor.weight(1, x))), 0.5)

    return Match([node], build)


@rule("Mul")
def fuse_gelu(node: ir.Node, editor: Rewriter) -> Match | None:
    """0.5 * x * (1 + erf(x / sqrt 2)), or its tanh form, with the factors in any order."""
    nodes: list[ir.Node] = []
    number, factors = _product(node.outputs[0], nodes, depth=2)
    if len(factors) != 2 or not math.isclose(number, 0.5, rel_tol=1e-4):
        return None
    for x, other in (factors, factors[::-1]):
        add = producer_of(other, "Add")
        pair = add and split_constant(add)
        curve = producer_of(pair[0], "Erf", "Tanh") if pair and is_about(pair[1], 1) else None
        if add and curve and _is_gelu_argument(curve, x, nodes):
            form = "tanh" if curve.op_type == "Tanh" else None
            return Match([*nodes, add, curve], lambda: editor.op("Gelu", x, approximate=form))  # noqa: B023
    return None


def _is_gelu_argument(curve: ir.Node, x: ir.Value, nodes: list[ir.Node]) -> bool:
    number, factors = _product(first_input(curve), nodes, depth=1)
    if curve.op_type == "Erf":
        return factors == [x] and math.isclose(number, math.sqrt(0.5), rel_tol=1e-4)
    add = producer_of(factors[0], "Add") if len(factors) == 1 else None
    if add is None or x not in add.inputs or not math.isclose(number, _TANH_SCALE, rel_tol=1e-4):
        return False
    nodes.append(add)
    number, factors = _product(operands(add)[add.inputs[0] is x], nodes, depth=3, atom=x)
    return factors == [x] * 3 and math.isclose(number, _TANH_CUBIC, rel_tol=1e-4)


def _product(
    value: ir.Value, nodes: list[ir.Node], depth: int, atom: ir.Value | None = None
) -> tuple[float, list[ir.Value]]:
    """`value` as a number times some factors, looking through `depth` levels of Mul, Div and Pow."""
    if (number := scalar_of(value)) is not None:
        return number, []
    node = producer_of(value, "Mul", "Div", "Pow") if depth and value is not atom else None
    if node is None or (nodes and not sole_consumer(value)):
        return 1.0, [value]
    right = scalar_of(node.inputs[1])
    if node.op_type == "Mul" or (right and node.op_type == "Div"):
        nodes.append(node)
        (a, left_factors), (b, right_factors) = (_product(v, nodes, depth - 1, atom) for v in operands(node))
        return a * b if node.op_type == "Mul" else a / b, left_factors + right_factors
    if node.op_type == "Pow" and right == 3:
        nodes.append(node)
        return 1.0, [first_input(node)] * 3
    return 1.0, [value]


@rule("HardSwish")
def decompose_hard_swish(node: ir.Node, editor: Rewriter) -> Match | None:
    x = first_input(node)
    return Match([node], lambda: editor.op("Mul", x, editor.op("HardSigmoid", x, alpha=1 / 6, beta=0.5)))

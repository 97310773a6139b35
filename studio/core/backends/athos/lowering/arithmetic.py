"""Dense layers, activations, normalizations and reductions."""

import functools
import math
from collections.abc import Callable

import numpy as np

from studio.core.backends.athos.lowering.context import Context, Converter, Tensor, channels_last, in_order
from studio.core.backends.athos.lowering.graph import Graph
from studio.core.backends.athos.program import Node
from studio.core.backends.unsupported import CannotEmit

_UNBOUNDED = 1e30


def _leading(ctx: Context) -> tuple[int, Tensor]:
    """The computed operand whose layout the result takes, with as many axes as the result."""
    computed = [index for index in range(len(ctx.node.inputs)) if not ctx.is_constant(index)] or [0]
    index = max(computed, key=lambda index: (len(ctx.tensor(index).axes), math.prod(ctx.tensor(index).shape)))
    x, rank = ctx.tensor(index), len(ctx.result_shape)
    return index, x if len(x.axes) == rank else Tensor.plain(x.to_layout(ctx.graph, in_order(rank)))


def _commutative(combine: Callable[[Graph, Node, Node], Node]) -> Converter:
    def convert(ctx: Context) -> Tensor:
        leader, x = _leading(ctx)
        others = [ctx.broadcast(x, index) for index in range(len(ctx.node.inputs)) if index != leader]
        return x.with_node(functools.reduce(functools.partial(combine, ctx.graph), others, x.node))

    return convert


_add = _commutative(lambda g, a, b: g.apply("Add", a, b))


def _subtract(ctx: Context) -> Tensor:
    (leader, x), g = _leading(ctx), ctx.graph
    if leader == 1:
        return x.with_node(g.apply("Add", g.apply("Neg", x.node), ctx.broadcast(x, 0)))
    keeps_sign = ctx.original_layout and ctx.is_constant(1) and ctx.constant(1).ndim
    if ctx.is_constant(1) and not keeps_sign:
        return x.with_node(g.apply("Add", x.node, ctx.broadcast(x, 1, lambda array: -array.astype(np.float32))))
    return x.with_node(g.subtract(x.node, ctx.broadcast(x, 1)))


def _divide(ctx: Context) -> Tensor:
    g = ctx.graph
    if ctx.is_constant(1):
        x = _leading(ctx)[1]
        with np.errstate(divide="ignore"):  # the infinity is refused later, by the tensor's name
            return x.with_node(g.apply("Mul", x.node, ctx.broadcast(x, 1, lambda array: 1 / array.astype(np.float64))))
    inverse, x = _inverse_root(ctx, ctx.tensor(1)), ctx.x
    if inverse.shape != x.shape:
        x = Tensor.plain(x.to_layout(g, in_order(len(ctx.result_shape))))
    return x.with_node(g.apply("Mul", inverse.to_layout(g, x.axes), x.node))


def _inverse_root(ctx: Context, root: Tensor) -> Tensor:
    flat = root.node.inputs[0] if root.node.op == "Reshape" else root.node
    if flat.op != "Sqrt":
        raise CannotEmit("Athos divides only by constants and square roots")
    return root.with_node(ctx.graph.reshape(ctx.graph.apply("Rsqrt", *flat.inputs), root.node.shape))


def _power(ctx: Context) -> Tensor:
    g, x, exponents = ctx.graph, ctx.x, np.unique(ctx.constant(1, "exponent")).tolist()
    if exponents in ([0.5], [-0.5]):
        return x.with_node(g.nonlinear("Sqrt" if exponents[0] > 0 else "Rsqrt", x.node))
    if exponents not in ([1], [2], [3], [4]) or x.shape != ctx.result_shape:
        raise CannotEmit("only the powers 1 to 4 and square roots can be written")
    return x.with_node(functools.reduce(functools.partial(g.apply, "Mul"), [x.node] * int(exponents[0])))


def _plus(g: Graph, x: Node, number: float) -> Node:
    return g.apply("Add", x, g.weight(number, role="offset")) if number else x


def _times(g: Graph, x: Node, number: float) -> Node:
    return g.apply("Mul", x, g.weight(number, role="factor")) if number != 1 else x


def _clipped(g: Graph, x: Node, low: float, high: float) -> Node:
    """Relu6(x) is Relu(x) - Relu(x - 6)."""
    raised = _plus(g, g.relu(_plus(g, x, -low)), low) if low > -_UNBOUNDED else x
    result = g.subtract(raised, g.relu(_plus(g, raised, -high))) if high < _UNBOUNDED else raised
    if 0 <= low <= high:
        g.never_negative.add(result)
    return result


def _clip(ctx: Context) -> Tensor:
    low = ctx.constant(1, "lower limit").item() if ctx.has(1) else -math.inf
    high = ctx.constant(2, "upper limit").item() if ctx.has(2) else math.inf
    return ctx.x.with_node(_clipped(ctx.graph, ctx.x.node, low, high))


def _hard_sigmoid(ctx: Context, slope: float, offset: float) -> Node:
    return _clipped(ctx.graph, _plus(ctx.graph, _times(ctx.graph, ctx.x.node, slope), offset), 0, 1)


def _tanh(g: Graph, x: Node) -> Node:
    """2 Sigmoid(2x) - 1. In 64 bits, the Tanh of Athos' C++ target gives wrong values."""
    half = g.nonlinear("Sigmoid", g.apply("Add", x, x))
    return _plus(g, g.apply("Add", half, half), -1)


def _leaky(ctx: Context, slope: Node) -> Tensor:
    """LeakyRelu with one Relu, which is what costs most in secure inference."""
    g, positive = ctx.graph, ctx.graph.relu(ctx.x.node)
    return ctx.x.with_node(g.apply("Add", g.apply("Mul", g.subtract(ctx.x.node, positive), slope), positive))


def _excess(g: Graph, a: Node, b: Node) -> Node:
    """Relu(b - a)."""
    return g.relu(g.apply("Add", g.apply("Neg", a), b))


def _swapped(x: Tensor) -> Tensor:
    rank = len(x.axes)
    return x.transposed((*range(rank - 2), rank - 1, rank - 2)) if rank > 1 else x


def _multiply_matrices(ctx: Context) -> Tensor:
    """MatMul and Gemm. Athos needs one operand to be a weight."""
    g, factor, flipped = ctx.graph, np.float32(ctx.attr("alpha", 1)), (ctx.attr("transA", 0), ctx.attr("transB", 0))
    if not ctx.is_constant(0) and not ctx.is_constant(1):
        raise CannotEmit("Athos multiplies only by a matrix of weights")
    index = int(ctx.is_constant(1))
    matrix, x = ctx.constant(index), ctx.tensor(1 - index)
    if matrix.ndim > 1 and flipped[index] == index:
        matrix = matrix.swapaxes(-1, -2)
    x = _swapped(x) if flipped[1 - index] == index else x
    if math.prod(matrix.shape[:-2]) > 1:
        raise CannotEmit("it has several matrices")
    matrix2d = matrix.reshape(matrix.shape[-2:] if matrix.ndim > 1 else (-1, 1))
    y = x.with_node(g.matmul(x.node, x.axes[-1], ctx.weight(index, matrix2d * factor if factor != 1 else matrix2d)))
    y = ctx.as_result(y if index or matrix.ndim == 1 else _swapped(y))
    if not ctx.has(2):
        return y
    beta = ctx.attr("beta", 1)
    bias = ctx.broadcast(y, 2, lambda b: b * beta) if ctx.is_constant(2) else _times(g, ctx.broadcast(y, 2), beta)
    return y.with_node(g.apply("Add", y.node, bias))


def _by_channel(ctx: Context, x: Tensor, index: int, numbers: np.ndarray) -> Node:
    return ctx.broadcast(x, index, lambda _: numbers.reshape(-1, *[1] * (len(x.axes) - 2)))


def _batch_norm(ctx: Context) -> Tensor:
    if ctx.attr("training_mode", 0):
        raise CannotEmit("it is in training mode")
    g, x, epsilon = ctx.graph, ctx.x, np.float32(ctx.attr("epsilon", 1e-5))
    gamma, beta, mean, variance = (ctx.constant(index, "mean").astype(np.float32) for index in range(1, 5))
    with np.errstate(all="ignore"):  # NaN is refused later, by the tensor's name
        gamma = gamma / np.sqrt(variance + epsilon)
        beta = beta - gamma * mean
    if not ctx.original_layout:
        scaled = g.apply("Mul", x.node, _by_channel(ctx, x, 1, gamma))
        return x.with_node(g.apply("Add", scaled, _by_channel(ctx, x, 2, beta)))
    # Athos reads all four, and uses the first two. The others leave the result the same in TensorFlow.
    parts = gamma, beta, np.zeros_like(mean), np.full_like(variance, 1 - epsilon)
    axes = channels_last(len(x.axes))
    source = x.to_layout(g, axes)
    picture = source if len(axes) == 4 else g.reshape(source, (1, 1, math.prod(source.shape[:-1]), len(gamma)))
    weights = [ctx.weight(index, part) for index, part in enumerate(parts, 1)]
    made = g.add("FusedBatchNorm", [picture, *weights], picture.shape, epsilon=float(epsilon), is_training=False)
    return Tensor(g.reshape(made, source.shape), axes)


def _reduced(g: Graph, op: str, x: Tensor, axes: list[int]) -> Node:
    """Reduce with keepdims. Athos' Mean and Sum get a matrix, since they mix up the axes of anything larger."""
    held = sorted(x.axes[axis] for axis in axes)
    kept = [axis for axis in range(len(x.axes)) if axis not in held]
    shape = [size if axis in kept else 1 for axis, size in enumerate(x.node.shape)]
    results, count = math.prod(shape), math.prod(x.node.shape) // math.prod(shape)
    if op != "Max":
        rows = g.reshape(g.transpose(x.node, [*kept, *held]), (results, count))
        return g.reshape(g.add(op, [rows, g.const([1], "axes")], (results, 1), keep_dims=True), shape)
    column = g.reshape(g.transpose(x.node, [*held, *kept]), (1, count, 1, results))
    window = {"ksize": (1, count, 1, 1), "strides": (1, 1, 1, 1), "padding": "VALID"}
    return g.reshape(g.add("MaxPool", [column], (1, 1, 1, results), "", **window), shape)


def _reducing(op: str) -> Converter:
    def convert(ctx: Context) -> Tensor:
        x, rank = ctx.x, len(ctx.x.axes)
        axes = list(range(2, rank)) if ctx.node.op_type.startswith("Global") else ctx.integers("axes", 1)
        if not axes and ctx.attr("noop_with_empty_axes", 0):
            return x
        return ctx.as_result(x.with_node(_reduced(ctx.graph, op, x, axes or list(range(rank)))))

    return convert


def _normalized(ctx: Context, first_axis: int) -> Node:
    g, x, axes = ctx.graph, ctx.x, list(range(len(ctx.x.axes)))[first_axis:]
    centred = g.subtract(x.node, _reduced(g, "Mean", x, axes))
    variance = _reduced(g, "Mean", x.with_node(g.apply("Mul", centred, centred)), axes)
    return g.apply("Mul", centred, g.nonlinear("Rsqrt", _plus(g, variance, ctx.attr("epsilon", 1e-5))))


def _layer_norm(ctx: Context) -> Tensor:
    scaled = ctx.graph.apply("Mul", _normalized(ctx, ctx.attr("axis", -1)), ctx.broadcast(ctx.x, 1))
    return ctx.x.with_node(ctx.graph.apply("Add", scaled, ctx.broadcast(ctx.x, 2)) if ctx.has(2) else scaled)


def _instance_norm(ctx: Context) -> Tensor:
    gamma, beta = (_by_channel(ctx, ctx.x, index, ctx.constant(index, "scale")) for index in (1, 2))
    return ctx.x.with_node(ctx.graph.apply("Add", ctx.graph.apply("Mul", _normalized(ctx, 2), gamma), beta))


def _arg_max(ctx: Context) -> Tensor:
    if ctx.attr("select_last_index", 0):
        raise CannotEmit("Athos takes the first of equal values")
    g, rank = ctx.graph, len(ctx.x.axes)
    axis = ctx.attr("axis", 0) % rank
    moved = ctx.x.transposed((*(other for other in range(rank) if other != axis), axis)).to_layout(g)
    rows = g.reshape(moved, (math.prod(moved.shape[:-1]), moved.shape[-1]))
    found = g.add("ArgMax", [rows, g.const(1, "axis")], rows.shape[:1])
    found.dtype = "int64"
    return Tensor.plain(g.reshape(found, ctx.result_shape))


def _elementwise(make: Callable[[Context], Node]) -> Converter:
    return lambda ctx: ctx.x.with_node(make(ctx))


OPERATORS: dict[str, Converter] = {
    "Abs": lambda ctx: _leaky(ctx, ctx.graph.weight(-1, role="slope")),
    "Add": _add,
    "ArgMax": _arg_max,
    "BatchNormalization": _batch_norm,
    "Clip": _clip,
    "Div": _divide,
    "Gemm": _multiply_matrices,
    "GlobalAveragePool": _reducing("Mean"),
    "GlobalMaxPool": _reducing("Max"),
    "HardSigmoid": _elementwise(lambda ctx: _hard_sigmoid(ctx, ctx.attr("alpha", 0.2), ctx.attr("beta", 0.5))),
    "HardSwish": _elementwise(lambda ctx: ctx.graph.apply("Mul", ctx.x.node, _hard_sigmoid(ctx, 1 / 6, 0.5))),
    "InstanceNormalization": _instance_norm,
    "LayerNormalization": _layer_norm,
    "LeakyRelu": lambda ctx: _leaky(ctx, ctx.graph.weight(ctx.attr("alpha", 0.01), role="slope")),
    "MatMul": _multiply_matrices,
    "Max": _commutative(lambda g, a, b: g.apply("Add", a, _excess(g, a, b))),
    "Min": _commutative(lambda g, a, b: g.apply("Add", g.apply("Neg", _excess(g, a, b)), b)),
    "Mul": _commutative(lambda g, a, b: g.apply("Mul", a, b)),
    "Neg": _elementwise(lambda ctx: ctx.graph.apply("Neg", ctx.x.node)),
    "Pow": _power,
    "PRelu": lambda ctx: _leaky(ctx, ctx.broadcast(ctx.x, 1)),
    "Reciprocal": lambda ctx: _inverse_root(ctx, ctx.x),
    "ReduceMax": _reducing("Max"),
    "ReduceMean": _reducing("Mean"),
    "ReduceSum": _reducing("Sum"),
    "Relu": _elementwise(lambda ctx: ctx.graph.relu(ctx.x.node)),
    "Sigmoid": _elementwise(lambda ctx: ctx.graph.nonlinear("Sigmoid", ctx.x.node)),
    "Sqrt": _elementwise(lambda ctx: ctx.graph.nonlinear("Sqrt", ctx.x.node)),
    "Sub": _subtract,
    "Sum": _add,
    "Tanh": _elementwise(lambda ctx: _tanh(ctx.graph, ctx.x.node)),
}

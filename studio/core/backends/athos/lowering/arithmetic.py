"""Dense layers, activations, normalizations and reductions."""

import functools
import math
from collections.abc import Callable

import numpy as np

from studio.core.backends.athos.lowering.context import Converter, Lowering, Tensor, channels_last, in_order
from studio.core.backends.athos.lowering.graph import CannotExport, Graph
from studio.core.backends.athos.program import Node

_UNBOUNDED = 1e30


def _leading(w: Lowering) -> tuple[int, Tensor]:
    """The computed operand whose layout the result takes, with as many axes as the result."""
    computed = [index for index in range(len(w.node.inputs)) if not w.is_constant(index)] or [0]
    index = max(computed, key=lambda index: (len(w.tensor(index).axes), math.prod(w.tensor(index).shape)))
    x, rank = w.tensor(index), len(w.result_shape)
    return index, x if len(x.axes) == rank else Tensor.plain(x.laid_out(w.graph, in_order(rank)))


def _combining(combine: Callable[[Graph, Node, Node], Node]) -> Converter:
    """For operators whose operands can come in any order."""

    def convert(w: Lowering) -> Tensor:
        leader, x = _leading(w)
        others = [w.beside(x, index) for index in range(len(w.node.inputs)) if index != leader]
        return x.holding(functools.reduce(functools.partial(combine, w.graph), others, x.node))

    return convert


_add = _combining(lambda g, a, b: g.each("Add", a, b))


def _subtract(w: Lowering) -> Tensor:
    (leader, x), g = _leading(w), w.graph
    if leader == 1:
        return x.holding(g.each("Add", g.each("Neg", x.node), w.beside(x, 0)))
    keeps_sign = w.original_layout and w.is_constant(1) and w.constant(1).ndim
    if w.is_constant(1) and not keeps_sign:
        return x.holding(g.each("Add", x.node, w.beside(x, 1, lambda array: -array.astype(np.float32))))
    return x.holding(g.subtract(x.node, w.beside(x, 1)))


def _divide(w: Lowering) -> Tensor:
    if w.is_constant(1):
        x = _leading(w)[1]
        with np.errstate(divide="ignore"):  # the infinity is refused later, by the tensor's name
            return x.holding(w.graph.each("Mul", x.node, w.beside(x, 1, lambda array: 1 / array.astype(np.float64))))
    inverse = _inverse_root(w, w.tensor(1))
    x = Tensor.plain(w.x.laid_out(w.graph, in_order(len(w.result_shape)))) if inverse.shape != w.x.shape else w.x
    return x.holding(w.graph.each("Mul", inverse.laid_out(w.graph, x.axes), x.node))


def _inverse_root(w: Lowering, root: Tensor) -> Tensor:
    flat = root.node.inputs[0] if root.node.op == "Reshape" else root.node
    if flat.op != "Sqrt":
        raise CannotExport("Athos divides only by constants and square roots")
    return root.holding(w.graph.reshape(w.graph.each("Rsqrt", *flat.inputs), root.node.shape))


def _power(w: Lowering) -> Tensor:
    g, x, exponents = w.graph, w.x, np.unique(w.constant(1, "exponent")).tolist()
    if exponents in ([0.5], [-0.5]):
        return x.holding(g.curve("Sqrt" if exponents[0] > 0 else "Rsqrt", x.node))
    if exponents not in ([1], [2], [3], [4]) or x.shape != w.result_shape:
        raise CannotExport("only the powers 1 to 4 and square roots can be written")
    return x.holding(functools.reduce(functools.partial(g.each, "Mul"), [x.node] * int(exponents[0])))


def _plus(g: Graph, x: Node, number: float) -> Node:
    return g.each("Add", x, g.weight(number, role="offset")) if number else x


def _times(g: Graph, x: Node, number: float) -> Node:
    return g.each("Mul", x, g.weight(number, role="factor")) if number != 1 else x


def _clipped(g: Graph, x: Node, low: float, high: float) -> Node:
    """Relu6(x) is Relu(x) - Relu(x - 6)."""
    raised = _plus(g, g.relu(_plus(g, x, -low)), low) if low > -_UNBOUNDED else x
    result = g.subtract(raised, g.relu(_plus(g, raised, -high))) if high < _UNBOUNDED else raised
    if 0 <= low <= high:
        g.never_negative.add(result)
    return result


def _clip(w: Lowering) -> Tensor:
    low = w.constant(1, "lower limit").item() if w.has(1) else -math.inf
    high = w.constant(2, "upper limit").item() if w.has(2) else math.inf
    return w.x.holding(_clipped(w.graph, w.x.node, low, high))


def _hard_sigmoid(w: Lowering, slope: float, offset: float) -> Node:
    return _clipped(w.graph, _plus(w.graph, _times(w.graph, w.x.node, slope), offset), 0, 1)


def _tanh(g: Graph, x: Node) -> Node:
    """2 Sigmoid(2x) - 1. In 64 bits, the Tanh of Athos' C++ target gives wrong values."""
    half = g.curve("Sigmoid", g.each("Add", x, x))
    return _plus(g, g.each("Add", half, half), -1)


def _leaky(w: Lowering, slope: Node) -> Tensor:
    """With one Relu, which is what costs most in secure inference."""
    g, positive = w.graph, w.graph.relu(w.x.node)
    return w.x.holding(g.each("Add", g.each("Mul", g.subtract(w.x.node, positive), slope), positive))


def _excess(g: Graph, a: Node, b: Node) -> Node:
    """By how much `b` is larger than `a`."""
    return g.relu(g.each("Add", g.each("Neg", a), b))


def _matrix_product(w: Lowering, x: Tensor, index: int, matrix: np.ndarray) -> Tensor:
    if math.prod(matrix.shape[:-2]) > 1:
        raise CannotExport("it has several matrices")
    weights = w.weight(index, matrix.reshape(matrix.shape[-2:] if matrix.ndim > 1 else (-1, 1)))
    return x.holding(w.graph.mix(x.node, x.axes[-1], weights))


def _swapped(x: Tensor) -> Tensor:
    rank = len(x.axes)
    return x.transposed((*range(rank - 2), rank - 1, rank - 2)) if rank > 1 else x


def _multiply_matrices(w: Lowering) -> Tensor:
    """MatMul and Gemm. Athos needs one operand to be a weight."""
    g, factor, flipped = w.graph, np.float32(w.setting("alpha", 1)), (w.setting("transA", 0), w.setting("transB", 0))
    if not w.is_constant(0) and not w.is_constant(1):
        raise CannotExport("Athos multiplies only by a matrix of weights")
    index = int(w.is_constant(1))
    matrix, x = w.constant(index), w.tensor(1 - index)
    if matrix.ndim > 1 and flipped[index] == index:
        matrix = matrix.swapaxes(-1, -2)
    x = _swapped(x) if flipped[1 - index] == index else x
    y = _matrix_product(w, x, index, matrix * factor if factor != 1 else matrix)
    y = y if index or matrix.ndim == 1 else _swapped(y)
    if y.shape != w.result_shape:
        y = Tensor.plain(g.reshape(y.laid_out(g), w.result_shape))
    if not w.has(2):
        return y
    beta = w.setting("beta", 1)
    bias = w.beside(y, 2, lambda array: array * beta) if w.is_constant(2) else _times(g, w.beside(y, 2), beta)
    return y.holding(g.each("Add", y.node, bias))


def _by_channel(w: Lowering, x: Tensor, index: int, numbers: np.ndarray) -> Node:
    return w.beside(x, index, lambda _: numbers.reshape(-1, *[1] * (len(x.axes) - 2)))


def _batch_norm(w: Lowering) -> Tensor:
    if w.setting("training_mode", 0):
        raise CannotExport("it is in training mode")
    g, x, epsilon = w.graph, w.x, np.float32(w.setting("epsilon", 1e-5))
    gamma, beta, mean, variance = (w.constant(index, "mean").astype(np.float32) for index in range(1, 5))
    with np.errstate(all="ignore"):  # NaN is refused later, by the tensor's name
        gamma = gamma / np.sqrt(variance + epsilon)
        beta = beta - gamma * mean
    if not w.original_layout:
        scaled = g.each("Mul", x.node, _by_channel(w, x, 1, gamma))
        return x.holding(g.each("Add", scaled, _by_channel(w, x, 2, beta)))
    # Athos reads all four, and uses the first two. The others leave the result the same in TensorFlow.
    parts = gamma, beta, np.zeros_like(mean), np.full_like(variance, 1 - epsilon)
    axes = channels_last(len(x.axes))
    source = x.laid_out(g, axes)
    picture = source if len(axes) == 4 else g.reshape(source, (1, 1, math.prod(source.shape[:-1]), len(gamma)))
    weights = [w.weight(index, part) for index, part in enumerate(parts, 1)]
    made = g.add("FusedBatchNorm", [picture, *weights], picture.shape, epsilon=float(epsilon), is_training=False)
    return Tensor(g.reshape(made, source.shape), axes)


def _reduced(g: Graph, op: str, x: Tensor, axes: list[int]) -> Node:
    """It keeps the axes. Athos' Mean and Sum get a matrix, since they mix up the axes of anything larger."""
    held = sorted(x.axes[axis] for axis in axes)
    kept = [axis for axis in range(len(x.axes)) if axis not in held]
    shape = [size if axis in kept else 1 for axis, size in enumerate(x.node.shape)]
    results, count = math.prod(shape), math.prod(x.node.shape) // math.prod(shape)
    if op != "Max":
        rows = g.reshape(g.transpose(x.node, [*kept, *held]), (results, count))
        return g.reshape(g.add(op, [rows, g.public([1], "axes")], (results, 1), keep_dims=True), shape)
    column = g.reshape(g.transpose(x.node, [*held, *kept]), (1, count, 1, results))
    most = g.add("MaxPool", [column], (1, 1, 1, results), ksize=(1, count, 1, 1), strides=(1, 1, 1, 1), padding="VALID")
    return g.reshape(most, shape)


def _reducing(op: str) -> Converter:
    def convert(w: Lowering) -> Tensor:
        x, rank = w.x, len(w.x.axes)
        axes = list(range(2, rank)) if w.node.op_type.startswith("Global") else w.integers("axes", 1)
        if not axes and w.setting("noop_with_empty_axes", 0):
            return x
        y = x.holding(_reduced(w.graph, op, x, axes or list(range(rank))))
        return y if y.shape == w.result_shape else Tensor.plain(w.graph.reshape(y.laid_out(w.graph), w.result_shape))

    return convert


def _standardized(w: Lowering, first_axis: int) -> Node:
    g, x, axes = w.graph, w.x, list(range(len(w.x.axes)))[first_axis:]
    centred = g.subtract(x.node, _reduced(g, "Mean", x, axes))
    variance = _reduced(g, "Mean", x.holding(g.each("Mul", centred, centred)), axes)
    return g.each("Mul", centred, g.curve("Rsqrt", _plus(g, variance, w.setting("epsilon", 1e-5))))


def _layer_norm(w: Lowering) -> Tensor:
    scaled = w.graph.each("Mul", _standardized(w, w.setting("axis", -1)), w.beside(w.x, 1))
    return w.x.holding(w.graph.each("Add", scaled, w.beside(w.x, 2)) if w.has(2) else scaled)


def _instance_norm(w: Lowering) -> Tensor:
    gamma, beta = (_by_channel(w, w.x, index, w.constant(index, "scale")) for index in (1, 2))
    return w.x.holding(w.graph.each("Add", w.graph.each("Mul", _standardized(w, 2), gamma), beta))


def _arg_max(w: Lowering) -> Tensor:
    if w.setting("select_last_index", 0):
        raise CannotExport("Athos takes the first of equal values")
    g, rank = w.graph, len(w.x.axes)
    axis = w.setting("axis", 0) % rank
    moved = w.x.transposed((*(other for other in range(rank) if other != axis), axis)).laid_out(g)
    rows = g.reshape(moved, (math.prod(moved.shape[:-1]), moved.shape[-1]))
    found = g.add("ArgMax", [rows, g.public(1, "axis")], rows.shape[:1])
    found.dtype = "int64"
    return Tensor.plain(g.reshape(found, w.result_shape))


def _elementwise(make: Callable[[Lowering], Node]) -> Converter:
    return lambda w: w.x.holding(make(w))


OPERATORS: dict[str, Converter] = {
    "Abs": lambda w: _leaky(w, w.graph.weight(-1, role="slope")),
    "Add": _add,
    "ArgMax": _arg_max,
    "BatchNormalization": _batch_norm,
    "Clip": _clip,
    "Div": _divide,
    "Gemm": _multiply_matrices,
    "GlobalAveragePool": _reducing("Mean"),
    "GlobalMaxPool": _reducing("Max"),
    "HardSigmoid": _elementwise(lambda w: _hard_sigmoid(w, w.setting("alpha", 0.2), w.setting("beta", 0.5))),
    "HardSwish": _elementwise(lambda w: w.graph.each("Mul", w.x.node, _hard_sigmoid(w, 1 / 6, 0.5))),
    "InstanceNormalization": _instance_norm,
    "LayerNormalization": _layer_norm,
    "LeakyRelu": lambda w: _leaky(w, w.graph.weight(w.setting("alpha", 0.01), role="slope")),
    "MatMul": _multiply_matrices,
    "Max": _combining(lambda g, a, b: g.each("Add", a, _excess(g, a, b))),
    "Min": _combining(lambda g, a, b: g.each("Add", g.each("Neg", _excess(g, a, b)), b)),
    "Mul": _combining(lambda g, a, b: g.each("Mul", a, b)),
    "Neg": _elementwise(lambda w: w.graph.each("Neg", w.x.node)),
    "Pow": _power,
    "PRelu": lambda w: _leaky(w, w.beside(w.x, 1)),
    "Reciprocal": lambda w: _inverse_root(w, w.x),
    "ReduceMax": _reducing("Max"),
    "ReduceMean": _reducing("Mean"),
    "ReduceSum": _reducing("Sum"),
    "Relu": _elementwise(lambda w: w.graph.relu(w.x.node)),
    "Sigmoid": _elementwise(lambda w: w.graph.curve("Sigmoid", w.x.node)),
    "Sqrt": _elementwise(lambda w: w.graph.curve("Sqrt", w.x.node)),
    "Sub": _subtract,
    "Sum": _add,
    "Tanh": _elementwise(lambda w: _tanh(w.graph, w.x.node)),
}

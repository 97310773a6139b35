"""Operators that work element by element, in whatever order their input has."""

import math
from collections.abc import Callable
from functools import partial, reduce

import onnx_ir as ir

from studio.core.backends.tflite.context import Context, Converter, dtype_of
from studio.core.backends.tflite.graph import BOOL, FLOAT, INT32, INT64, Graph, Tensor
from studio.core.backends.tflite.layouts import Order, View
from studio.core.backends.unsupported import CannotEmit
from studio.core.passes.matching import attribute, first_input, is_constant, is_op, operands, producer_of, scalar_of

Formula = Callable[[Context, Graph, Tensor], Tensor]
_FLOAT_UNARY = {
    "Ceil": "CEIL", "Cos": "COS", "Exp": "EXP", "Floor": "FLOOR", "HardSwish": "HARD_SWISH", "Log": "LOG",
    "Round": "ROUND", "Sigmoid": "LOGISTIC", "Sin": "SIN", "Sqrt": "SQRT", "Tanh": "TANH",
}  # fmt: skip
_BINARY = {
    "Add": "ADD", "And": "LOGICAL_AND", "Equal": "EQUAL", "Greater": "GREATER", "GreaterOrEqual": "GREATER_EQUAL",
    "Less": "LESS", "LessOrEqual": "LESS_EQUAL", "Max": "MAXIMUM", "Min": "MINIMUM", "Mul": "MUL", "Or": "LOGICAL_OR",
    "Sub": "SUB", "Sum": "ADD", "Xor": "NOT_EQUAL",
}  # fmt: skip
# Abramowitz and Stegun's formula 7.1.26, which is within 1.5e-7 of erf.
_ERF_P, _ERF_COEFFICIENTS = 0.3275911, (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)


def _of_floats(formula: Formula) -> Converter:
    return lambda c: View(formula(c, c.graph, c.floats(0, c.view().order)), c.view().order)


def _of_numbers(formula: Formula) -> Converter:
    return lambda c: _narrowed(c, formula(c, c.graph, _operand(c, 0, c.view().order)), c.view().order)


def _operand(c: Context, index: int, order: Order) -> Tensor:
    """Narrow integers are widened, and constants lose their leading axes of 1."""
    tensor = c.tensor(index, order)
    if tensor.is_constant and (ones := next((at for at, size in enumerate(tensor.shape) if size != 1), 0)):
        is_full = any(
            c.rank(at) == len(order) and not c.view(at).tensor.is_constant for at in range(len(c.node.inputs))
        )
        if is_full:
            tensor = tensor.rearranged(lambda data: data.reshape(data.shape[ones:]), lambda axis: axis - ones)
    return c.graph.widened(tensor)


def _narrowed(c: Context, result: Tensor, order: Order) -> View:
    return View(c.graph.cast(result, dtype_of(c.node.outputs[0])), order)


def _broadcasting(combine: Callable[..., Tensor]) -> Converter:
    def convert(c: Context) -> View:
        order = c.common_order()
        return _narrowed(c, combine(c, *(_operand(c, at, order) for at in range(len(c.node.inputs)))), order)

    return convert


def _binary(kind: str, c: Context, *tensors: Tensor) -> Tensor:
    return reduce(partial(c.graph.binary, kind), tensors)


def _divide(c: Context, x: Tensor, y: Tensor) -> Tensor:
    if dividend := _rounded_down(c):
        return c.graph.binary("FLOOR_DIV", c.translation.arrange(dividend, c.common_order()), y)
    if x.dtype == INT64:
        if not all(map(_is_size, operands(c.node))):
            raise CannotEmit("TFLite does not divide int64")
        x, y = c.graph.cast(x, INT32), c.graph.cast(y, INT32)
    return c.graph.binary("DIV", x, y)


def _rounded_down(c: Context) -> View | None:
    """The x of (x - x mod y) / y, which is how ONNX says a floor division."""
    difference = producer_of(c.value(0), "Sub")
    rest = difference and producer_of(difference.inputs[1], "Mod")
    if not (difference and rest) or attribute(rest, "fmod") or rest.inputs != (difference.inputs[0], c.value(1)):
        return None
    return c.translation.view(first_input(rest)) if c.view().tensor.dtype == INT32 else None


def _is_size(value: ir.Value) -> bool:
    """Whether it is computed from shapes alone, and so fits in int32."""
    node = value.producer()
    return is_constant(value) or is_op(node, "Shape", "Size") or bool(node and all(map(_is_size, operands(node))))


def _modulo(c: Context, x: Tensor, y: Tensor) -> Tensor:
    graph = c.graph
    if not c.attr("fmod"):
        return graph.binary("FLOOR_MOD", x, y)
    rest = graph.binary("FLOOR_MOD", _absolute(c, graph, x), _absolute(c, graph, y))
    return graph.binary("SELECT_V2", graph.binary("LESS", x, 0), graph.op("NEG", rest), rest)


def _power(c: Context, x: Tensor, y: Tensor) -> Tensor:
    graph, exponent = c.graph, scalar_of(c.value(1)) if len(y.shape) <= len(x.shape) else None
    if exponent in (2, 3):
        return reduce(partial(graph.binary, "MUL"), [x] * int(exponent))
    if x.dtype != FLOAT:
        raise CannotEmit("TFLite has it for float32")
    return graph.op("SQRT", x) if exponent == 0.5 else graph.binary("POW", x, graph.cast(y, FLOAT))


def _where(c: Context, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return c.graph.binary("SELECT_V2", condition, x, y)


def _prelu(c: Context, x: Tensor, slope: Tensor) -> Tensor:
    if x.dtype == FLOAT and len(x.shape) <= 4:
        return c.graph.op("PRELU", x, slope if slope.shape else c.graph.reshape(slope, [1]))
    return _where(c, c.graph.binary("LESS", x, 0), c.graph.binary("MUL", x, slope), x)


def _clip(c: Context, graph: Graph, x: Tensor) -> Tensor:
    bounds = [scalar_of(c.value(at)) if c.has(at) else default for at, default in ((1, -math.inf), (2, math.inf))]
    if x.dtype == FLOAT and bounds[0] is not None and bounds[1] is not None and bounds[0] <= bounds[1]:
        return graph.clip(x, bounds[0], bounds[1])
    for at, kind in ((1, "MAXIMUM"), (2, "MINIMUM")):
        x = graph.binary(kind, x, graph.cast(c.tensor(at), x.dtype)) if c.has(at) else x
    return x


def _relu(c: Context, graph: Graph, x: Tensor) -> Tensor:
    return graph.clip(x, 0, math.inf) if x.dtype == FLOAT else graph.binary("MAXIMUM", x, 0)


def _absolute(c: Context, graph: Graph, x: Tensor) -> Tensor:
    return graph.op("ABS", x) if x.dtype == FLOAT else graph.binary("MAXIMUM", x, graph.op("NEG", x))


def _sign(c: Context, graph: Graph, x: Tensor) -> Tensor:
    return graph.op("SIGN", x) if x.dtype == FLOAT else graph.binary("MINIMUM", graph.binary("MAXIMUM", x, -1), 1)


def _hard_sigmoid(c: Context, graph: Graph, x: Tensor) -> Tensor:
    """With the usual slope, the clamp is a ReLU6, which fuses into the sum."""
    slope, offset = c.attr("alpha", 0.2), c.attr("beta", 0.5)
    if slope <= 0:
        return graph.clip(graph.binary("ADD", graph.binary("MUL", x, slope), offset), 0, 1)
    top = 6.0 if abs(slope * 6 - 1) < 1e-6 else 1 / slope
    shifted = graph.clip(graph.binary("ADD", x, offset * top), 0, top)
    shifted.span = (0, top)
    return graph.binary("MUL", shifted, 1 / top)


def _elu(c: Context, graph: Graph, x: Tensor) -> Tensor:
    result, alpha = graph.op("ELU", x), c.attr("alpha", 1.0)
    return result if alpha == 1 else _where(c, graph.binary("LESS", x, 0), graph.binary("MUL", result, alpha), x)


def _softplus(c: Context, graph: Graph, x: Tensor) -> Tensor:
    small = graph.op("EXP", graph.op("NEG", graph.op("ABS", x)))
    return graph.binary("ADD", graph.clip(x, 0, math.inf), graph.op("LOG", graph.binary("ADD", small, 1)))


def _erf(c: Context, graph: Graph, x: Tensor) -> Tensor:
    binary = graph.binary
    t = binary("DIV", 1, binary("ADD", binary("MUL", graph.op("ABS", x), _ERF_P), 1))
    series = binary("MUL", t, _ERF_COEFFICIENTS[0])
    for coefficient in _ERF_COEFFICIENTS[1:]:
        series = binary("MUL", binary("ADD", series, coefficient), t)
    bell = graph.op("EXP", graph.op("NEG", binary("MUL", x, x)))
    return binary("MUL", binary("SUB", 1, binary("MUL", series, bell)), graph.op("SIGN", x))


def _arctangent(c: Context, graph: Graph, x: Tensor) -> Tensor:
    ones = graph.op("FILL", graph.sizes(x.shape), graph.constant(1, FLOAT), shape=x.shape, dtype=FLOAT)
    return graph.op("ATAN2", x, ones)


def _cosine_of_arcsine(graph: Graph, x: Tensor) -> Tensor:
    return graph.op("SQRT", graph.binary("MUL", graph.binary("SUB", 1, x), graph.binary("ADD", x, 1)))


def _cast(c: Context) -> View:
    view, dtype = c.view(), dtype_of(c.node.outputs[0])
    if dtype == BOOL and view.tensor.dtype == FLOAT:
        return View(c.graph.binary("NOT_EQUAL", view.tensor, 0), view.order)
    return View(c.graph.cast(view.tensor, dtype), view.order)


def _dropout(c: Context) -> View:
    if c.has(2) and c.constant(2, "mode").any():
        raise CannotEmit("it is in training mode")
    return c.view()


_FORMULAS: dict[str, Formula] = {
    **{name: partial(lambda kind, c, graph, x: graph.op(kind, x), kind) for name, kind in _FLOAT_UNARY.items()},
    "Acos": lambda c, graph, x: graph.op("ATAN2", _cosine_of_arcsine(graph, x), x),
    "Asin": lambda c, graph, x: graph.op("ATAN2", x, _cosine_of_arcsine(graph, x)),
    "Atan": _arctangent,
    "Elu": _elu,
    "Erf": _erf,
    "Gelu": lambda c, graph, x: graph.op("GELU", x, approximate=c.attr("approximate") == "tanh"),
    "HardSigmoid": _hard_sigmoid,
    "IsNaN": lambda c, graph, x: graph.binary("NOT_EQUAL", x, x),
    "LeakyRelu": lambda c, graph, x: graph.op("LEAKY_RELU", x, alpha=c.attr("alpha", 0.01)),
    "Reciprocal": lambda c, graph, x: graph.binary("DIV", 1, x),
    "Softplus": _softplus,
    "Tan": lambda c, graph, x: graph.binary("DIV", graph.op("SIN", x), graph.op("COS", x)),
}
OPERATORS: dict[str, Converter] = {
    **{name: _of_floats(formula) for name, formula in _FORMULAS.items()},
    **{name: _broadcasting(partial(_binary, kind)) for name, kind in _BINARY.items()},
    "Abs": _of_numbers(_absolute),
    "Cast": _cast,
    "CastLike": _cast,
    "Clip": _of_numbers(_clip),
    "Div": _broadcasting(_divide),
    "Dropout": _dropout,
    "Identity": Context.view,
    "Mean": _broadcasting(lambda c, *tensors: c.graph.binary("DIV", _binary("ADD", c, *tensors), len(tensors))),
    "Mod": _broadcasting(_modulo),
    "Neg": _of_numbers(lambda c, graph, x: graph.op("NEG", x)),
    "Not": _of_numbers(lambda c, graph, x: graph.op("LOGICAL_NOT", x)),
    "Pow": _broadcasting(_power),
    "PRelu": _broadcasting(_prelu),
    "Relu": _of_numbers(_relu),
    "Sign": _of_numbers(_sign),
    "Where": _broadcasting(_where),
}

"""Elementwise operators."""

import math
from collections.abc import Callable
from functools import partial, reduce

import numpy as np
import onnx_ir as ir

from studio.core.backends.library.cpu.graph.expressions import (
    Expression,
    Number,
    Read,
    apply,
    cast,
    clamp,
    compare,
    where,
)
from studio.core.backends.library.cpu.graph.storage import constant, storage_dtype
from studio.core.backends.library.cpu.lowering.context import Lower, Lowering, Node, Tensor, per_channel
from studio.core.backends.unsupported import CannotEmit

_PRIMITIVES = ("Ceil", "Cos", "Erf", "Exp", "Floor", "Log", "Round", "Sigmoid", "Sin", "Sqrt", "Tanh")


def _softplus(x: Expression) -> Expression:
    return apply("maximum", x, 0) + apply("log", apply("exp", apply("absolute", x) * -1) + 1)


def _gelu(x: Expression, node: Node) -> Expression:
    if node.get("approximate") == "tanh":
        return x * apply("sigmoid", x * (x * x * 0.044715 + 1) * math.sqrt(8 / math.pi))
    return x * (apply("erf", x * math.sqrt(0.5)) * 0.5 + 0.5)


def _elu(x: Expression, alpha: float, divisor: float = 1.0) -> Expression:
    return where(compare("less", x, 0), (apply("exp", x * (1 / divisor)) - 1) * alpha, x)


def _absolute(x: Expression) -> Expression:
    return apply("absolute", x) if "float" in x.dtype else where(compare("less", x, 0), apply("subtract", 0, x), x)


def _sign(x: Expression) -> Expression:
    sign = cast(compare("less", 0, x), x.dtype) - cast(compare("less", x, 0), x.dtype)
    return where(compare("equal", x, x), sign, x) if "float" in x.dtype else sign


FLOAT_FUNCTIONS: dict[str, Callable[[Expression, Node], Expression]] = {
    **dict.fromkeys(_PRIMITIVES, lambda x, node: apply(node.op_type.lower(), x)),
    "Celu": lambda x, node: _elu(x, node.get("alpha", 1.0), node.get("alpha", 1.0)),
    "Elu": lambda x, node: _elu(x, node.get("alpha", 1.0)),
    "Gelu": _gelu,
    "HardSigmoid": lambda x, node: clamp(x * node.get("alpha", 0.2) + node.get("beta", 0.5), 0, 1),
    "HardSwish": lambda x, _: x * clamp(x * (1 / 6) + 0.5, 0, 1),
    "LeakyRelu": lambda x, node: where(compare("less", x, 0), x * node.get("alpha", 0.01), x),
    "Mish": lambda x, _: x * apply("tanh", _softplus(x)),
    "Reciprocal": lambda x, _: apply("divide", 1, x),
    "Selu": lambda x, node: _elu(x, node.get("alpha", 1.67326319)) * node.get("gamma", 1.05070102),
    "Softplus": lambda x, _: _softplus(x),
    "Softsign": lambda x, _: x / (apply("absolute", x) + 1),
    "Swish": lambda x, node: x * apply("sigmoid", x * node.get("alpha", 1.0)),
    "ThresholdedRelu": lambda x, node: where(compare("less", node.get("alpha", 1.0), x), x, 0),
}

NUMERIC_FUNCTIONS: dict[str, Callable[..., Expression]] = {
    "Abs": _absolute,
    "Neg": lambda x: x * -1,
    "Relu": lambda x: apply("maximum", x, 0),
    "Sign": _sign,
    "PRelu": lambda x, slope: where(compare("less", x, 0), x * slope, x),
    "Sub": lambda left, right: left - right,
    "Div": lambda left, right: left / right,
    "Mean": lambda first, *rest: sum(rest, first) * (1 / (1 + len(rest))),
}

COMMUTATIVE = {
    "Add": "add",
    "Sum": "add",
    "Mul": "multiply",
    "Max": "maximum",
    "Min": "minimum",
    "And": "and",
    "Or": "or",
    "Xor": "xor",
    "BitwiseAnd": "and",
    "BitwiseOr": "or",
    "BitwiseXor": "xor",
}

PREDICATES: dict[str, Callable[..., Expression]] = {
    "Equal": lambda left, right: compare("equal", left, right),
    "Less": lambda left, right: compare("less", left, right),
    "LessOrEqual": lambda left, right: compare("less_equal", left, right),
    "Greater": lambda left, right: compare("less", right, left),
    "GreaterOrEqual": lambda left, right: compare("less_equal", right, left),
    "Not": lambda x: compare("equal", x, 0),
    "IsNaN": lambda x: compare("equal", compare("equal", x, x), 0),
}


def _operands(lowering: Lowering, node: Node) -> list[Tensor]:
    return [lowering.dequantized(tensor) if tensor.is_constant else tensor for tensor in node.inputs if tensor]


def _float_function(lowering: Lowering, node: Node) -> Tensor:
    return lowering.map(lambda x: FLOAT_FUNCTIONS[node.op_type](x, node), lowering.require_float(node[0]))


def _numeric_function(lowering: Lowering, node: Node) -> Tensor:
    operands = _operands(lowering, node)
    divisor = operands[-1]
    if node.op_type == "Div" and divisor.is_constant and divisor.view.size == 1 and _feeds_erf(node):
        return lowering.map(lambda x, factor: x * factor, operands[0], Tensor.of(1 / divisor.array))
    return lowering.map(NUMERIC_FUNCTIONS[node.op_type], *operands)


def _feeds_erf(node: Node) -> bool:
    """Elsewhere a product with the reciprocal could round a whole number down, which Floor or Cast would show."""
    result = node.source.outputs[0]
    is_float = "float" in node[0].dtype
    return is_float and not result.is_graph_output() and all(use.node.op_type == "Erf" for use in result.uses())


def _commutative(lowering: Lowering, node: Node) -> Tensor:
    """Constants go last, which is where the folding of scales looks for them."""
    operands = sorted(_operands(lowering, node), key=lambda tensor: tensor.is_constant)
    function = COMMUTATIVE[node.op_type]
    combine = partial(_extreme if function in ("maximum", "minimum") else apply, function)
    return lowering.map(lambda *values: reduce(combine, values), *operands)


def _extreme(function: str, value: Expression, bound: Expression) -> Expression:
    """The instruction keeps a NaN in `value` only, so one in `bound` is looked for unless there can be none."""
    result = apply(function, value, bound)
    known = bound.view.buffer.data if isinstance(bound, Read) and bound.view.is_constant else None
    if "float" not in bound.dtype or (known is not None and not np.isnan(known).any()):
        return result
    return where(compare("equal", bound, bound), result, bound)


def _predicate(lowering: Lowering, node: Node) -> Tensor:
    return lowering.map(PREDICATES[node.op_type], *_operands(lowering, node), dtype="bool")


def _where(lowering: Lowering, node: Node) -> Tensor:
    return lowering.map(where, *_operands(lowering, node), dtype=node[1].dtype)


def _cast(lowering: Lowering, node: Node) -> Tensor:
    dtype = node[1].dtype if node.op_type == "CastLike" else ir.DataType(node.get("to")).numpy().name
    if dtype == node[0].dtype:
        return node[0]
    if dtype == "bool":
        return lowering.map(lambda x: compare("equal", compare("equal", x, 0), 0), node[0], dtype=dtype)
    if np.dtype(dtype).kind not in "iuf" or dtype.startswith("float8"):
        raise CannotEmit(f"it casts to {dtype}")
    return lowering.map(lambda x: cast(x, dtype), node[0], dtype=dtype)


def _bit_cast(lowering: Lowering, node: Node) -> Tensor:
    dtype, tensor = ir.DataType(node.get("to")).numpy().name, lowering.dequantized(node[0])
    for each in (dtype, tensor.dtype):
        if np.dtype(each).kind not in "iuf" or storage_dtype(each) != each:
            raise CannotEmit(f"it takes the bits of {each}")
    return lowering.map(lambda x: apply("bit_cast", x, dtype=dtype), tensor, dtype=dtype)


def _clip(lowering: Lowering, node: Node) -> Tensor:
    tensor = node[0]
    for index, function in enumerate(("maximum", "minimum"), 1):
        if bound := node.optional(index):
            tensor = lowering.map(partial(_extreme, function), tensor, bound)
    return tensor


def _power(lowering: Lowering, node: Node) -> Tensor:
    base, exponent = node[0], node[1]
    if exponent.is_constant and exponent.view.size == 1 and exponent.rank <= base.rank:
        value = float(exponent.array.flat[0])
        if value in (1, 2, 3, 4):
            return lowering.map(lambda x: reduce(Expression.__mul__, [x] * int(value)), base)
        if not value.is_integer():
            return lowering.map(lambda x: fractional_power(x, value), lowering.require_float(base))
    return lowering.map(lambda x, y: apply("power", x, cast(y, x.dtype)), lowering.require_float(base), exponent)


def fractional_power(x: Expression, exponent: float) -> Expression:
    if abs(exponent) == 0.5:
        return apply("sqrt", x) if exponent > 0 else apply("divide", 1, apply("sqrt", x))
    return apply("exp", apply("log", x) * exponent)


def _batch_normalization(lowering: Lowering, node: Node) -> Tensor:
    if node.get("training_mode"):
        raise CannotEmit("it is in training mode")
    gamma, bias, mean, variance = (node[index].array.astype(np.float64) for index in range(1, 5))
    factor = gamma / np.sqrt(variance + node.get("epsilon", 1e-5))
    constants = (per_channel(array, node[0].rank) for array in (factor, bias - mean * factor))
    return lowering.map(lambda x, scale, shift: x * scale + shift, lowering.require_float(node[0]), *constants)


def _quantization(node: Node) -> tuple[Tensor, Tensor]:
    """The scale and the zero point as floats that broadcast over the tensor."""
    shape, scale, zero_point = node[0].shape, node[1].array, node.optional(2)
    zero = zero_point.array if zero_point else np.zeros_like(scale)

    def broadcastable(array: np.ndarray) -> Tensor:
        axis, array = node.get("axis", 1), array.astype(np.float32)
        if (array == array.flat[0]).all():
            return Tensor.of(np.array(array.flat[0]))
        if block := node.get("block_size"):
            return Tensor.of(array.repeat(block, axis).take(range(shape[axis]), axis))
        return per_channel(array, len(shape), axis)

    return broadcastable(scale), broadcastable(zero)


def _dequantize(lowering: Lowering, node: Node) -> Tensor:
    tensor = node[0]
    if np.dtype(tensor.view.dtype).kind not in "iu":
        raise CannotEmit(f"its input is {tensor.dtype}")
    scale, zero = (part.view.broadcast(tensor.shape) for part in _quantization(node))
    dtype = ir.DataType(stated).numpy().name if (stated := node.get("output_dtype")) else node[1].dtype
    return Tensor(tensor.view, dtype, scale, zero)


def _quantize(lowering: Lowering, node: Node) -> Tensor:
    tensor, zero_point = node[0], node.optional(2)
    dtype = zero_point.dtype if zero_point else ir.DataType(node.get("output_dtype") or 2).numpy().name
    limits = {"int4": (-8, 7), "uint4": (0, 15)}.get(dtype)
    if limits is None and dtype not in ("int8", "uint8", "int16", "uint16"):
        raise CannotEmit(f"it quantizes to {dtype}")
    bounds = [Number(float(bound), "float32") for bound in limits or (np.iinfo(dtype).min, np.iinfo(dtype).max)]
    scale, zero = _quantization(node)
    is_scalar = scale.rank == zero.rank == 0
    if is_scalar and tensor.view.dtype == dtype and tensor.quantization == (scale.array.item(), zero.array.item()):
        return Tensor(tensor.view, dtype)
    if tensor.is_constant:
        steps = np.rint(tensor.array / scale.array) + zero.array
        return Tensor(constant(np.clip(steps, bounds[0].value, bounds[1].value).astype(storage_dtype(dtype))), dtype)

    def quantize(x: Expression, *rest: Expression) -> Expression:
        return apply("quantize", cast(x, "float32"), *rest, *bounds, dtype=storage_dtype(dtype))

    return lowering.map(quantize, tensor, scale, zero, dtype=dtype)


OPERATORS: dict[str, Lower] = {
    **dict.fromkeys(FLOAT_FUNCTIONS, _float_function),
    **dict.fromkeys(NUMERIC_FUNCTIONS, _numeric_function),
    **dict.fromkeys(COMMUTATIVE, _commutative),
    **dict.fromkeys(PREDICATES, _predicate),
    "BatchNormalization": _batch_normalization,
    "BitCast": _bit_cast,
    "Cast": _cast,
    "CastLike": _cast,
    "Clip": _clip,
    "DequantizeLinear": _dequantize,
    "Pow": _power,
    "QuantizeLinear": _quantize,
    "Where": _where,
}

"""Replaces each float operator between DEQUANTIZE and QUANTIZE with its integer kernel, where TFLite has one."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from studio.core.backends.tflite.graph import (
    CLIP,
    FLOAT,
    INT8,
    INT16,
    INT32,
    INT64,
    MOVEMENT,
    UINT8,
    Graph,
    Operator,
    Tensor,
)
from studio.core.backends.tflite.passes.fusion import is_activation
from studio.core.formats.tflite.network import Quantization
from studio.core.formats.tflite.operators.convolution import VALID
from studio.core.passes.unsigned_weights import UNSIGNED_OFFSET


class Layer(NamedTuple):
    """Where an operator with weights has its input and its bias, and which axis of the weights is its outputs'."""

    input: int
    bias: int
    axis: int


LAYERS = {
    "CONV_2D": Layer(0, 2, 0),
    "DEPTHWISE_CONV_2D": Layer(0, 2, 3),
    "FULLY_CONNECTED": Layer(0, 2, 0),
    "TRANSPOSE_CONV": Layer(2, 3, 0),
}
_BINARY = frozenset({"ADD", "BATCH_MATMUL", "MUL", "PRELU", "SUB"})
_UNARY = frozenset({"GELU", "HARD_SWISH", "LEAKY_RELU", "MEAN", "SUM"})  # whose results may have any scale
_KEEP_SCALE = frozenset({"AVERAGE_POOL_2D", "RESIZE_BILINEAR"})
_NOT_IN_16_BITS = frozenset({"DEPTH_TO_SPACE", "GELU", "HARD_SWISH", "PRELU", "SPACE_TO_DEPTH", "TILE"})
_NOT_UNSIGNED = frozenset({"BATCH_MATMUL"})
_FIXED_RANGES = {"LOGISTIC": (0, 1), "SOFTMAX": (0, 1), "TANH": (-1, 1)}
_KEEP_ORDER = frozenset({"RESHAPE", "TRANSPOSE", "STRIDED_SLICE", "GATHER", "DEPTH_TO_SPACE", "PAD", "CONCATENATION"})
_IN_TAILS = {*_KEEP_ORDER, *_KEEP_SCALE, *_FIXED_RANGES, "RESIZE_NEAREST_NEIGHBOR"} - {"CONCATENATION"}


class Form(NamedTuple):
    dtype: np.dtype
    qparams: Quantization

    @classmethod
    def of(cls, tensor: Tensor) -> "Form":
        assert tensor.quantization
        return cls(tensor.dtype, tensor.quantization)

    def is_like(self, other: "Form") -> bool:
        return self.dtype == other.dtype and self.qparams.is_like(other.qparams)


def has_unsigned_weights(graph: Graph) -> bool:
    """Whether it is of the old kind, whose weights have zero points. Only kernels for uint8 take those."""
    packed = (op.inputs[1].packed for op in graph.operators if op.kind in LAYERS)
    return any(each and each.dtype == UINT8 and _qparams(as_signed(each)).zero_point.any() for each in packed)


def as_signed(tensor: Tensor) -> Tensor:
    if tensor.dtype != UINT8:
        return tensor
    qparams = replace(_qparams(tensor), zero_point=_qparams(tensor).zero_point - UNSIGNED_OFFSET)
    data = None if tensor.data is None else np.asarray(tensor.data ^ np.uint8(UNSIGNED_OFFSET)).view(INT8)
    return replace(tensor, dtype=INT8, quantization=qparams, data=data)


def fuse_integers(graph: Graph, is_signed: bool, rounds_tail: bool) -> None:
    """With `is_signed`, whatever is uint8 between the graph's ends becomes int8, which today's kernels are for."""
    _Fuser(graph, is_signed, rounds_tail).run()


class _Fuser:
    """Goes through the operators once. Each float result that it has as integers is also dequantized, for the
    readers that stay float; what nothing reads is dropped at the end."""

    def __init__(self, graph: Graph, is_signed: bool, rounds_tail: bool) -> None:
        self._graph, self._readers = graph, graph.readers()
        self._is_signed, self._rounds_tail = is_signed, rounds_tail
        self._integers: dict[Tensor, Tensor] = {}  # that each float tensor, or each of uint8, is equal to
        self._aliases: dict[Tensor, Tensor] = {}
        self._targets: dict[Tensor, Form] = {}  # the one form that all readers of a float tensor quantize it to

    def run(self) -> None:
        graph, old = self._graph, self._graph.operators
        for op in reversed(old):
            self._targets.update({tensor: form for tensor in op.outputs if (form := self._find_target(tensor))})
        graph.operators = []
        for x in (x for x in graph.inputs if x in self._targets):
            graph.scope = x.name
            self._integers[x] = self._in_form(x, self._targets[x])
        for op in old:
            graph.scope, op.inputs = op.output.name, [self._aliases.get(each, each) for each in op.inputs]
            if op.kind == "DEQUANTIZE":
                self._integers[op.output] = op.inputs[0] = self._signed(op.inputs[0])
            elif op.kind == "SHAPE" or (op.kind.startswith("ARG_") and self._is_in_bytes(op.inputs[0])):
                op.inputs[0] = self._integers.get(op.inputs[0], op.inputs[0])
            elif op.kind == "QUANTIZE":
                self._quantize(op)
                continue
            elif op.output.dtype == FLOAT and self._fuse(op):
                continue
            graph.operators.append(op)
        graph.substitute(self._aliases)

    def _find_target(self, tensor: Tensor) -> Form | None:
        forms = []
        for reader in self._readers[tensor] if tensor.dtype == FLOAT else ():
            if reader and reader.kind == "QUANTIZE":
                forms.append(Form.of(as_signed(reader.output) if self._is_signed else reader.output))
            elif reader and reader.kind in _KEEP_ORDER and reader.output in self._targets:
                forms.append(self._targets[reader.output])
            else:
                return None
        return forms[0] if forms and all(map(forms[0].is_like, forms)) else None

    def _signed(self, x: Tensor) -> Tensor:
        if x.dtype != UINT8 or not self._is_signed:
            return x
        if x not in self._integers:
            self._integers[x] = as_signed(x) if x.is_constant else self._in_form(x, Form.of(as_signed(x)))
        return self._integers[x]

    def _in_form(self, x: Tensor, form: Form) -> Tensor:
        if x.quantization and form.is_like(Form.of(x)):
            return x
        if x.is_constant:
            real = x.quantization.dequantize(x.values()) if x.quantization else x.values()
            result = replace(x, dtype=form.dtype, data=form.qparams.quantize(real, form.dtype), packed=None)
        else:
            result = self._graph.op("QUANTIZE", x, dtype=form.dtype)
        result.quantization = form.qparams
        return result

    def _quantize(self, op: Operator) -> None:
        source, result = op.inputs[0], op.output
        form = Form.of(as_signed(result) if self._is_signed else result)
        known = self._integers.get(source, source)
        inner = self._in_form(source if {known.dtype, form.dtype} == {INT16, UINT8} else known, form)
        inner.name = inner.name if inner is known else result.name
        self._aliases[result] = outer = self._in_form(inner, Form.of(result))
        self._integers[outer] = inner

    def _stored(self, x: Tensor) -> Tensor | None:
        return self._signed(x.packed) if x.packed else self._integers.get(x)

    def _fuse(self, op: Operator) -> bool:
        slot = LAYERS[op.kind].input if op.kind in LAYERS else int(op.kind == "SPLIT")
        is_joint = op.kind in _BINARY or op.kind == "CONCATENATION"
        varying = [self._integers.get(x) for x in (op.inputs if is_joint else [op.inputs[slot]]) if not x.is_constant]
        if not varying or not (x := varying[0]) or not all(each and each.dtype == x.dtype for each in varying):
            return False
        if op.kind in (_NOT_IN_16_BITS if x.dtype == INT16 else _NOT_UNSIGNED if x.dtype == UINT8 else ()):
            return False
        inputs, target = [*op.inputs[:slot], x, *op.inputs[slot + 1 :]], self._target(op.output, x.dtype)
        if op.kind in MOVEMENT or op.kind == "SPLIT":
            return self._move(op, inputs, Form.of(x))
        if op.kind in _FIXED_RANGES and (target or self._is_tail(op.output)):
            return self._emit(op, inputs, _fixed_form(*_FIXED_RANGES[op.kind], x.dtype))
        if op.kind == "CONCATENATION":
            return self._concatenate(op, target, [Form.of(each) for each in varying if each])
        if op.kind in _KEEP_SCALE and (target or self._is_tail(op.output)):
            return self._emit(op, inputs, Form.of(x))
        if target is None:
            return False
        if op.kind == "MEAN" and target.is_like(Form.of(x)) and (pool := _as_pool(op)):
            return self._emit(pool, [x], target)
        if op.kind in LAYERS:
            return self._layer(op, inputs, target)
        if op.kind in _BINARY:
            return self._emit(op, [self._operand(each, x.dtype) for each in op.inputs], target)
        if op.kind == CLIP and target.qparams.saturates_within(op.options["low"], op.options["high"], target.dtype):
            self._integers[op.output] = self._in_form(x, target)
            self._graph.add("DEQUANTIZE", [self._integers[op.output]], op.outputs)
            return True
        return (op.kind in _UNARY or is_activation(op)) and self._emit(op, inputs, target)

    def _target(self, result: Tensor, dtype: np.dtype) -> Form | None:
        target = self._targets.get(result) or (result.span and _covering(*result.span, dtype))
        return target if target and target.dtype == dtype else None

    def _is_tail(self, tensor: Tensor) -> bool:
        """Whether nothing is computed from it but scores, or the best class."""
        return self._rounds_tail and all(
            not op or op.kind.startswith("ARG_") or (op.kind in _IN_TAILS and self._is_tail(op.output))
            for op in self._readers[tensor]
        )

    def _is_in_bytes(self, x: Tensor) -> bool:
        return x in self._integers and self._integers[x].dtype != INT16

    def _move(self, op: Operator, inputs: list[Tensor], form: Form) -> bool:
        if op.kind == "PADV2":
            if not inputs[2].is_constant or not (self._targets.get(op.output) or inputs[2].values() < -1e30):
                return False
            inputs[2] = self._in_form(inputs[2], form)
        return self._emit(op, inputs, form)

    def _concatenate(self, op: Operator, target: Form | None, forms: list[Form]) -> bool:
        is_exact = len(forms) == len(op.inputs) and all(map(forms[0].is_like, forms))
        if not (form := forms[0] if is_exact else target):
            return False
        return self._emit(op, [self._in_form(self._integers.get(each, each), form) for each in op.inputs], form)

    def _operand(self, x: Tensor, dtype: np.dtype) -> Tensor:
        stored = self._stored(x)
        if stored and stored.dtype == dtype and not _qparams(stored).per_channel:
            return stored
        values = x.values()
        return self._in_form(x, _covering(min(values.min(), 0), max(values.max(), 0), dtype))

    def _layer(self, op: Operator, inputs: list[Tensor], target: Form) -> bool:
        layer, weights = LAYERS[op.kind], self._stored(op.inputs[1])
        x, bias = inputs[layer.input], op.inputs[layer.bias : layer.bias + 1]
        if not (weights and weights.is_constant and all(each.is_constant for each in bias)):
            return False
        qparams = _qparams(weights)
        if x.dtype == UINT8:
            is_fit = weights.dtype == UINT8 and not qparams.per_channel
        else:
            is_fit = weights.dtype == INT8 and not qparams.zero_point.any()
        if not is_fit or (qparams.per_channel and qparams.axis != layer.axis):
            return False
        inputs[1] = weights
        for real in bias:
            scale, dtype = _qparams(x).scale * qparams.scale, INT64 if x.dtype == INT16 else INT32
            steps = np.rint(_exact_values(real) / scale)
            if np.abs(steps).max() >= np.iinfo(INT32).max * (1 << 8 if x.dtype == INT16 else 1):
                return False
            inputs[layer.bias] = self._graph.constant(steps, dtype, real.name)
            inputs[layer.bias].quantization = Quantization(scale, np.zeros(scale.size, INT64))
        return self._emit(op, inputs, target)

    def _emit(self, op: Operator, inputs: list[Tensor], form: Form) -> bool:
        results = [replace(each, dtype=form.dtype, quantization=form.qparams) for each in op.outputs]
        self._graph.add(op.kind, inputs, results, **op.options)
        for result, real in zip(results, op.outputs, strict=True):
            self._graph.add("DEQUANTIZE", [result], [real])
            self._integers[real] = result
        return True


def _as_pool(mean: Operator) -> Operator | None:
    """A mean over a whole map. Between equal scales a pool is meant, which rounds only once."""
    shape = mean.inputs[0].shape
    if len(shape) != 4 or mean.output.shape != (shape[0], 1, 1, shape[3]) or str in map(type, shape[1:3]):
        return None
    window = {"padding": VALID, "strideH": 1, "strideW": 1, "filterHeight": shape[1], "filterWidth": shape[2]}
    return Operator("AVERAGE_POOL_2D", mean.inputs[:1], mean.outputs, window)


def _qparams(tensor: Tensor) -> Quantization:
    return Form.of(tensor).qparams


def _exact_values(constant: Tensor) -> np.ndarray:
    """In float64, since a bias has more digits than float32 holds."""
    if not (packed := constant.packed):
        return constant.values().astype(np.float64)
    return np.asarray((packed.values() - _qparams(packed).zero_point) * _qparams(packed).scale.astype(np.float64))


def _form(dtype: np.dtype, scale: float, zero_point: float) -> Form:
    return Form(dtype, Quantization(np.array([scale or 1], FLOAT), np.array([round(zero_point)], INT64)))


def _covering(low: float, high: float, dtype: np.dtype) -> Form:
    limits = np.iinfo(dtype)
    if dtype == INT16:
        return _form(dtype, max(-low, high) / limits.max, 0)
    scale = (high - low) / 255 or 1
    return _form(dtype, scale, limits.min - low / scale)


def _fixed_form(low: float, high: float, dtype: np.dtype) -> Form:
    """The form that TFLite's kernels demand of a result with that range."""
    if dtype == INT16:
        return _form(dtype, 1 / 32768, 0)
    return _form(dtype, (high - low) / 256, np.iinfo(dtype).min - low * 256 / (high - low))

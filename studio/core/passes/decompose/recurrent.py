"""LSTM, GRU and RNN of fixed length, written out step by step."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from studio.core.model import constant_of
from studio.core.passes.decompose.splice import CannotLower, Replacement, Rule, Splice, fixed_shape, inputs_of

MOST_STEPS = 2000

_DEFAULT_ACTIVATIONS = {"LSTM": ("Sigmoid", "Tanh", "Tanh"), "GRU": ("Sigmoid", "Tanh"), "RNN": ("Tanh",)}
# Each activation's operator, and the parameters that it takes from the node's lists.
_ACTIVATIONS = {
    "sigmoid": ("Sigmoid", ()),
    "tanh": ("Tanh", ()),
    "relu": ("Relu", ()),
    "softsign": ("Softsign", ()),
    "softplus": ("Softplus", ()),
    "leakyrelu": ("LeakyRelu", ("alpha",)),
    "thresholdedrelu": ("ThresholdedRelu", ("alpha",)),
    "elu": ("Elu", ("alpha",)),
    "hardsigmoid": ("HardSigmoid", ("alpha", "beta")),
}

Activation = tuple[str, dict[str, Any]]


@dataclass
class Cell:
    """One direction of a layer. A step takes the input's share of the gates and the state, and gives the new state."""

    splice: Splice
    node: ir.Node
    size: int
    weights: ir.Value  # [hidden, gates * hidden]
    bias: ir.Value | None
    peepholes: ir.Value | None
    activations: list[Activation]

    def rnn(self, fed: ir.Value, hidden: ir.Value) -> list[ir.Value]:
        return [self._activate(0, self.splice.op("Add", fed, self._recur(hidden, 0, 1)))]

    def gru(self, fed: ir.Value, hidden: ir.Value) -> list[ir.Value]:
        op = self.splice.op
        both = self._activate(0, op("Add", self._gates(fed, 0, 2), self._recur(hidden, 0, 2)))
        update, reset = self._gates(both, 0, 1), self._gates(both, 1, 2)
        if self.node.attributes.get_int("linear_before_reset"):
            remembered = op("Mul", reset, self._recur(hidden, 2, 3))
        else:
            remembered = self._recur(op("Mul", reset, hidden), 2, 3)
        candidate = self._activate(1, op("Add", self._gates(fed, 2, 3), remembered))
        return [op("Add", candidate, op("Mul", update, op("Sub", hidden, candidate)))]

    def lstm(self, fed: ir.Value, hidden: ir.Value, memory: ir.Value) -> list[ir.Value]:
        op = self.splice.op
        gates = op("Add", fed, self._recur(hidden, 0, 4))

        def gate(index: int, seen: ir.Value) -> ir.Value:
            total = self._gates(gates, index, index + 1)
            if self.peepholes is not None:
                total = op("Add", total, op("Mul", self._gates(self.peepholes, index, index + 1), seen))
            return self._activate(0, total)

        admit = gate(0, memory)
        coupled = self.node.attributes.get_int("input_forget")
        keep = op("Sub", self.splice.like(fed, 1), admit) if coupled else gate(2, memory)
        memory = op("Add", op("Mul", keep, memory), op("Mul", admit, self._activate(1, self._gates(gates, 3, 4))))
        op_type, settings = self.activations[2]
        return [op("Mul", gate(1, memory), op(op_type, memory, **settings)), memory]

    def __post_init__(self) -> None:
        self._slices: dict[tuple[ir.Value, int, int], ir.Value] = {}

    def _gates(self, value: ir.Value, first: int, end: int) -> ir.Value:
        """Each slice is made once, so that all steps share one copy of the weights."""
        if (value, first, end) not in self._slices:
            self._slices[value, first, end] = self.splice.part(value, first * self.size, end * self.size, -1)
        return self._slices[value, first, end]

    def _recur(self, hidden: ir.Value, first: int, end: int) -> ir.Value:
        product = self.splice.op("MatMul", hidden, self._gates(self.weights, first, end))
        return product if self.bias is None else self.splice.op("Add", product, self._gates(self.bias, first, end))

    def _activate(self, which: int, value: ir.Value) -> ir.Value:
        if limit := self.node.attributes.get_float("clip"):
            value = self.splice.op("Clip", value, self.splice.like(value, -limit), self.splice.like(value, limit))
        op_type, settings = self.activations[which]
        return self.splice.op(op_type, value, **settings)


def _activations(node: ir.Node, directions: int) -> Iterator[Activation]:
    lists = {key: iter(node.attributes.get_floats(f"activation_{key}", ())) for key in ("alpha", "beta")}
    for name in node.attributes.get_strings("activations") or _DEFAULT_ACTIVATIONS[node.op_type] * directions:
        if name.lower() not in _ACTIVATIONS:
            raise CannotLower(f"its activation {name} is not one that can be built")
        op_type, keys = _ACTIVATIONS[name.lower()]
        yield op_type, {key: next(lists[key], None) for key in keys}


def _unroll(splice: Splice, node: ir.Node) -> Replacement:
    x, weights, recurrence, bias, lengths, *initial, peepholes = inputs_of(node, 8)
    batch_first = node.attributes.get_int("layout")
    (directions, width, size), shape = fixed_shape(recurrence), fixed_shape(x)
    steps, batch = (shape[1], shape[0]) if batch_first else shape[:2]
    if steps > MOST_STEPS:
        raise CannotLower(f"it takes {steps} steps, and at most {MOST_STEPS} can be built")
    if (known := constant_of(lengths)) is not None and (known == steps).all():
        lengths = None
    count, activations = len(_DEFAULT_ACTIVATIONS[node.op_type]), list(_activations(node, directions))
    x = splice.op("Transpose", x, perm=[1, 0, 2]) if batch_first else x
    zeros = splice.like(x, np.zeros((batch, size)))

    sequences, ends = [], []
    for side in range(directions):
        fed = splice.op("MatMul", x, splice.op("Transpose", splice.pick(weights, side)))
        biases = bias and splice.pick(bias, side)
        fed = fed if biases is None else splice.op("Add", fed, splice.part(biases, 0, width, 0))
        cell = Cell(
            splice,
            node,
            size,
            splice.op("Transpose", splice.pick(recurrence, side)),
            biases and splice.part(biases, width, 2 * width, 0),
            peepholes and splice.pick(peepholes, side),
            activations[side * count : (side + 1) * count],
        )
        starts = initial[: 2 if node.op_type == "LSTM" else 1]
        state = [zeros if start is None else splice.pick(start, side, 1 if batch_first else 0) for start in starts]
        backwards = side == 1 or node.attributes.get_string("direction") == "reverse"
        outputs = {}
        for step in reversed(range(steps)) if backwards else range(steps):
            new = getattr(cell, node.op_type.lower())(splice.pick(fed, step), *state)
            outputs[step] = new[0]
            if lengths is not None:
                inside = splice.reshape(splice.op("Less", splice.like(lengths, step), lengths), [batch, 1])
                outputs[step] = splice.op("Where", inside, new[0], zeros)
                new = [splice.op("Where", inside, fresh, old) for fresh, old in zip(new, state, strict=True)]
            state = new
        sequences.append(splice.stack([outputs[step] for step in range(steps)], 1 if batch_first else 0))
        ends.append(state)
    last_states = [splice.stack(sides, 1 if batch_first else 0) for sides in zip(*ends, strict=True)]
    return [splice.stack(sequences, 2 if batch_first else 1), *last_states]


RULES: dict[tuple[str, str], Rule] = {("", op_type): _unroll for op_type in _DEFAULT_ACTIVATIONS}

"""LSTM, GRU and RNN of fixed length, unrolled."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx_ir as ir

from studio.core.model import constant_of
from studio.core.passes.matching import CannotRewrite, inputs_of, require_shape
from studio.core.passes.rewriter import Replacement, Rewriter, decomposition

MAX_STEPS = 2000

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
    """One direction of a layer. A step takes the projected input and the state, and returns the new state."""

    rewriter: Rewriter
    node: ir.Node
    size: int
    weights: ir.Value  # [hidden, gates * hidden]
    bias: ir.Value | None
    peepholes: ir.Value | None
    activations: list[Activation]
    _slices: dict[tuple[ir.Value, int, int], ir.Value] = field(default_factory=dict)

    def rnn(self, projected: ir.Value, hidden: ir.Value) -> list[ir.Value]:
        return [self._activate(0, self.rewriter.op("Add", projected, self._project_hidden(hidden, 0, 1)))]

    def gru(self, projected: ir.Value, hidden: ir.Value) -> list[ir.Value]:
        op = self.rewriter.op
        both = self._activate(0, op("Add", self._gates(projected, 0, 2), self._project_hidden(hidden, 0, 2)))
        update, reset = self._gates(both, 0, 1), self._gates(both, 1, 2)
        if self.node.attributes.get_int("linear_before_reset"):
            recurrent = op("Mul", reset, self._project_hidden(hidden, 2, 3))
        else:
            recurrent = self._project_hidden(op("Mul", reset, hidden), 2, 3)
        candidate = self._activate(1, op("Add", self._gates(projected, 2, 3), recurrent))
        return [op("Add", candidate, op("Mul", update, op("Sub", hidden, candidate)))]

    def lstm(self, projected: ir.Value, hidden: ir.Value, cell: ir.Value) -> list[ir.Value]:
        op = self.rewriter.op
        gates = op("Add", projected, self._project_hidden(hidden, 0, 4))

        def gate(index: int, peeped: ir.Value) -> ir.Value:
            total = self._gates(gates, index, index + 1)
            if self.peepholes is not None:
                total = op("Add", total, op("Mul", self._gates(self.peepholes, index, index + 1), peeped))
            return self._activate(0, total)

        input_gate = gate(0, cell)
        coupled = self.node.attributes.get_int("input_forget")
        forget_gate = op("Sub", self.rewriter.weight(1, projected), input_gate) if coupled else gate(2, cell)
        candidate = self._activate(1, self._gates(gates, 3, 4))
        cell = op("Add", op("Mul", forget_gate, cell), op("Mul", input_gate, candidate))
        op_type, attrs = self.activations[2]
        return [op("Mul", gate(1, cell), op(op_type, cell, **attrs)), cell]

    def _gates(self, value: ir.Value, first: int, end: int) -> ir.Value:
        """Each slice is made once, so that all steps share one copy of the weights."""
        if (value, first, end) not in self._slices:
            self._slices[value, first, end] = self.rewriter.slice(value, first * self.size, end * self.size, -1)
        return self._slices[value, first, end]

    def _project_hidden(self, hidden: ir.Value, first: int, end: int) -> ir.Value:
        product = self.rewriter.op("MatMul", hidden, self._gates(self.weights, first, end))
        return product if self.bias is None else self.rewriter.op("Add", product, self._gates(self.bias, first, end))

    def _activate(self, which: int, value: ir.Value) -> ir.Value:
        if limit := self.node.attributes.get_float("clip"):
            value = self.rewriter.op("Clip", value, *(self.rewriter.weight(bound, value) for bound in (-limit, limit)))
        op_type, attrs = self.activations[which]
        return self.rewriter.op(op_type, value, **attrs)


def _activations(node: ir.Node, directions: int) -> Iterator[Activation]:
    lists = {key: iter(node.attributes.get_floats(f"activation_{key}", ())) for key in ("alpha", "beta")}
    for name in node.attributes.get_strings("activations") or _DEFAULT_ACTIVATIONS[node.op_type] * directions:
        if name.lower() not in _ACTIVATIONS:
            raise CannotRewrite(f"its activation {name} is not one that can be built")
        op_type, keys = _ACTIVATIONS[name.lower()]
        yield op_type, {key: next(lists[key], None) for key in keys}


@decomposition(*_DEFAULT_ACTIVATIONS)
def _unroll(node: ir.Node, rewriter: Rewriter) -> Replacement:
    x, weights, recurrence, bias, lengths, *initial, peepholes = inputs_of(node, 8)
    batch_first = int(bool(node.attributes.get_int("layout")))  # also the axis of steps and of directions
    (directions, width, size), shape = require_shape(recurrence), require_shape(x)
    steps, batch = (shape[1], shape[0]) if batch_first else shape[:2]
    if steps > MAX_STEPS:
        raise CannotRewrite(f"it takes {steps} steps, and at most {MAX_STEPS} can be built")
    if (known := constant_of(lengths)) is not None and (known == steps).all():
        lengths = None
    count, activations = len(_DEFAULT_ACTIVATIONS[node.op_type]), list(_activations(node, directions))
    x = rewriter.op("Transpose", x, perm=[1, 0, 2]) if batch_first else x
    zeros = rewriter.weight(np.zeros((batch, size)), x)

    sequences, final_states = [], []
    for direction in range(directions):
        projected = rewriter.op("MatMul", x, rewriter.op("Transpose", rewriter.gather(weights, direction)))
        biases = bias and rewriter.gather(bias, direction)
        projected = projected if biases is None else rewriter.op("Add", projected, rewriter.slice(biases, 0, width, 0))
        cell = Cell(
            rewriter,
            node,
            size,
            rewriter.op("Transpose", rewriter.gather(recurrence, direction)),
            biases and rewriter.slice(biases, width, 2 * width, 0),
            peepholes and rewriter.gather(peepholes, direction),
            activations[direction * count : (direction + 1) * count],
        )
        starts = initial[: 2 if node.op_type == "LSTM" else 1]
        state = [zeros if start is None else rewriter.gather(start, direction, batch_first) for start in starts]
        backwards = direction == 1 or node.attributes.get_string("direction") == "reverse"
        outputs = {}
        for step in reversed(range(steps)) if backwards else range(steps):
            new = getattr(cell, node.op_type.lower())(rewriter.gather(projected, step), *state)
            outputs[step] = new[0]
            if lengths is not None:
                inside = rewriter.reshape(rewriter.op("Less", rewriter.weight(step, lengths), lengths), [batch, 1])
                outputs[step] = rewriter.op("Where", inside, new[0], zeros)
                new = [rewriter.op("Where", inside, fresh, old) for fresh, old in zip(new, state, strict=True)]
            state = new
        sequences.append(rewriter.stack([outputs[step] for step in range(steps)], batch_first))
        final_states.append(state)
    last_states = [rewriter.stack(states, batch_first) for states in zip(*final_states, strict=True)]
    return [rewriter.stack(sequences, 2 if batch_first else 1), *last_states]


RULES = [_unroll]

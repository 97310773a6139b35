"""LSTM and RNN, unrolled as Caffe unrolls them: their second bottom can restart a sequence at any step."""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from studio.core.formats.caffe.layers.context import Converter, LayerContext
from studio.core.formats.caffe_mxnet import patterns
from studio.core.formats.caffe_mxnet.network import Unsupported
from studio.core.formats.caffe_mxnet.patterns import fixed_size

MAX_STEPS = 1000

# (layer, gate pre-activations, whether the sequence continues, states) -> the new states, the hidden one first.
Cell = Callable[[LayerContext, ir.Value, ir.Value, list[ir.Value]], list[ir.Value]]


def lstm(layer: LayerContext) -> list[ir.Value]:
    hidden, states = _unroll(layer, _lstm_cell, gates=4, state_count=2)
    return [hidden, *states]


def rnn(layer: LayerContext) -> list[ir.Value]:
    hidden, states = _unroll(layer, lambda layer, summed, *_: [layer.op("Tanh", summed)], gates=1, state_count=1)
    size, first = fixed_size(hidden, 2), 3 + _has_static_input(layer, 1)
    weight, bias = layer.weight(first, "output_weight", [size, size]), layer.weight(first + 1, "output_bias", [size])
    return [layer.op("Tanh", patterns.dense(layer.b, hidden, weight, bias, 2)), *states]


def _lstm_cell(layer: LayerContext, summed: ir.Value, continues: ir.Value, states: list[ir.Value]) -> list[ir.Value]:
    *gates, candidate = layer.b.ops("Split", 4, summed, axis=1, split=[fixed_size(summed, 1) // 4] * 4)
    input_gate, forget_gate, output_gate = (layer.op("Sigmoid", gate) for gate in gates)
    kept = layer.op("Mul", layer.op("Mul", forget_gate, continues), states[1])
    cell = layer.op("Add", kept, layer.op("Mul", input_gate, layer.op("Tanh", candidate)))
    return [layer.op("Mul", output_gate, layer.op("Tanh", cell)), cell]


def _has_static_input(layer: LayerContext, state_count: int) -> bool:
    return len(layer.inputs) > 2 + state_count * layer.settings.flag("expose_hidden")


def _unroll(layer: LayerContext, cell: Cell, gates: int, state_count: int) -> tuple[ir.Value, list[ir.Value]]:
    """Return the hidden state at every step, and the final states if the layer exposes them."""
    size, steps, streams = layer.settings.integer("num_output"), fixed_size(layer.x, 0), fixed_size(layer.x, 1)
    if steps > MAX_STEPS:
        raise Unsupported(f"A sequence of more than {MAX_STEPS} steps")
    weight = layer.weight(0, "weight", [gates * size, patterns.count_from(layer.x, 2)])
    projected = patterns.dense(layer.b, layer.x, weight, layer.weight(1, "bias", [gates * size]), 2)
    if has_static := _has_static_input(layer, state_count):
        weight = layer.weight(2, "static_weight", [gates * size, patterns.count_from(layer.inputs[2], 1)])
        projected = layer.op("Add", projected, patterns.dense(layer.b, layer.inputs[2], weight, None, 1))
    recurrence = layer.weight(2 + has_static, "hidden_weight", [gates * size, size])
    if exposed := layer.settings.flag("expose_hidden"):
        states = [layer.op("Reshape", state, [streams, size]) for state in layer.inputs[-state_count:]]
    else:
        states = [layer.b.constant(np.zeros((streams, size), np.float32))] * state_count
    markers, hidden = layer.op("Reshape", layer.inputs[1], [steps, streams, 1]), []
    for step in range(steps):
        continues = layer.op("Gather", markers, step)
        carried = layer.op("Mul", states[0], continues)
        summed = layer.op("Gemm", carried, recurrence, layer.op("Gather", projected, step), transB=True)
        states = cell(layer, summed, continues, states)
        hidden.append(states[0])
    last = [layer.op("Unsqueeze", state, axes=[0]) for state in states] if exposed else []
    return layer.op("Reshape", layer.op("Concat", *hidden, axis=0), [steps, streams, size]), last


LAYERS: dict[str, Converter] = {"LSTM": lstm, "RNN": rnn}

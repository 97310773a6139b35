"""Runs a float model with one rounding at a time. Runs in a worker.

Opening a session costs far more than a run, and nothing changes before the rounding. So one session serves a stretch
of layers, whose roundings are switched through its inputs, and it starts from the float values at that stretch.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from studio.core.model import UniqueNames, copy_model
from studio.core.model.graphs import subgraphs
from studio.core.model.subgraphs import all_inputs
from studio.core.passes.matching import array_of
from studio.core.passes.rewriter import drop_if_unused
from studio.core.runtime.ort.session import open_session
from studio.core.steps.quantize.layers import Layer, Readers, Rounding, Use, find_layers
from studio.core.steps.quantize.qparams import Grid, drift_of, rounded_weights
from studio.core.steps.quantize.ranges import Range

Values = dict[str, Any]

_SHORTEST_STRETCH = 16
# The step and the ends of a grid so fine and so wide that it changes no value.
_NO_ROUNDING = (2.0**-48, -math.inf, math.inf)


def probe(
    model: ir.Model, roundings: Sequence[Rounding], ranges: Mapping[str, Range], feeds: list[Values]
) -> Iterator[tuple[Rounding, list[Values]]]:
    """Each rounding, with the outputs that it may change, for each of `feeds`."""
    places = _places(model, roundings)
    ordered = sorted(roundings, key=places.__getitem__)
    length = max(_SHORTEST_STRETCH, 2 * math.isqrt(len(ordered)))
    start = 0
    for at in range(0, len(ordered), length):
        stretch = ordered[at : at + length]
        end = places[stretch[-1]]
        rest = _Rest(copy_model(model), start, end, stretch, feeds)
        for rounding in stretch:
            switched = rest.switched_on(rounding, ranges)
            yield rounding, [rest.outputs(each | switched) for each in feeds]
        start, feeds = end, [rest.values_at_end(each) for each in feeds]


def _places(model: ir.Model, roundings: Sequence[Rounding]) -> dict[Rounding, int]:
    """The first node of the main graph that each affects."""
    readers: dict[str | None, int] = {}
    makers: dict[str | None, int] = {}
    for place, node in enumerate(model.graph):
        for value in all_inputs(node):
            readers.setdefault(value.name, place)
        inner = (each for body in subgraphs(node) for each in ir.traversal.RecursiveGraphIterator(body))
        makers.update((each.outputs[0].name, place) for each in (node, *inner))
    return {each: (readers if each.of == "tensor" else makers)[each.name] for each in roundings}


def _crossing(nodes: list[ir.Node], place: int) -> list[ir.Value]:
    """What the nodes from `place` on need of those before them, and of the model's inputs."""
    later = set(nodes[place:])
    wanted = dict.fromkeys(value for node in nodes[place:] for value in all_inputs(node))
    return [value for value in wanted if value.producer() not in later and not value.is_initializer()]


class _Rest:
    """The model from the node at `start` on, with a switch for each of `roundings`."""

    def __init__(self, model: ir.Model, start: int, end: int, roundings: list[Rounding], feeds: list[Values]) -> None:
        self._graph, self._names = model.graph, UniqueNames(model)
        self._layers = {layer.name: layer for layer in find_layers(model)}
        readers = Readers([*self._layers.values()], [each for each in self._layers.values() if each.inputs])
        self._switches: dict[tuple[str, str], list[str]] = {}
        self._off: Values = {}
        nodes = list(model.graph)
        self._at_end = [value.name or "" for value in _crossing(nodes, end)]
        uses = {value.name: readers.of(value) for node in nodes[start:] for value in all_inputs(node)}
        self._cut(nodes, start, feeds)
        self._outputs = [value.name or "" for value in model.graph.outputs]
        values = {value.name: value for node in model.graph for value in (*all_inputs(node), *node.outputs)}
        self._made = [name for name in self._at_end if values[name].producer()]
        model.graph.outputs.extend(values[name] for name in self._made if name not in self._outputs)
        for of, name in dict.fromkeys((each.of, each.name) for each in roundings):
            added = self._gate(values[name], uses[name]) if of == "tensor" else self._feed_weights(self._layers[name])
            self._switches[of, name] = [value.name or "" for value in added]
        model.graph.sort()
        self._session = open_session(model)

    def switched_on(self, rounding: Rounding, ranges: Mapping[str, Range]) -> Values:
        switches = self._switches[rounding.of, rounding.name]
        if rounding.of == "weights":
            layer, weight = self._layers[rounding.name], self._off[switches[0]]
            rounded = rounded_weights(weight, layer.channel_axis, rounding.bits).real()
            biases = {name: self._off[name] - drift_of(layer, rounded - weight, ranges) for name in switches[1:]}
            return {switches[0]: rounded} | {name: bias.astype(np.float32) for name, bias in biases.items()}
        grid = Grid.covering(ranges[rounding.name], rounding.bits)
        settings = (grid.scale, -int(grid.zero), 2**rounding.bits - 1 - int(grid.zero))
        return {name: np.array(setting, np.float32) for name, setting in zip(switches, settings, strict=True)}

    def outputs(self, feeds: Values) -> Values:
        return self._run(self._outputs, feeds)

    def values_at_end(self, feeds: Values) -> Values:
        known = feeds | self._run(self._made, feeds)
        return {name: known[name] for name in self._at_end}

    def _run(self, names: list[str], feeds: Values) -> Values:
        given = self._off | feeds
        given = {port.name: given[port.name] for port in self._session.get_inputs()}
        return dict(zip(names, self._session.run(names, given), strict=True)) if names else {}

    def _cut(self, nodes: list[ir.Node], start: int, feeds: list[Values]) -> None:
        graph, later = self._graph, set(nodes[start:])
        outputs = [value for value in graph.outputs if value.producer() in later]
        graph.inputs.clear()
        graph.outputs.clear()
        graph.outputs.extend(outputs)
        for old in _crossing(nodes, start):
            old.replace_all_uses_with(new := _input_for(old, [each[old.name or ""] for each in feeds]))
            graph.inputs.append(new)
        graph.remove(nodes[:start])
        needed = {value for node in later for value in all_inputs(node)}
        for value in [value for value in graph.initializers.values() if value not in needed]:
            graph.initializers.pop(value.name or "")

    def _gate(self, value: ir.Value, uses: list[Use]) -> list[ir.Value]:
        step, low, high = switches = [self._switch(np.array(setting, np.float32)) for setting in _NO_ROUNDING]
        result = value
        for operator, *others in (("Div", step), ("Round",), ("Clip", low, high), ("Mul", step)):
            node = ir.node(str(operator), [result, *others], outputs=[ir.Value(name=self._names.new("gated"))])
            self._graph.append(node)
            result = node.outputs[0]
        for node, index in uses:
            node.replace_input_with(index, result)
        return switches

    def _feed_weights(self, layer: Layer) -> list[ir.Value]:
        switches = []
        for constant in filter(None, (layer.weight, layer.bias)):
            switches.append(self._switch(array_of(constant)))
            layer.node.replace_input_with(layer.node.inputs.index(constant), switches[-1])
            drop_if_unused(constant)
        return switches

    def _switch(self, off: np.ndarray) -> ir.Value:
        name = self._names.new("switch")
        self._off[name] = off
        self._graph.inputs.append(value := _input_for(ir.Value(name=name), [off]))
        return value


def _input_for(value: ir.Value, fed: list[Any]) -> ir.Value:
    """With every size that is the same in all of `fed`, which lets the runtime choose its faster kernels."""
    if not all(isinstance(each, np.ndarray) for each in fed):
        return ir.Value(name=value.name, type=value.type)
    shape = None
    if len({each.ndim for each in fed}) == 1:
        axes = zip(*(each.shape for each in fed), strict=True)
        shape = ir.Shape([sizes[0] if len(set(sizes)) == 1 else None for sizes in axes])
    return ir.Value(name=value.name, type=ir.TensorType(ir.DataType.from_numpy(fed[0].dtype)), shape=shape)

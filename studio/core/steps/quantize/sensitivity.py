"""Sensitivity analysis: runs the float model with one site fake-quantized at a time. Runs in a worker.

Opening a session costs far more than a run, and nothing changes upstream of the site. So one session serves a segment
of layers, whose sites are switched on through extra inputs, and starts from the float activations at that segment.
"""

import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from studio.core.model import UniqueNames, copy_model
from studio.core.model.graphs import subgraphs
from studio.core.model.subgraphs import all_inputs
from studio.core.passes.matching import array_of, operands
from studio.core.passes.rewriter import drop_if_unused
from studio.core.runtime.ort.session import as_array, open_session
from studio.core.steps.quantize.placement import Placer, Use
from studio.core.steps.quantize.qparams import QParams
from studio.core.steps.quantize.runtimes import Runtime
from studio.core.steps.quantize.sites import QuantSite, Rounding

Values = dict[str, Any]

_MIN_SEGMENT = 16
# A scale so small and limits so wide that fake quantization changes no value.
_PASS_THROUGH = (2.0**-48, -math.inf, math.inf)


def run_each_site(
    model: ir.Model, sites: Mapping[QuantSite, Rounding], feeds: list[Values], runtime: Runtime, exact: Collection[str]
) -> Iterator[tuple[QuantSite, list[Values]]]:
    """Yield each site with the outputs that it may change, for each of `feeds`."""
    positions = _site_positions(model, sites)
    ordered = sorted(sites, key=positions.__getitem__)
    length = max(_MIN_SEGMENT, 2 * math.isqrt(len(ordered)))
    start = 0
    for first in range(0, len(ordered), length):
        segment = ordered[first : first + length]
        end = positions[segment[-1]]
        suffix = _ModelSuffix(Placer(copy_model(model), runtime, exact), start, end, segment, feeds)
        for site in segment:
            switched = suffix.switch_feeds(site, sites[site])
            yield site, [suffix.outputs(each | switched) for each in feeds]
        start, feeds = end, [suffix.values_at_end(each) for each in feeds]


def _site_positions(model: ir.Model, sites: Collection[QuantSite]) -> dict[QuantSite, int]:
    """Return the position of the first main-graph node that each site affects."""
    first_consumers: dict[str | None, int] = {}
    producers: dict[str | None, int] = {}
    for position, node in enumerate(model.graph):
        for value in all_inputs(node):
            first_consumers.setdefault(value.name, position)
        inner = (child for body in subgraphs(node) for child in ir.traversal.RecursiveGraphIterator(body))
        producers.update((value.name, position) for child in (node, *inner) for value in child.outputs)
    return {site: (first_consumers if site.kind == "activation" else producers)[site.name] for site in sites}


def _live_values(nodes: list[ir.Node], position: int) -> list[ir.Value]:
    """Return the earlier activations and model inputs that the nodes from `position` on read."""
    later = set(nodes[position:])
    wanted = dict.fromkeys(value for node in nodes[position:] for value in all_inputs(node))
    return [value for value in wanted if value.producer() not in later and not value.is_initializer()]


class _ModelSuffix:
    """The model from the node at `start` on, with extra inputs that switch each of `sites` on."""

    def __init__(self, placer: Placer, start: int, end: int, sites: list[QuantSite], feeds: list[Values]) -> None:
        model = placer.model
        self._graph, self._names = model.graph, UniqueNames(model)
        self._layers = {layer.name: layer for layer in placer.layers}
        self._switches: dict[tuple[str, str], list[str]] = {}
        self._defaults: Values = {}
        nodes = list(model.graph)
        self._at_end = [value.name or "" for value in _live_values(nodes, end)]
        uses = {value.name: each for value, each in placer.everything().uses.items()}
        self._cut(nodes, start, feeds)
        self._outputs = [value.name or "" for value in model.graph.outputs]
        values = {value.name: value for node in model.graph for value in (*all_inputs(node), *node.outputs)}
        self._computed = [name for name in self._at_end if values[name].producer()]
        model.graph.outputs.extend(values[name] for name in self._computed if name not in self._outputs)
        for kind, name in dict.fromkeys((each.kind, each.name) for each in sites):
            is_weights = kind == "weights"
            added = self._feed_weights(name) if is_weights else self._fake_quantize(values[name], uses[name])
            self._switches[kind, name] = [value.name or "" for value in added]
        model.graph.sort()
        self._session = open_session(model)

    def switch_feeds(self, site: QuantSite, rounding: Rounding) -> Values:
        """Return the feeds that quantize this site."""
        switches = self._switches[site.kind, site.name]
        if not isinstance(rounding, QParams):
            axis = self._layers[site.name].channel_axis
            return {name: weights.dequantize(axis) for name, weights in zip(switches, rounding, strict=True)}
        settings = (rounding.scale, *rounding.steps)
        return {name: np.array(setting, np.float32) for name, setting in zip(switches, settings, strict=True)}

    def outputs(self, feeds: Values) -> Values:
        return {name: as_array(value) for name, value in self._run(self._outputs, feeds).items()}

    def values_at_end(self, feeds: Values) -> Values:
        known = feeds | self._run(self._computed, feeds)
        return {name: known[name] for name in self._at_end}

    def _run(self, names: list[str], feeds: Values) -> Values:
        given = self._defaults | feeds
        given = {port.name: given[port.name] for port in self._session.get_inputs()}
        return dict(zip(names, self._session.run(names, given), strict=True)) if names else {}

    def _cut(self, nodes: list[ir.Node], start: int, feeds: list[Values]) -> None:
        graph, later = self._graph, set(nodes[start:])
        outputs = [value for value in graph.outputs if value.producer() in later]
        graph.inputs.clear()
        graph.outputs.clear()
        graph.outputs.extend(outputs)
        for old in _live_values(nodes, start):
            old.replace_all_uses_with(new := _input_for(old, [each[old.name or ""] for each in feeds]))
            graph.inputs.append(new)
        graph.remove(nodes[:start])
        needed = {value for node in later for value in all_inputs(node)}
        for value in [value for value in graph.initializers.values() if value not in needed]:
            graph.initializers.pop(value.name or "")

    def _fake_quantize(self, value: ir.Value, uses: list[Use]) -> list[ir.Value]:
        scale, low, high = switches = [self._add_switch(np.array(setting, np.float32)) for setting in _PASS_THROUGH]
        result = value
        for operator, *others in (("Div", scale), ("Round",), ("Clip", low, high), ("Mul", scale)):
            node = ir.node(str(operator), [result, *others], outputs=[ir.Value(name=self._names.new("fake_quantized"))])
            self._graph.append(node)
            result = node.outputs[0]
        for node, index in uses:
            node.replace_input_with(index, result)
        return switches

    def _feed_weights(self, name: str) -> list[ir.Value]:
        layer, switches = self._layers[name], []
        for slot in layer.weight_slots:
            switches.append(self._add_switch(array_of(constant := operands(layer.node)[slot])))
            layer.node.replace_input_with(slot, switches[-1])
            drop_if_unused(constant)
        return switches

    def _add_switch(self, default: np.ndarray) -> ir.Value:
        name = self._names.new("switch")
        self._defaults[name] = default
        self._graph.inputs.append(value := _input_for(ir.Value(name=name), [default]))
        return value


def _input_for(value: ir.Value, fed: list[Any]) -> ir.Value:
    """Make an input that fixes each size on which all of `fed` agree, so that the runtime picks faster kernels."""
    if not all(isinstance(each, np.ndarray) for each in fed):
        return ir.Value(name=value.name, type=value.type)
    shape = None
    if len({each.ndim for each in fed}) == 1:
        axes = zip(*(each.shape for each in fed), strict=True)
        shape = ir.Shape([sizes[0] if len(set(sizes)) == 1 else None for sizes in axes])
    return ir.Value(name=value.name, type=ir.TensorType(ir.DataType.from_numpy(fed[0].dtype)), shape=shape)

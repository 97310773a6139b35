"""Athos' integer arithmetic as a comparison engine."""

from collections.abc import Iterator, Sequence

import numpy as np

from studio.core.backends.athos.program import Node, Port, Program
from studio.core.backends.athos.simulation import Simulation, approximated_in
from studio.core.data.metadata import apply_records
from studio.core.jobs import StudioError
from studio.core.model import TensorSpec
from studio.core.model.specs import format_shape
from studio.core.runtime import Arrays, Engine, Layer


def node_inputs(program: Program, feeds: Arrays) -> Arrays:
    """The model's feeds, by node and in the nodes' layout."""
    for port in program.inputs:
        if (shape := feeds[port.name].shape) != port.shape:
            raise StudioError(
                f"A sample gives “{port.name}” the shape {format_shape(shape)}, and an Athos program takes one shape "
                f"only: here {format_shape(port.shape)}.",
                "Use samples of one size.",
            )
    return {port.node.name: port.to_node_layout(feeds[port.name]).astype(np.float32) for port in program.inputs}


def remark_on(simulation: Simulation) -> str:
    remark = f"Athos' arithmetic was simulated, at scale {simulation.scale} in {simulation.bits} bits."
    if curves := approximated_in(simulation.program):
        remark += (
            f" The model has {' and '.join(curves)}, so compile it for Athos' SCI target, whose approximations add a "
            "little error: Porthos skips such layers, and the plain C++ target can be far off."
        )
    return remark


class FixedPointEngine(Engine):
    def __init__(self, simulation: Simulation, title: str = "the fixed-point export") -> None:
        self.simulation, program = simulation, simulation.program
        inputs = [TensorSpec(port.name, port.shape, port.dtype) for port in program.inputs]
        super().__init__(title, inputs, [port.name for port in program.outputs], program.preprocessing)
        self.quantized, self.remark = True, remark_on(simulation)
        apply_records(self, program.records)

    def run(self, feeds: Arrays) -> Arrays:
        return dict(self._values(feeds, self.simulation.program.outputs))

    def trace(self, feeds: Arrays, names: Sequence[str]) -> Iterator[tuple[str, np.ndarray]]:
        wanted = set(names)
        return self._values(feeds, [port for port in self._ports if port.name in wanted])

    def layers(self) -> list[Layer]:
        program, layers = self.simulation.program, []
        names = {port.node: port.name for port in (*self._ports, *program.inputs)}
        sources: dict[Node, tuple[str, ...]] = {}
        for node in program.nodes:
            read = (name for each in node.inputs for name in ((names[each],) if each in names else sources[each]))
            sources[node] = tuple(dict.fromkeys(read))
        for port in self._ports:
            node, step = port.node, 2.0**-self.simulation.scale if port.node.dtype == "float32" else 0.0
            layers.append(Layer(port.name, node.op, sources[node], node.label, step))
        return layers

    @property
    def _ports(self) -> list[Port]:
        program = self.simulation.program
        places = {node: place for place, node in enumerate(program.nodes)}
        ports = {port.name: port for port in (*program.layers, *program.outputs)}
        return sorted(ports.values(), key=lambda port: places[port.node])

    def _values(self, feeds: Arrays, ports: list[Port]) -> Iterator[tuple[str, np.ndarray]]:
        held_by: dict[Node, list[Port]] = {}
        for port in ports:
            held_by.setdefault(port.node, []).append(port)
        for node, result in self.simulation.run(node_inputs(self.simulation.program, feeds)):
            for port in held_by.get(node, ()):
                yield port.name, port.to_model_layout(result.real())

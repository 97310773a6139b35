"""Runs the float model on samples, and notes the values that its tensors take. Runs in a worker."""

import onnx_ir as ir

from studio.core.model import copy_model
from studio.core.runtime import Arrays
from studio.core.runtime.ort.session import open_session
from studio.core.steps.quantize.ranges import Histogram, Method, Range

WATCHED_BYTES = 256 << 20  # of activations held at once; a model with more is run once for each share of them


class Observer:
    """Gathers a histogram of each tensor in `channel_axes`."""

    def __init__(self, model: ir.Model, channel_axes: dict[str, int | None]) -> None:
        self._model = model
        self._histograms = {name: Histogram(axis) for name, axis in channel_axes.items()}
        self._watched: list[str] = []

    def shares(self, feeds: Arrays, most_bytes: int = WATCHED_BYTES) -> list[list[str]]:
        """The tensors, in groups that fit in memory together."""
        computed = [name for name in self._histograms if name not in feeds]
        counts = open_session(self._giving(computed, "Size")).run(None, feeds) if computed else []
        groups, held = [[name for name in self._histograms if name in feeds]], 0
        for name, count in zip(computed, counts, strict=True):
            if held and held + 4 * int(count) > most_bytes:
                groups.append([])
                held = 0
            groups[-1].append(name)
            held += 4 * int(count)
        return groups

    def watch(self, names: list[str]) -> None:
        self._watched = names
        self._session = open_session(self._giving(names, "Identity"))

    def see(self, feeds: Arrays) -> None:
        for name, values in zip(self._watched, self._session.run(None, feeds), strict=True):
            self._histograms[name].add(values)

    def ranges(self, method: Method, percentile: float) -> dict[str, Range]:
        return {name: histogram.range(method, percentile) for name, histogram in self._histograms.items()}

    def _giving(self, names: list[str], operator: str) -> ir.Model:
        model = copy_model(self._model)
        values = ir.convenience.create_value_mapping(model.graph)
        model.graph.outputs.clear()
        for name in names:
            node = ir.node(operator, [values[name]], outputs=[ir.Value(name=f"{name}/watched")])
            model.graph.append(node)
            model.graph.outputs.append(node.outputs[0])
        for node in reversed(model.graph):
            if not any(value.uses() or value.is_graph_output() for value in node.outputs):
                model.graph.remove(node, safe=True)
        return model

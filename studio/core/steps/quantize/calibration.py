"""Calibration: runs the float model on samples and observes its activations. Runs in a worker."""

import onnx_ir as ir

from studio.core.model import copy_model
from studio.core.runtime import Arrays
from studio.core.runtime.ort.session import open_session
from studio.core.steps.quantize.ranges import ActivationRange, CalibrationMethod, Histogram

MAX_OBSERVED_BYTES = 256 << 20  # activations held at once; a model with more is run once per group of tensors


class Observer:
    """Collects a histogram of each tensor named in `channel_axes`."""

    def __init__(self, model: ir.Model, channel_axes: dict[str, int | None]) -> None:
        self._model = model
        self._histograms = {name: Histogram(axis) for name, axis in channel_axes.items()}
        self._selected: list[str] = []

    def tensor_groups(self, feeds: Arrays, max_bytes: int = MAX_OBSERVED_BYTES) -> list[list[str]]:
        """Split the tensors into groups that fit in memory together."""
        computed = [name for name in self._histograms if name not in feeds]
        counts = open_session(self._with_outputs(computed, "Size")).run(None, feeds) if computed else []
        groups, group_bytes = [[name for name in self._histograms if name in feeds]], 0
        for name, count in zip(computed, counts, strict=True):
            if group_bytes and group_bytes + 4 * int(count) > max_bytes:
                groups.append([])
                group_bytes = 0
            groups[-1].append(name)
            group_bytes += 4 * int(count)
        return groups

    def select(self, names: list[str]) -> None:
        self._selected = names
        self._session = open_session(self._with_outputs(names, "Identity"))

    def observe(self, feeds: Arrays) -> None:
        for name, values in zip(self._selected, self._session.run(None, feeds), strict=True):
            self._histograms[name].add(values)

    def ranges(self, method: CalibrationMethod, percentile: float) -> dict[str, ActivationRange]:
        return {name: histogram.range(method, percentile) for name, histogram in self._histograms.items()}

    def _with_outputs(self, names: list[str], operator: str) -> ir.Model:
        """Copy the model, with `operator` applied to each named tensor as its only outputs."""
        model = copy_model(self._model)
        values = ir.convenience.create_value_mapping(model.graph)
        model.graph.outputs.clear()
        for name in names:
            node = ir.node(operator, [values[name]], outputs=[ir.Value(name=f"{name}/observed")])
            model.graph.append(node)
            model.graph.outputs.append(node.outputs[0])
        for node in reversed(model.graph):
            if not any(value.uses() or value.is_graph_output() for value in node.outputs):
                model.graph.remove(node, safe=True)
        return model

"""Runs a model and gathers statistics of its activations. Runs in a worker."""

from typing import Any

import onnx_ir as ir

from studio.core.model import copy_model
from studio.core.runtime import Arrays
from studio.core.runtime.ort.session import open_session
from studio.core.steps.quantize.ranges import Histogram, RangeRequest
from studio.core.steps.quantize.statistics import ChannelMoments, PatchCovariance, Window

Request = int | RangeRequest | Window  # a channel axis asks for the moments along it
MAX_OBSERVED_BYTES = 256 << 20  # activations held at once; a model with more is run once per group of tensors


class Observer:
    """Each request names a tensor, and what to gather of it."""

    def __init__(self, model: ir.Model, requests: list[tuple[str, Request]], sample_count: int) -> None:
        self._model, self._selected = model, list[str]()
        self._statistics = [_statistic(request, sample_count) for _, request in requests]
        self._by_tensor: dict[str, list[Any]] = {}
        for (name, _), statistic in zip(requests, self._statistics, strict=True):
            self._by_tensor.setdefault(name, []).append(statistic)

    def tensor_groups(self, feeds: Arrays, max_bytes: int = MAX_OBSERVED_BYTES) -> list[list[str]]:
        """Split the tensors into groups that fit in memory together."""
        names = [name for name in ir.convenience.create_value_mapping(self._model.graph) if name in self._by_tensor]
        computed = [name for name in names if name not in feeds]
        counts = open_session(self._with_outputs(computed, "Size")).run(None, feeds) if computed else []
        groups, group_bytes = [[name for name in names if name in feeds]], 0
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
            for statistic in self._by_tensor[name]:
                statistic.add(values)

    def results(self) -> list[Any]:
        return [statistic.result() for statistic in self._statistics]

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


def _statistic(request: Request, sample_count: int) -> ChannelMoments | Histogram | PatchCovariance:
    if isinstance(request, int):
        return ChannelMoments(request)
    return Histogram(request) if isinstance(request, RangeRequest) else PatchCovariance(request, sample_count)

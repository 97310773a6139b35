"""ONNX Runtime as an engine in this very process, which is a worker."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import onnx_ir as ir

from studio.core.jobs import WorkerFailure
from studio.core.jobs.stopwatch import time_calls
from studio.core.model import copy_model
from studio.core.model.channel_scales import channel_scales_of, unscaled_constant
from studio.core.runtime.engine import INNER_WEIGHT, Arrays, Parameter, Traits
from studio.core.runtime.ort.interpreter import Interpreter, Kernels, Values
from studio.core.runtime.ort.layers import OnnxModelEngine, inner_weights, random_nodes, role_of
from studio.core.runtime.ort.profiling import time_nodes
from studio.core.runtime.ort.session import as_array, gpu_works, reported, session_for, session_options, spare_memory
from studio.core.runtime.profile import Profile


class LocalEngine(OnnxModelEngine):
    def __init__(self, model: ir.Model, title: str, kernels: Kernels | None = None, **timing: Any) -> None:
        super().__init__(model, title, **timing)
        self._kernels = kernels or Kernels()
        self._session: Any = None
        self._timed_session: Any = None
        self._refusal: WorkerFailure | None = None
        self._is_random = _seed(model)

    def run(self, feeds: Arrays) -> Arrays:
        if self._refusal:
            raise self._refusal
        if self._session is None or self._is_random:  # only a new session starts its numbers again
            self._open()
        with reported():
            return dict(zip(self.outputs, map(as_array, self._session.run(None, feeds)), strict=True))

    def trace(self, feeds: Arrays, names: Sequence[str]) -> Iterator[tuple[str, np.ndarray]]:
        self._session = None  # it holds all the weights
        wanted = [self.graph.values[name] for name in names if name in self.graph.values]
        for value, result in self._interpreter.compute(wanted, self._given(feeds)):
            yield value.name or "", self._real(value, as_array(result))

    def run_from(self, name: str, values: Arrays) -> np.ndarray | None:
        value = self.graph.values[name]
        return self._real(value, as_array(next(self._interpreter.compute([value], self._given(values)))[1]))

    def parameters(self) -> Iterator[Parameter]:
        return (parameter for layer in self.layers() for parameter in self.parameters_of(layer.name))

    def parameters_of(self, layer: str) -> list[Parameter]:
        value = self.graph.values.get(layer)
        node = value.producer() if value else None
        if value is None or node is None or value.index() or node.op_type.endswith("izeLinear"):
            return []
        roles = {
            role_of(node, index): source
            for index, source in enumerate(node.inputs)
            if source is not None and source not in self.graph.varying
        }
        inner = inner_weights(node)
        roles |= {f"{INNER_WEIGHT} {number}": source for number, source in enumerate(inner, 1)}
        return [
            Parameter(
                source.name or "",
                layer,
                role,
                unscaled_constant(node, source, as_array(self._interpreter.constant(source))),
            )
            for role, source in roles.items()
        ]

    def use_gpu(self, index: int) -> bool:
        if gpu_works(index):
            self._kernels.gpu, self._session = index, None
        return self._kernels.gpu == index

    def time(self, feeds: Arrays, seconds: float) -> list[float]:
        with reported():
            if self._timed_session is None:  # with the runtime's usual options, where `run` saves memory
                options = session_options(self.optimize, self.threads)
                options = spare_memory(options, self.model) if self.side_by_side else options
                self._timed_session = session_for(self.model, options)
            return time_calls(lambda: self._timed_session.run(None, feeds), seconds)

    def profile(self, feeds: Arrays, seconds: float) -> Profile:
        self.close()  # each session holds all the weights
        return time_nodes(copy_model(self.model), feeds, self.optimize, self.threads, seconds)

    def sibling(self, model: ir.Model, title: str) -> "LocalEngine":
        return LocalEngine(model, title)

    def close(self) -> None:
        self._session = self._timed_session = None
        self._kernels.forget()

    @cached_property
    def _interpreter(self) -> Interpreter:
        return Interpreter(self.graph, self._kernels)

    def _open(self) -> None:
        options = spare_memory(session_options(), self.model)
        options.enable_mem_pattern = False  # it pays only over many runs, and doubles the memory of the second
        try:
            with reported():
                self._session = session_for(self.model, options, self._kernels.gpu)
        except WorkerFailure as error:
            self._refusal = error
            raise

    def _real(self, value: ir.Value, array: np.ndarray) -> np.ndarray:
        """As the float model has it: dequantized, and with its channels' own scales."""
        array = self.graph.quantization[value][0].real(array) if value in self.graph.quantization else array
        return array * scales.factors_for(array) if (scales := channel_scales_of(value)) else array

    def _given(self, arrays: Arrays) -> Values:
        given = {self.graph.values[name]: array for name, array in arrays.items() if name in self.graph.values}
        for value, array in given.items():
            if scales := channel_scales_of(value):
                given[value] = array = array / scales.factors_for(array) if array.dtype.kind == "f" else array
            if value in self.graph.quantization and array.dtype.kind == "f" and value.producer():
                scale, dtype = self.graph.quantization[value]
                given[value] = scale.stored(array, dtype)
        return given


def _seed(model: ir.Model) -> bool:
    """Seed the random nodes, so that two versions of a model draw alike. Return whether there are any."""
    nodes = [node for graph in (model.graph, *model.functions.values()) for node in random_nodes(graph)]
    for number, node in enumerate(nodes, 1):
        if "seed" not in node.attributes:
            node.attributes["seed"] = ir.AttrFloat32("seed", float(number * 7919))
    return bool(nodes)


@contextmanager
def open_together(described: list[tuple[ir.Model, str, Traits]]) -> Iterator[list[LocalEngine]]:
    """Engines that share their kernels, from each one's model, title and traits."""
    kernels = Kernels()
    with ExitStack() as stack:
        engines = [stack.enter_context(LocalEngine(model, title, kernels)) for model, title, _ in described]
        for engine, (_, _, traits) in zip(engines, described, strict=True):
            engine.take_traits(traits)
        yield engines

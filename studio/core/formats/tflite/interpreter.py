"""Runs a TFLite file, or some of its operators, in LiteRT.

It runs in a worker, as a script: importing the package around it would take longer than most conversions do.
"""

import copy
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType


class Runner:
    """Tensors and operators are given by their indices in the graph. `operators` is None for the whole file."""

    def __init__(
        self,
        file: Path | bytes,
        graph: int,
        operators: Sequence[int] | None,
        inputs: Sequence[int],
        outputs: Sequence[int],
        uses_xnnpack: bool,
    ) -> None:
        self._data = file.read_bytes() if isinstance(file, Path) else file
        kernels = OpResolverType.AUTO if uses_xnnpack else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        self._graph, self._kernels = graph, kernels
        self._content = self._data if operators is None else self._extract(operators, inputs, outputs)
        self._interpreters: dict[tuple[bool, int | None], Interpreter] = {}
        self._whole()

    def use_reference_kernels(self) -> None:
        self._kernels, self._interpreters = OpResolverType.BUILTIN_REF, {}
        self._whole()

    def drop_xnnpack_if_refused(self) -> bool:
        """XNNPACK refuses some files that LiteRT's own kernels run, such as those with very unequal scales."""
        try:
            self._whole().allocate_tensors()
        except RuntimeError as error:
            self._interpreters = {}
            if "xnnpack" in str(error).lower():
                self._kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
                return True
        return False

    def trace(self, feeds: dict[int, np.ndarray], wanted: Sequence[int]) -> Iterator[np.ndarray]:
        return _run(self._whole(keeps_all=True), feeds, wanted)

    def outputs(self, feeds: dict[int, np.ndarray], wanted: Sequence[int]) -> list[np.ndarray]:
        return list(_run(self._whole(), feeds, wanted))

    def time(self, feeds: dict[int, np.ndarray], seconds: float, threads: int) -> list[float]:
        from studio.core.jobs.stopwatch import time_calls

        _run(interpreter := self._whole(threads=threads), feeds, [])
        return time_calls(interpreter.invoke, seconds)

    def run_part(self, operators: Sequence[int], feeds: dict[int, np.ndarray], wanted: int) -> np.ndarray:
        return next(_run(self._open(self._extract(operators, list(feeds), [wanted])), feeds, [wanted]))

    def _whole(self, keeps_all: bool = False, threads: int | None = None) -> Interpreter:
        if (settings := (keeps_all, threads)) not in self._interpreters:
            self._interpreters[settings] = self._open(self._content, *settings)
        return self._interpreters[settings]

    def _open(self, content: bytes, keeps_all: bool = False, threads: int | None = None) -> Interpreter:
        return Interpreter(
            model_content=content,
            num_threads=threads,
            experimental_op_resolver_type=self._kernels,
            experimental_preserve_all_tensors=keeps_all,
        )

    @functools.cached_property
    def _model(self) -> Any:
        model = schema.ModelT.InitFromPackedBuf(self._data, 0)
        for buffer in model.buffers:
            if buffer.offset > 1:
                buffer.data, buffer.offset = np.frombuffer(self._data, np.uint8, buffer.size, buffer.offset), 0
        return model

    def _extract(self, operators: Sequence[int], inputs: Sequence[int], outputs: Sequence[int]) -> bytes:
        """Build a file whose main graph is these operators. Tensors keep their indices; unused ones are emptied."""
        model, graph = copy.copy(self._model), copy.copy(self._model.subgraphs[self._graph])
        graph.operators, graph.inputs, graph.outputs = [graph.operators[at] for at in operators], inputs, outputs
        lists = [indices for op in graph.operators for indices in (op.inputs, op.outputs, op.intermediates)]
        used = {int(index) for indices in (inputs, outputs, *lists) if indices is not None for index in indices}
        graph.tensors = [tensor if at in used else schema.TensorT() for at, tensor in enumerate(graph.tensors)]
        model.subgraphs, model.signatureDefs, model.metadata = [graph, *model.subgraphs[1:]], None, None
        kept = {tensor.buffer for each in model.subgraphs for tensor in each.tensors or []}
        model.buffers = [buffer if at in kept else schema.BufferT() for at, buffer in enumerate(model.buffers)]
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())


def _run(interpreter: Interpreter, feeds: dict[int, np.ndarray], wanted: Sequence[int]) -> Iterator[np.ndarray]:
    for details in interpreter.get_input_details():
        if tuple(details["shape"]) != feeds[details["index"]].shape:
            interpreter.resize_tensor_input(details["index"], feeds[details["index"]].shape)
    interpreter.allocate_tensors()
    interpreter.reset_all_variables()
    for index, array in feeds.items():
        interpreter.set_tensor(index, array)
    interpreter.invoke()
    return (np.asarray(interpreter.get_tensor(index)) for index in wanted)

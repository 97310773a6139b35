"""Reads the flatbuffer. LiteRT's schema is plain Python: importing it loads no engine."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from studio.core.formats.tflite.constants import NUMPY_DTYPES, decode
from studio.core.formats.tflite.conversion import Unconvertible
from studio.core.formats.tflite.network import (
    DAMAGE_ERRORS,
    Graph,
    Network,
    Operator,
    Quantization,
    Tensor,
    expose_step_states,
)
from studio.core.formats.tflite.records import Records
from studio.core.formats.tflite.streaming import make_stateless
from studio.core.jobs import StudioError

_OPERATOR_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_TYPE_NAMES = {code: name for name, code in vars(schema.TensorType).items() if name.isupper()}
_MAX_RANK = 32
_BODY_OPTIONS = (
    "condSubgraphIndex",
    "bodySubgraphIndex",
    "thenSubgraphIndex",
    "elseSubgraphIndex",
    "decompositionSubgraphIndex",
)


@contextlib.contextmanager
def reporting_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (Unconvertible, *DAMAGE_ERRORS) as error:
        raise StudioError(
            f"{path.name} is damaged or cut short.", "Copy or download it again.", details=repr(error)
        ) from error


def parse(path: Path) -> Network:
    data = path.read_bytes()
    if data[4:8] != b"TFL3":
        raise StudioError(
            f"{path.name} is not a TFLite model: it does not begin as one does.",
            "Copy or download it again. If it is encrypted or packed, ask its author for the plain .tflite file.",
        )
    with reporting_damage(path):
        return _Parser(data).network()


def _text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="replace")


def _ints(vector: Any) -> list[int]:
    return [] if vector is None else [int(number) for number in vector]


class _Parser:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._model = schema.ModelT.InitFromPackedBuf(data, 0)
        self._name_counts: Counter[str] = Counter()

    def network(self) -> Network:
        count = len(self._model.subgraphs[0].operators or [])
        variables = make_stateless(self._model, self._kind_of)
        was_changed = len(self._model.subgraphs[0].operators or []) != count
        graphs = [self._graph(index, raw) for index, raw in enumerate(self._model.subgraphs)]
        for graph, raw in zip(graphs, self._model.subgraphs, strict=True):
            graph.operators = [self._operator(at, op, graph, graphs) for at, op in enumerate(raw.operators or [])]
        signatures = {_text(raw.signatureKey): graphs[raw.subgraphIndex] for raw in self._model.signatureDefs or []}
        metadata = {_text(entry.name): bytes(self._buffer(entry.buffer)) for entry in self._model.metadata or []}
        if not graphs[0].outputs:
            raise ValueError("the main graph has no output")
        for graph in graphs:
            made = {*graph.inputs, *(tensor for op in graph.operators for tensor in op.outputs)}
            if not all(tensor in made or tensor.read or tensor.is_state for tensor in graph.outputs):
                raise ValueError("nothing computes an output")
        for graph in dict.fromkeys([graphs[0], *signatures.values()]):
            expose_step_states(graph)
        records = Records.found_in(metadata)
        for tensor in graphs[0].tensors:
            tensor.channel_scales = records.channel_scales.get(tensor.name)
        return Network(graphs, signatures, metadata, records, variables, self._packed if was_changed else None)

    def _packed(self) -> bytes:
        for number, buffer in enumerate(self._model.buffers):
            if buffer.offset > 1:
                buffer.data, buffer.offset = self._buffer(number), 0
        builder = flatbuffers.Builder()
        builder.Finish(self._model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())

    def _kind_of(self, raw: Any) -> str:
        """Return a built-in operator's name, or CUSTOM."""
        code = self._model.operatorCodes[raw.opcodeIndex]
        number = max(code.builtinCode, code.deprecatedBuiltinCode)
        return _OPERATOR_NAMES.get(number, f"operator number {number}")

    def _graph(self, index: int, raw: Any) -> Graph:
        inputs, outputs = _ints(raw.inputs), _ints(raw.outputs)
        # Where names repeat, inputs and outputs are the ones to keep theirs.
        by_priority = dict.fromkeys([*inputs, *outputs, *range(len(raw.tensors or []))])
        rescaling = [op for op in raw.operators or [] if self._kind_of(op) in ("QUANTIZE", "DEQUANTIZE")]
        rescaled = {at for op in rescaling for at in (*_ints(op.inputs), *_ints(op.outputs))}
        made = {at: self._tensor(at, raw.tensors[at], at in rescaled) for at in by_priority}
        tensors = [made[at] for at in range(len(made))]
        return Graph(index, _text(raw.name), tensors, [made[at] for at in inputs], [made[at] for at in outputs])

    def _tensor(self, index: int, raw: Any, is_rescaled: bool) -> Tensor:
        name = wanted = _text(raw.name) or f"tensor_{index}"
        while self._name_counts[name]:
            name = f"{wanted}_{self._name_counts[wanted]}"
            self._name_counts[wanted] += 1
        self._name_counts[name] += 1
        type_name, shape = _TYPE_NAMES.get(raw.type, f"type {raw.type}"), tuple(_ints(raw.shape))
        if isinstance(getattr(raw.quantization, "details", None), schema.BlockwiseQuantizationT):
            type_name = f"{type_name} quantized in blocks"
        dtype = np.dtype(NUMPY_DTYPES[type_name]) if type_name in NUMPY_DTYPES else None
        signature = tuple(None if size < 0 else size for size in _ints(raw.shapeSignature) or shape)
        if max(len(shape), len(signature)) > _MAX_RANK:
            raise ValueError(f"{name} has too many axes")
        contents = self._buffer(raw.buffer)
        is_constant = (contents.size > 0 or 0 in shape) and not raw.isVariable
        read = partial(decode, name, contents, type_name, shape, raw.sparsity) if is_constant else None
        # Old converters left a scale on indices too.
        is_index = dtype is not None and dtype.itemsize > 2 and not (is_constant or is_rescaled)
        quantization = None if is_index else _quantization(raw.quantization, dtype, shape)
        return Tensor(index, name, type_name, dtype, shape, signature, quantization, read, raw.isVariable)

    def _buffer(self, index: int) -> np.ndarray:
        if not self._model.buffers:
            return np.zeros(0, np.uint8)
        buffer = self._model.buffers[index]
        if buffer.offset > 1:  # a file over 2 GB keeps its weights after the flatbuffer
            return np.frombuffer(self._data, np.uint8, buffer.size, buffer.offset)
        return np.asarray([] if buffer.data is None else buffer.data, np.uint8)

    def _operator(self, index: int, raw: Any, graph: Graph, graphs: list[Graph]) -> Operator:
        kind = self._kind_of(raw)
        is_custom = kind == "CUSTOM"
        given = raw.builtinOptions or raw.builtinOptions2
        options = vars(given) if given else {}
        return Operator(
            index,
            _text(self._model.operatorCodes[raw.opcodeIndex].customCode) if is_custom else kind,
            is_custom,
            [graph.tensors[at] if at >= 0 else None for at in _ints(raw.inputs)],
            [graph.tensors[at] for at in _ints(raw.outputs)],
            options,
            b"" if raw.customOptions is None else bytes(raw.customOptions),
            [graphs[options[key]] for key in _BODY_OPTIONS if key in options],
        )


def _quantization(raw: Any, dtype: np.dtype | None, shape: tuple[int, ...]) -> Quantization | None:
    if raw is None or raw.scale is None or not np.any(raw.scale) or dtype is None or dtype.kind not in "iu":
        return None
    scale = np.asarray(raw.scale, np.float32)
    zero_point = np.broadcast_to(np.asarray(_ints(raw.zeroPoint) or [0], np.int64), scale.shape)
    # Some converters give a depthwise bias its filter's axis, although the bias has only one.
    return Quantization(scale, zero_point, min(raw.quantizedDimension, max(len(shape) - 1, 0)))

"""ONNX's type and shape inference. It holds the interpreter's lock and can crash, so it runs in a worker."""

import graphlib
import re
from dataclasses import dataclass

import numpy as np
import onnx
import onnx_ir as ir

from studio.core.model.formatting import ValueType, dtype_name
from studio.core.model.io.protos import Body, proto_bodies, proto_graphs
from studio.core.model.shapes.dimensions import ANONYMOUS
from studio.core.model.shapes.node import INFERENCE_ERRORS
from studio.core.model.shapes.refinement import refine_shapes

_TAG = re.compile(r"node name: <<(\d+)\.(\d+)>>\): *")
_PROPAGATING = ("Add", "Cast", "Concat", "Gather", "Mul", "Slice", "Squeeze", "Sub", "Unsqueeze")
_CASCADED = re.compile(r"is null|expected to have (?!rank)|(does not have|has no|is missing) type|UNDEFINED|undefined")


@dataclass(frozen=True)
class InferenceProblem:
    graph: int  # graphs are numbered as `all_scopes` lists them
    node: int
    text: str
    is_stale_shape: bool = False


@dataclass(frozen=True)
class InferenceResult:
    types: list[ValueType]
    names: list[bytes]  # per graph, the names of its values, joined by NUL
    type_numbers: list[np.ndarray]
    complaints: list[InferenceProblem]

    def types_in(self, graph: int) -> dict[str, ValueType]:
        names, numbers = self.names[graph].decode().split("\0"), self.type_numbers[graph].tolist()
        return {name: self.types[number] for name, number in zip(names, numbers, strict=False)}


def infer(skeleton: bytes, batch: int | None = None) -> InferenceResult:
    """Infer all types. `batch` replaces the first dimension of each input where that is dynamic."""
    model = onnx.ModelProto.FromString(skeleton)
    if batch is not None:
        _forget_declared_shapes(model)
        for sizes in (value.type.tensor_type.shape.dim for value in model.graph.input):
            if sizes and sizes[0].dim_value <= 0:
                sizes[0].dim_value = batch
    for number, graph in enumerate(proto_graphs(model)):
        for position, node in enumerate(graph.node):
            node.name = f"<<{number}.{position}>>"
        _sort_topologically(graph)
        for info in _typed_values(graph):
            for size in info.type.tensor_type.shape.dim:
                if size.dim_value < 0:  # some exporters write -1 for a size that is open
                    size.ClearField("dim_value")

    result, complaints = _infer_strictly(model)
    if result is None:
        _forget_declared_shapes(model)
        result, real = _infer_strictly(model)
        # An error that goes away was caused by a stale declared shape. Report the first; the rest follow from it.
        stale = [complaint for complaint in complaints if "existing" in complaint.text and complaint not in real]
        complaints = real + [InferenceProblem(c.graph, c.node, c.text, is_stale_shape=True) for c in stale[:1]]
    if result is None:
        try:
            result = _infer_shapes(model, strict=False)
        except INFERENCE_ERRORS:
            result = model

    errors = (f"node name: {name}): {text}" for name, text in refine_shapes(result).items())
    complaints += filter(None, map(_parse_error, errors))

    numbers: dict[bytes, int] = {}
    names, type_numbers = [], []
    for graph in proto_graphs(result):
        known = [info for info in _typed_values(graph) if info.type.WhichOneof("value")]
        names.append("\0".join(str(info.name).replace("\0", " ") for info in known).encode())
        type_numbers.append(
            np.array([numbers.setdefault(i.type.SerializeToString(), len(numbers)) for i in known], int)
        )
    return InferenceResult(
        [_value_type(onnx.TypeProto.FromString(data)) for data in numbers], names, type_numbers, complaints
    )


def _typed_values(graph: Body) -> list[onnx.ValueInfoProto]:
    interface = [*graph.input, *graph.output] if isinstance(graph, onnx.GraphProto) else []
    return [*graph.value_info, *interface]


def _all_inputs(node: onnx.NodeProto) -> list[str]:
    return [*node.input, *(name for body in proto_bodies(node) for inner in body.node for name in _all_inputs(inner))]


def _sort_topologically(graph: Body) -> None:
    producer = {name: position for position, node in enumerate(graph.node) for name in node.output if name}
    sources = [[producer[name] for name in _all_inputs(node) if name in producer] for node in graph.node]
    if all(source < position for position, producers in enumerate(sources) for source in producers):
        return
    try:
        order = list(graphlib.TopologicalSorter(dict(enumerate(sources))).static_order())
    except graphlib.CycleError:
        return
    rank = {graph.node[position].name: index for index, position in enumerate(order)}
    graph.node.sort(key=lambda node: rank[node.name])


def _infer_shapes(model: onnx.ModelProto, strict: bool) -> onnx.ModelProto:
    """ONNX propagates data by tensor name alone, so that is turned off where subgraphs reuse names."""
    bodies = proto_graphs(model)[1 + len(model.functions) :]
    names = [name for body in bodies for node in body.node for name in node.output if name]
    is_reliable = len(names) == len(set(names)) and not _propagates_through_bool(model)
    return onnx.shape_inference.infer_shapes(model, strict, strict, data_prop=is_reliable)


def _propagates_through_bool(model: onnx.ModelProto) -> bool:
    """Whether a size is cast to bool and back, through which ONNX would carry it unchanged."""
    sizes = {tensor.name for graph in proto_graphs(model) for tensor in getattr(graph, "initializer", ())}
    flags: set[str] = set()
    for node in (node for graph in proto_graphs(model) for node in graph.node):
        if node.op_type in ("Shape", "Size", "Constant"):
            sizes.update(node.output)
        elif node.op_type in _PROPAGATING:
            to_bool = [entry.i == onnx.TensorProto.BOOL for entry in node.attribute if entry.name == "to"]
            is_flag, is_size = not flags.isdisjoint(node.input), not sizes.isdisjoint(node.input[:1])
            if is_flag and to_bool == [False]:
                return True
            if is_flag or (is_size and to_bool == [True]):
                flags.update(node.output)
            elif is_size:
                sizes.update(node.output)
    return False


def _infer_strictly(model: onnx.ModelProto) -> tuple[onnx.ModelProto | None, list[InferenceProblem]]:
    try:
        return _infer_shapes(model, strict=True), []
    except INFERENCE_ERRORS as error:
        return None, [complaint for line in str(error).splitlines() if (complaint := _parse_error(line))]


def _parse_error(line: str) -> InferenceProblem | None:
    """Parse a line of ONNX's error, for its innermost node. Ignore errors that follow from an earlier one."""
    tags = list(_TAG.finditer(line))
    if not tags:
        return None
    text = re.sub(r"\[\w+Error\] *| in node \w+ \(<<[\d.]+>>\)", "", line[tags[-1].end() :]).strip()
    # Large weights are not sent along, so an operator that wants to read one cannot.
    if _CASCADED.search(text) or "external" in text.lower():
        return None
    return InferenceProblem(int(tags[-1][1]), int(tags[-1][2]), text)


def _forget_declared_shapes(model: onnx.ModelProto) -> None:
    """Clear the recorded types, except those of custom operators' outputs, which cannot be inferred."""
    for graph in proto_graphs(model):
        inferable = {name for node in graph.node if onnx.defs.has(node.op_type, node.domain) for name in node.output}
        for info in _typed_values(graph):
            if info.name in inferable:
                info.ClearField("type")


def _value_type(type_proto: onnx.TypeProto) -> ValueType:
    which = type_proto.WhichOneof("value") or ""
    if which in ("sequence_type", "optional_type"):
        inner = _value_type(getattr(type_proto, which).elem_type)
        return ValueType(f"{which.removesuffix('_type')} of {inner.dtype}", inner.shape)
    if which != "tensor_type":
        return ValueType(which.removesuffix("_type").replace("_", " "))
    tensor = type_proto.tensor_type
    dtype = next((dtype_name(dtype) for dtype in ir.DataType if dtype == tensor.elem_type and dtype), "")
    sizes = tuple(size.dim_value if size.HasField("dim_value") else _dimension_name(size) for size in tensor.shape.dim)
    return ValueType(dtype, sizes if tensor.HasField("shape") else None)


def _dimension_name(size: onnx.TensorShapeProto.Dimension) -> str | None:
    """Hide generated symbols such as unk__12."""
    return None if str(size.dim_param).startswith(ANONYMOUS) else str(size.dim_param) or None

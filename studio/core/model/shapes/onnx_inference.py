"""ONNX's type and shape inference. It holds the interpreter's lock and can crash, so it runs in a worker."""

import graphlib
import re
from dataclasses import dataclass

import numpy as np
import onnx
import onnx_ir as ir

from studio.core.model.formatting import ValueType, dtype_name
from studio.core.model.io.protos import Body, proto_bodies, proto_graphs
from studio.core.model.shapes.symbolic import INVENTED, refine_shapes

_TAG = re.compile(r"node name: <<(\d+)\.(\d+)>>\): *")
_KNOCK_ON = re.compile(r"is null|expected to have|does not have type|has no type|is missing type|UNDEFINED|undefined")


@dataclass(frozen=True)
class Complaint:
    graph: int  # graphs are numbered as `all_places` lists them
    node: int
    text: str
    is_stale_shape: bool = False


@dataclass(frozen=True)
class Inferred:
    types: list[ValueType]
    names: list[bytes]  # per graph, the names of its values, joined by NUL
    type_numbers: list[np.ndarray]
    complaints: list[Complaint]

    def types_in(self, graph: int) -> dict[str, ValueType]:
        names = self.names[graph].decode().split("\0")
        return {
            name: self.types[number] for name, number in zip(names, self.type_numbers[graph].tolist(), strict=False)
        }


def infer(skeleton: bytes, batch: int | None = None) -> Inferred:
    """`batch` stands in for the first dimension of each input that leaves it open."""
    model = onnx.ModelProto.FromString(skeleton)
    if batch is not None:
        _forget_declared_shapes(model)
        for sizes in (value.type.tensor_type.shape.dim for value in model.graph.input):
            if sizes and sizes[0].dim_value <= 0:
                sizes[0].dim_value = batch
    for number, graph in enumerate(proto_graphs(model)):
        for position, node in enumerate(graph.node):
            node.name = f"<<{number}.{position}>>"
        _sort(graph)
        for info in _typed_values(graph):
            for size in info.type.tensor_type.shape.dim:
                if size.dim_value < 0:  # some exporters write -1 for a size that is open
                    size.ClearField("dim_value")

    result, complaints = _strictly(model)
    if result is None:
        _forget_declared_shapes(model)
        result, real = _strictly(model)
        # What goes away with the declared shapes was their fault. The first is enough: the rest follow from it.
        stale = [complaint for complaint in complaints if "existing" in complaint.text and complaint not in real]
        complaints = real + [Complaint(c.graph, c.node, c.text, is_stale_shape=True) for c in stale[:1]]
    if result is None:
        try:
            result = _infer_shapes(model, strict=False)
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
            result = model

    misfits = (f"node name: {name}): {text}" for name, text in refine_shapes(result).items())
    complaints += filter(None, map(_complaint, misfits))

    numbers: dict[bytes, int] = {}
    names, type_numbers = [], []
    for graph in proto_graphs(result):
        known = [info for info in _typed_values(graph) if info.type.WhichOneof("value")]
        names.append("\0".join(str(info.name).replace("\0", " ") for info in known).encode())
        type_numbers.append(
            np.array([numbers.setdefault(i.type.SerializeToString(), len(numbers)) for i in known], int)
        )
    return Inferred([_value_type(onnx.TypeProto.FromString(kind)) for kind in numbers], names, type_numbers, complaints)


def _typed_values(graph: Body) -> list[onnx.ValueInfoProto]:
    return (
        [*graph.value_info, *graph.input, *graph.output] if isinstance(graph, onnx.GraphProto) else [*graph.value_info]
    )


def _reads(node: onnx.NodeProto) -> list[str]:
    return [*node.input, *(name for body in proto_bodies(node) for inner in body.node for name in _reads(inner))]


def _sort(graph: Body) -> None:
    """Inference needs nodes in running order."""
    producer = {name: position for position, node in enumerate(graph.node) for name in node.output if name}
    sources = [[producer[name] for name in _reads(node) if name in producer] for node in graph.node]
    if all(source < position for position, feeding in enumerate(sources) for source in feeding):
        return
    try:
        order = list(graphlib.TopologicalSorter(dict(enumerate(sources))).static_order())
    except graphlib.CycleError:
        return
    rank = {graph.node[position].name: place for place, position in enumerate(order)}
    graph.node.sort(key=lambda node: rank[node.name])


def _infer_shapes(model: onnx.ModelProto, strict: bool) -> onnx.ModelProto:
    """ONNX follows small tensors by name alone, and so trips over bodies that use the same names, as they may."""
    bodies = proto_graphs(model)[1 + len(model.functions) :]
    names = [name for body in bodies for node in body.node for name in node.output if name]
    return onnx.shape_inference.infer_shapes(model, strict, strict, data_prop=len(names) == len(set(names)))


def _strictly(model: onnx.ModelProto) -> tuple[onnx.ModelProto | None, list[Complaint]]:
    try:
        return _infer_shapes(model, strict=True), []
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError) as error:
        return None, [complaint for line in str(error).splitlines() if (complaint := _complaint(line))]


def _complaint(line: str) -> Complaint | None:
    """The innermost node that the line names, unless its only trouble is that an earlier node failed."""
    tags = list(_TAG.finditer(line))
    if not tags:
        return None
    text = re.sub(r"\[\w+Error\] *", "", line[tags[-1].end() :]).strip()
    # Large weights are not sent along, so an operator that wants to read one cannot.
    if _KNOCK_ON.search(text) or "external" in text.lower():
        return None
    return Complaint(int(tags[-1][1]), int(tags[-1][2]), text)


def _forget_declared_shapes(model: onnx.ModelProto) -> None:
    """Except those of custom operators' outputs, which nothing else could tell."""
    for graph in proto_graphs(model):
        inferable = {name for node in graph.node if onnx.defs.has(node.op_type, node.domain) for name in node.output}
        for info in _typed_values(graph):
            if info.name in inferable:
                info.ClearField("type")


def _value_type(kind: onnx.TypeProto) -> ValueType:
    which = kind.WhichOneof("value") or ""
    if which in ("sequence_type", "optional_type"):
        inner = _value_type(getattr(kind, which).elem_type)
        return ValueType(f"{which.removesuffix('_type')} of {inner.dtype}", inner.shape)
    if which != "tensor_type":
        return ValueType(which.removesuffix("_type").replace("_", " "))
    tensor = kind.tensor_type
    dtype = next((dtype_name(dtype) for dtype in ir.DataType if dtype == tensor.elem_type and dtype), "")
    sizes = tuple(size.dim_value if size.HasField("dim_value") else _dimension_name(size) for size in tensor.shape.dim)
    return ValueType(dtype, sizes if tensor.HasField("shape") else None)


def _dimension_name(size: onnx.TensorShapeProto.Dimension) -> str | None:
    """Inference invents names such as unk__12 for sizes that it does not know."""
    return None if str(size.dim_param).startswith(INVENTED) else str(size.dim_param) or None

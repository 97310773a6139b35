"""Works out the shapes that ONNX's inference gives up on.

Exporters compute shapes inside the graph, with chains such as Shape, Gather, Concat, Reshape. Following those small
tensors, with names standing for dynamic sizes, recovers the shapes of everything after them.
"""

import contextlib
import math
import operator
from collections import ChainMap, Counter
from collections.abc import Callable, MutableMapping
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, TypeProto, helper, numpy_helper

from studio.core.model.operators import schema_for
from studio.core.model.specs import Dimension

INVENTED = "unk__"  # how ONNX's inference begins the names that it gives to unknown sizes
MOST_ELEMENTS = 32
_FOLLOWED_TYPES = (TensorProto.INT64, TensorProto.INT32, TensorProto.BOOL)
Sizes = list[Dimension]


def refine_shapes(model: onnx.ModelProto) -> dict[str, str]:
    """Improves the recorded types in place. Gives the faults that this brings out in the main graph, by node name."""
    follower = _Follower(model, model.graph)
    if not all(map(follower.is_done, model.graph.node)):
        follower.follow()
    return follower.misfits


class _Follower:
    def __init__(self, model: onnx.ModelProto, graph: onnx.GraphProto, outer: "_Follower | None" = None) -> None:
        self.model, self.graph = model, graph
        self.opsets = {entry.domain: entry.version for entry in model.opset_import}
        self.misfits: dict[str, str] = {}
        own = {info.name: info.type for info in (*graph.value_info, *graph.input, *graph.output)}
        self.types: MutableMapping[str, TypeProto] = ChainMap(own, outer.types) if outer else own
        self.constants: MutableMapping[str, TensorProto] = ChainMap({}, outer.constants) if outer else {}
        # Arrays of Python objects: numbers, names of sizes, or None.
        self.contents: MutableMapping[str, np.ndarray] = ChainMap({}, outer.contents) if outer else {}

    def is_done(self, node: onnx.NodeProto) -> bool:
        is_known = all(name in self.types and _is_settled(self.types[name]) for name in node.output if name)
        return is_known and node.op_type != "If"

    def follow(self) -> None:
        for tensor in self.graph.initializer:
            self.types[tensor.name] = helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
            self._note_constant(tensor.name, tensor)
        for node in self.graph.node:
            with contextlib.suppress(Exception):  # its results stay unknown
                self._visit(node)

    def _note_constant(self, name: str, tensor: TensorProto) -> None:
        if math.prod(tensor.dims) <= MOST_ELEMENTS and tensor.data_location != TensorProto.EXTERNAL:
            self.constants[name] = tensor
            if tensor.data_type in _FOLLOWED_TYPES:
                with contextlib.suppress(ValueError):
                    self.contents[name] = numpy_helper.to_array(tensor).astype(object)

    def _visit(self, node: onnx.NodeProto) -> None:
        attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        if node.op_type == "Constant" and "value" in attributes:
            self._note_constant(node.output[0], attributes["value"])
            return
        if node.op_type == "If":
            for branch in ("then_branch", "else_branch"):
                _Follower(self.model, attributes[branch], self).follow()
            return
        if not self.is_done(node):
            with contextlib.suppress(KeyError):  # the contents of an input are not known
                self._infer(node)
        result = self.types[node.output[0]].tensor_type
        if node.domain or result.elem_type not in _FOLLOWED_TYPES:
            return
        if node.op_type == "Shape":
            sizes = _sizes(self.types[node.input[0]])
            content = np.array(sizes[attributes.get("start", 0) : attributes.get("end")], object)  # type: ignore[index]
        else:
            content = _EVALUATORS[node.op_type](attributes, *(self.contents[name] for name in node.input))
        content = np.asarray(content, object)
        if content.size <= MOST_ELEMENTS:
            self.contents[node.output[0]] = content
            self._improve(node.output[0], list(content.shape))
            if all(isinstance(element, int) for element in content.flat):
                array = content.astype(helper.tensor_dtype_to_np_dtype(result.elem_type))
                self.constants[node.output[0]] = numpy_helper.from_array(array)

    def _infer(self, node: onnx.NodeProto) -> None:
        schema = schema_for(node.domain, node.op_type, self.opsets[node.domain])
        if schema is None or any(attribute.HasField("g") for attribute in node.attribute):
            return
        given = {name: self.types[name] for name in node.input if name}
        known = {name: self.constants[name] for name in node.input if name in self.constants}
        imports = list(self.model.opset_import)
        try:
            results = onnx.shape_inference.infer_node_outputs(schema, node, given, known, None, imports)
        except onnx.shape_inference.InferenceError as error:
            self.misfits[node.name] = str(error)
            return
        for name, kind in results.items():
            if name not in self.types:
                self.types[name] = self.graph.value_info.add(name=name).type
            if not self.types[name].WhichOneof("value"):
                self.types[name].CopyFrom(kind)
            self._improve(name, _sizes(kind))
        if node.op_type in _SHAPED_BY_INPUT:
            shaping = node.input if node.op_type in ("ConstantOfShape", "Range") else node.input[1:]
            wanted = [self.contents[name].tolist() for name in shaping]
            self._improve(node.output[0], _SHAPED_BY_INPUT[node.op_type](_sizes(given[node.input[0]]), wanted))

    def _improve(self, name: str, sizes: Sizes | None) -> None:
        before = _sizes(self.types[name])
        if sizes is None or (before is not None and len(before) != len(sizes)):
            return
        best = [max(pair, key=_certainty) for pair in zip(before or sizes, sizes, strict=True)]
        if best != before:
            self.types[name].tensor_type.shape.CopyFrom(helper.make_tensor_type_proto(1, best).tensor_type.shape)


def _sizes(kind: TypeProto) -> Sizes | None:
    if not kind.tensor_type.HasField("shape"):
        return None
    dims = kind.tensor_type.shape.dim
    return [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None for dim in dims
    ]


def _certainty(size: Dimension) -> int:
    return 3 if isinstance(size, int) else 0 if size is None else 1 if size.startswith(INVENTED) else 2


def _is_settled(kind: TypeProto) -> bool:
    sizes = _sizes(kind)
    return sizes is not None and all(_certainty(size) >= 2 for size in sizes)


def _reshaped(source: Sizes | None, contents: list[Any]) -> Sizes:
    sizes = [(source[axis] if source else None) if size == 0 else size for axis, size in enumerate(contents[-1])]
    if -1 not in sizes:
        return sizes
    others = [size for size in sizes if size != -1]
    return [_quotient(source, others) if size == -1 else size for size in sizes]


def _quotient(above: Sizes | None, below: Sizes) -> Dimension:
    if above is None or None in above or None in below:
        return None
    names = Counter(size for size in above if isinstance(size, str))
    names.subtract(size for size in below if isinstance(size, str))
    top, bottom = (math.prod(size for size in sizes if isinstance(size, int)) for sizes in (above, below))
    if -names or not bottom or top % bottom:
        return None
    left = list(names.elements())
    return top // bottom if not left else left[0] if len(left) == 1 and top == bottom else None


def _expanded(source: Sizes | None, contents: list[Any]) -> Sizes | None:
    if source is None:
        return None
    rank = max(len(source), len(contents[-1]))
    pairs = zip(*([1] * (rank - len(sizes)) + sizes for sizes in (source, contents[-1])), strict=True)
    return [
        new if old == 1 else old if new in (1, old) or isinstance(old, int) else _if_number(new) for old, new in pairs
    ]


def _sliced(source: Sizes | None, contents: list[Any]) -> Sizes | None:
    """`table[:length]` is taken to have that length: a model whose table is too short cannot run."""
    if source is None:
        return None
    sizes = list(source)
    for start, stop, axis, step in _cuts(contents):
        sizes[axis] = stop if (start, step) == (0, 1) and isinstance(stop, str) else None
    return sizes


def _if_number(size: Dimension) -> Dimension:
    return size if isinstance(size, int) else None


_SHAPED_BY_INPUT: dict[str, Callable[[Sizes | None, list[Any]], Sizes | None]] = {
    "Reshape": _reshaped,
    "Expand": _expanded,
    "Slice": _sliced,
    "ConstantOfShape": lambda _, contents: contents[0],
    "Range": lambda _, contents: [contents[1]] if contents[::2] == [0, 1] and isinstance(contents[1], str) else None,
}


def _elementwise(function: Callable[[Any, Any], Any], neutral: int) -> Callable[..., Any]:
    def combine(first: Any, second: Any) -> Any:
        if isinstance(first, int) and isinstance(second, int):
            return function(first, second)
        return first if second == neutral else None

    return lambda _, first, second: np.frompyfunc(combine, 2, 1)(first, second)


def _equal(first: Any, second: Any) -> bool | None:
    """A named size may be anything but negative."""
    if None in (first, second):
        return None
    if first == second or (isinstance(first, int) and isinstance(second, int)):
        return bool(first == second)
    return False if any(isinstance(side, int) and side < 0 for side in (first, second)) else None


def _axes(attributes: dict[str, Any], given: np.ndarray | None) -> Any:
    axes = attributes.get("axes") if given is None else given.ravel().tolist()
    return None if axes is None else tuple(axes)


def _cuts(bounds: list[Any]) -> list[tuple[Any, Any, int, int]]:
    """A Slice's start, stop, axis and step for each axis that it cuts."""
    count = len(bounds[0])
    return list(zip(*bounds, *[range(count), [1] * count][len(bounds) - 2 :], strict=True))


def _slice(attributes: dict[str, Any], data: np.ndarray, *given: np.ndarray) -> Any:
    bounds = [part.tolist() for part in given] or [attributes[n] for n in ("starts", "ends", "axes") if n in attributes]
    cuts = [slice(None)] * data.ndim
    for start, stop, axis, step in _cuts(bounds):
        cuts[axis] = slice(operator.index(start), operator.index(stop), step)
    return data[tuple(cuts)]


def _filled(attributes: dict[str, Any], shape: np.ndarray) -> Any:
    count = min(math.prod(shape.astype(int).tolist()), MOST_ELEMENTS + 1)
    return np.full(count, numpy_helper.to_array(attributes["value"]).item(), object).reshape(shape.tolist())


_choose = np.frompyfunc(lambda condition, yes, no: None if condition is None else yes if condition else no, 3, 1)
_EVALUATORS: dict[str, Callable[..., Any]] = {
    "Add": _elementwise(operator.add, 0),
    "Sub": _elementwise(operator.sub, 0),
    "Mul": _elementwise(operator.mul, 1),
    "Div": _elementwise(lambda first, second: abs(first) // abs(second) * (1 if first * second >= 0 else -1), 1),
    "Equal": lambda _, first, second: np.frompyfunc(_equal, 2, 1)(first, second),
    "Where": lambda _, condition, yes, no: _choose(condition, yes, no),
    "Identity": lambda _, data: data,
    "Cast": lambda attributes, data: data.astype(int) != 0 if attributes["to"] == TensorProto.BOOL else data,
    "Gather": lambda attributes, data, indices: np.take(data, indices.astype(int), attributes.get("axis", 0)),
    "Concat": lambda attributes, *parts: np.concatenate(parts, attributes["axis"]),
    "Reshape": lambda _, data, shape: data.reshape(shape.tolist()),
    "Transpose": lambda attributes, data: data.transpose(attributes.get("perm")),
    "Unsqueeze": lambda attributes, data, axes=None: np.expand_dims(data, _axes(attributes, axes)),
    "Squeeze": lambda attributes, data, axes=None: np.squeeze(data, _axes(attributes, axes)),
    "Slice": _slice,
    "ConstantOfShape": _filled,
}

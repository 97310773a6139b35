"""Shapes, and the contents of shape tensors, followed through a graph with names for the sizes that are not fixed.

Only the inputs' shapes are trusted. What a file says of inner tensors is often left over from another batch size,
and believing it would fix a dimension that is meant to be dynamic.
"""

import contextlib
import itertools
import math
import operator
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from studio.core.model import constant_of, real_inputs
from studio.core.model.graphs import subgraphs
from studio.core.passes.matching import (
    RESHAPES,
    Size,
    attribute,
    first_input,
    fixed_shape,
    integers,
    is_constant,
    operands,
    sizes_of,
    slice_ranges,
)

_INVENTED = "?"  # starts the name of a size that we made up
_LONGEST = 64  # elements of a tensor that may be a shape
_INTEGERS = (ir.DataType.INT64, ir.DataType.INT32, ir.DataType.BOOL)
_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {"Add": operator.add, "Sub": operator.sub, "Mul": operator.mul}


class Sizes:
    def __init__(self, model: ir.Model) -> None:
        self.use_opsets(model.opset_imports)
        self._numbers = itertools.count()
        self._contents: dict[ir.Value, np.ndarray] = {}
        self.of_inputs: set[Size] = set()  # never zero in practice, unlike the count of a detector's boxes
        for value in real_inputs(model):
            if value.shape is not None:
                declared = [size if isinstance(size, int) else size.value for size in value.shape]
                # A name used twice in one shape, or "?", only means "any size".
                usable = [isinstance(s, int) or (str(s).isidentifier() and declared.count(s) == 1) for s in declared]
                value.shape = self._named([s if ok else None for s, ok in zip(declared, usable, strict=True)])
                self.of_inputs.update(sizes_of(value) or ())

    def use_opsets(self, opsets: dict[str, int]) -> None:
        self._opsets = dict(opsets)
        self._imports = [onnx.helper.make_opsetid(*entry) for entry in opsets.items()]

    def contents(self, value: ir.Value | None) -> np.ndarray | None:
        """What a small integer tensor holds, as an array of numbers and names."""
        if value is None or value.dtype not in _INTEGERS:
            return None
        if is_constant(value) and math.prod(fixed_shape(value) or ()) <= _LONGEST:
            return np.array(np.asarray(constant_of(value)).tolist(), object)
        return self._contents.get(value)

    def infer(self, node: ir.Node) -> None:
        """Sets the types and shapes of the node's outputs from those of its inputs."""
        known = node.domain in self._opsets and onnx.defs.has(node.op_type, self._opsets[node.domain], node.domain)
        if node.op_type == "If" and known:
            self._infer_if(node)
        elif not known or any(subgraphs(node)):
            self.forget(node.outputs)
        else:
            self._ask_onnx(node)
            if node.domain == "":
                self._follow(node)

    def forget(self, values: Sequence[ir.Value]) -> None:
        for value in values:
            if value.shape is not None and not value.is_initializer():
                value.shape = self._named([None] * len(value.shape))

    def _named(self, sizes: Sequence[Size | None]) -> ir.Shape:
        unknown = (None, "")
        return ir.Shape([self._invent() if s in unknown or (isinstance(s, int) and s < 0) else s for s in sizes])

    def _invent(self) -> str:
        return f"{_INVENTED}{next(self._numbers)}"

    def _ask_onnx(self, node: ir.Node) -> None:
        given, found = operands(node), {}
        if node.op_type == "Constant" and (tensor := ir.convenience.get_const_tensor(node.outputs[0])) is not None:
            node.outputs[0].type, node.outputs[0].shape = ir.TensorType(tensor.dtype), ir.Shape(tensor.shape.numpy())
            return
        if all(value.type is not None for value in given):
            types = {value.name or "": ir.serde.serialize_value(value).type for value in given}
            data = {
                value.name or "": onnx.numpy_helper.from_array(np.asarray(constant_of(value)))
                for value in given
                if is_constant(value) and math.prod(fixed_shape(value) or ()) <= _LONGEST
            }
            schema = onnx.defs.get_schema(node.op_type, self._opsets[node.domain], node.domain)
            with contextlib.suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
                proto = ir.serde.serialize_node(node)
                found = onnx.shape_inference.infer_node_outputs(schema, proto, types, data, opset_imports=self._imports)
        for value in node.outputs:
            kind = found.get(value.name or "")
            if kind is not None and (kind.tensor_type.elem_type or not kind.HasField("tensor_type")):
                with contextlib.suppress(ir.serde.SerdeError):  # onnx_ir has no map type
                    value.type = ir.serde.deserialize_type_proto_for_type(kind) or value.type
            if kind is None or not kind.tensor_type.HasField("shape"):
                value.shape = None
            else:
                dims = kind.tensor_type.shape.dim
                value.shape = self._named([d.dim_value if d.HasField("dim_value") else d.dim_param for d in dims])

    def _infer_if(self, node: ir.Node) -> None:
        for value, *ends in zip(node.outputs, *(body.outputs for body in subgraphs(node)), strict=False):
            one, other = sizes_of(ends[0]), sizes_of(ends[-1])
            value.type, value.shape = ends[0].type or value.type, None
            if one is not None and other is not None and len(one) == len(other):
                value.shape = self._named([a if a == b else None for a, b in zip(one, other, strict=True)])

    def _follow(self, node: ir.Node) -> None:
        """What ONNX cannot tell: the contents of shape tensors, and the shapes that come from them."""
        output, operator_name = node.outputs[0], node.op_type
        if operator_name in ("Reshape", "Expand", "ConstantOfShape") and node.inputs:
            wanted = self.contents(node.inputs[-1])
            if wanted is not None and wanted.ndim == 1 and fixed_shape(output) is None:
                output.shape = self._named(_resulting_shape(node, list(wanted)))
        elif operator_name == "Slice" and output.shape is not None and fixed_shape(output) is None:
            axes, before = integers(node, "axes", 3), sizes_of(node.inputs[0])
            if axes and before:
                cut, after = {axis % len(before) for axis in axes}, sizes_of(output) or ()
                output.shape = self._named([(after if axis in cut else before)[axis] for axis in range(len(before))])
        self._contents.pop(output, None)
        shape = fixed_shape(output)
        if output.dtype in _INTEGERS and shape is not None and math.prod(shape) <= _LONGEST:
            with contextlib.suppress(IndexError, TypeError, ValueError):
                if (contents := self._compute(node)) is not None:
                    self._contents[output] = np.array(contents, object).reshape(shape)

    def _compute(self, node: ir.Node) -> Any:
        name = node.op_type
        if name in ("Shape", "Size"):
            sizes = sizes_of(node.inputs[0])
            if name == "Size":
                return None if (shape := fixed_shape(node.inputs[0])) is None else math.prod(shape)
            return None if sizes is None else sizes[attribute(node, "start", 0) : attribute(node, "end")]
        given: list[Any] = [self.contents(value) for value in operands(node)]
        if not given or any(array is None for array in given):
            return None
        if name in RESHAPES or name == "Identity":
            return given[0]
        if name == "Cast":
            return given[0] if ir.DataType.BOOL not in (first_input(node).dtype, node.outputs[0].dtype) else None
        if name == "Gather":
            return given[0].take(given[1].astype(int), attribute(node, "axis", 0))
        if name == "Concat":
            return np.concatenate(given, attribute(node, "axis"))
        if name == "Slice" and given[0].ndim == 1 and (ranges := slice_ranges(node)):
            return given[0][ranges[0]]
        if name in _ARITHMETIC:
            return np.frompyfunc(lambda a, b: _combine(name, a, b), 2, 1)(*given)
        if name == "Equal":
            return np.frompyfunc(_equal, 2, 1)(*given)
        return np.where(given[0].astype(bool), *given[1:]) if name == "Where" else None


def _combine(name: str, a: Size, b: Size) -> Size:
    if isinstance(a, int) and isinstance(b, int):
        return int(_ARITHMETIC[name](a, b))
    neutral = 1 if name == "Mul" else 0
    if b == neutral or (a == neutral and name != "Sub"):
        return a if b == neutral else b
    if name == "Sub" or any(isinstance(size, int) and size < 0 for size in (a, b)):
        raise ValueError("a named size must never be negative")
    return f"{_INVENTED}{name}{hash(frozenset((a, b)))}"


def _equal(a: Size, b: Size) -> bool:
    if a == b or (isinstance(a, int) and isinstance(b, int)):
        return a == b
    if any(isinstance(size, int) and size < 0 for size in (a, b)):
        return False
    raise ValueError("known only at run time")


def _resulting_shape(node: ir.Node, wanted: list[Size]) -> list[Size | None]:
    before = sizes_of(node.inputs[0])
    if node.op_type == "ConstantOfShape":
        return list(wanted)
    if node.op_type == "Expand":
        if before is None:
            return [None] * len(sizes_of(node.outputs[0]) or wanted)
        pairs = itertools.zip_longest(reversed(before), reversed(wanted), fillvalue=1)
        return [_broadcast(a, b) for a, b in pairs][::-1]
    copies = not attribute(node, "allowzero", 0)
    after = [(before[at] if before else None) if size == 0 and copies else size for at, size in enumerate(wanted)]
    if -1 in after and before is not None and None not in after:
        after[after.index(-1)] = _quotient(before, [size for size in after if size not in (-1, None)])
    return after


def _broadcast(a: Size, b: Size) -> Size | None:
    if a == b or b == 1:
        return a
    return b if a == 1 or isinstance(b, int) else a if isinstance(a, int) else None


def _quotient(whole: Sequence[Size], parts: Sequence[Any]) -> Size | None:
    names = Counter(size for size in whole if isinstance(size, str))
    names.subtract(size for size in parts if isinstance(size, str))
    above, below = (math.prod(size for size in sizes if isinstance(size, int)) for sizes in (whole, parts))
    left = list(names.elements())
    if not below or above % below or min(names.values(), default=0) < 0:
        return None
    return above // below if not left else left[0] if len(left) == 1 and above == below else None


def without_invented(shape: ir.Shape) -> ir.Shape:
    return ir.Shape([None if not isinstance(s, int) and str(s.value).startswith(_INVENTED) else s for s in shape])

"""Builds an ONNX model node by node."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from studio.core.jobs import StudioError
from studio.core.model.graphs import UniqueNames
from studio.core.model.io.tensors import store_weights
from studio.core.model.operators import attribute_kind
from studio.core.model.shapes.node import INFERENCE_ERRORS, SymbolicTensor, dims_of, infer_node
from studio.core.model.specs import Dimension, format_shape

Operand = ir.Value | np.ndarray | np.generic | float | int | Sequence[int] | Sequence[float] | None

_MAX_ALLOCATION = 1 << 26  # elements


class InvalidNode(StudioError):
    """A node cannot take the inputs or attributes that it was given."""


class GraphBuilder:
    """Gives every node and tensor a unique name, and every new tensor its inferred type and shape.

    Set `scope` to the source layer being read, and unnamed things are called "<scope>/<operator>". Names in
    `reserved` are given out only when asked for exactly, so that a helper tensor never takes a source's name.
    """

    def __init__(self, name: str, opset: int, reserved: Iterable[str] = ()) -> None:
        if opset > (newest := onnx.defs.onnx_opset_version()):
            raise StudioError(f"ONNX has no opset {opset}.", f"The newest is {newest}.")
        self.opset, self.scope = opset, ""
        self.graph = ir.Graph([], [], nodes=[], opset_imports={"": opset}, name=name or "model")
        ir_version = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)])
        self.model = ir.Model(self.graph, ir_version=max(ir_version, 4), producer_name="Model Studio")
        self._node_names, self._value_names = UniqueNames(self.model), UniqueNames(self.model)
        self._reserved = {self._value_names.new(wanted) for wanted in dict.fromkeys(reserved)}

    def input(self, name: str, shape: Sequence[Dimension] | None, dtype: Any = np.float32) -> ir.Value:
        value = ir.Value(name=self._value_name(name), type=ir.TensorType(ir.DataType.from_numpy(np.dtype(dtype))))
        value.shape = None if shape is None else ir.Shape(shape)
        self.graph.inputs.append(value)
        return value

    def constant(self, contents: ir.TensorProtocol | Operand, name: str = "", dtype: Any = None) -> ir.Value:
        """An initializer, from a stored tensor, an array, or plain numbers (which become int64 or float32)."""
        if isinstance(contents, ir.Tensor | ir.ExternalTensor | ir.LazyTensor):
            tensor: ir.TensorProtocol = contents
        else:
            array = np.asarray(contents, dtype, order="C")
            plain_floats = dtype is None and array.dtype.kind == "f" and not hasattr(contents, "dtype")
            tensor = ir.tensor(array.astype(np.float32) if plain_floats else array)
        tensor.name = self._value_name(name, "constant")
        value = ir.Value(
            name=tensor.name, shape=ir.Shape(tensor.shape.numpy()), type=ir.TensorType(tensor.dtype), const_value=tensor
        )
        self.graph.register_initializer(value)
        return value

    def op(self, op_type: str, /, *inputs: Operand, name: str = "", out: str = "", **attributes: Any) -> ir.Value:
        """Adds a node called `name` whose one output is called `out`. See `ops`."""
        return self.ops(op_type, [out], *inputs, name=name, **attributes)[0]

    def ops(
        self, op_type: str, outs: int | Sequence[str], /, *inputs: Operand, name: str = "", **attributes: Any
    ) -> list[ir.Value]:
        """Adds a node with several outputs.

        Inputs that are not values become constants. A keyword that this opset takes as an input and not as an
        attribute (`axes`, `split`, `pads`, `min`, `sizes`...) goes there, so one call suits every opset. A keyword
        that is None is left out.
        """
        schema = self._schema(op_type)
        operands, slots = list(inputs), [formal.name for formal in schema.inputs]
        node_attributes = {}
        for key, setting in attributes.items():
            if setting is not None and key in slots and key not in schema.attributes:
                operands += [None] * (slots.index(key) + 1 - len(operands))
                operands[slots.index(key)] = setting
            elif setting is not None:
                node_attributes[key] = self._attribute(schema, key, setting)
        values = [self._as_value(operand, slots[min(at, len(slots) - 1)]) for at, operand in enumerate(operands)]
        wanted = [""] * outs if isinstance(outs, int) else outs
        outputs = [ir.Value(name=self._value_name(out, op_type)) for out in wanted]
        node_name = self._node_names.new(name or self._scoped(op_type))
        self._add(ir.Node("", op_type, values, node_attributes.values(), outputs=outputs, name=node_name))
        return outputs

    def custom_op(
        self, domain: str, op_type: str, count: int, inputs: Sequence[ir.Value], settings: Mapping[str, str]
    ) -> list[ir.Value]:
        """Adds a node that ONNX does not define, so that it can at least be seen."""
        outputs = [ir.Value(name=self._value_name("", op_type)) for _ in range(count)]
        attributes = [ir.AttrString(key, text) for key, text in settings.items()]
        name = self._node_names.new(self._scoped(op_type))
        self.graph.append(ir.Node(domain, op_type, inputs, attributes, outputs=outputs, name=name))
        self.graph.opset_imports.setdefault(domain, 1)
        return outputs

    def has(self, op_type: str) -> bool:
        return onnx.defs.has(op_type, self.opset)

    def softmax(self, x: ir.Value, axis: int, op_type: str = "Softmax") -> ir.Value:
        """Softmax along one axis. Before opset 13 the operator flattens all the later axes into it."""
        rank = len(x.shape or ())
        if self.opset >= 13 or axis in (-1, rank - 1) or all(size == 1 for size in shape_of(x)[axis + 1 :]):
            return self.op(op_type, x, axis=axis)
        swapped = list(range(rank))
        swapped[axis], swapped[-1] = swapped[-1], swapped[axis]
        return self.op("Transpose", self.op(op_type, self.op("Transpose", x, perm=swapped), axis=-1), perm=swapped)

    def floor_mod(self, x: ir.Value, y: ir.Value) -> ir.Value:
        """The remainder with the sign of `y`. For floats ONNX has only that with the sign of `x`."""
        if x.dtype and x.dtype.is_integer():
            return self.op("Mod", x, y)
        rest, zero = self.op("Mod", x, y, fmod=1), np.zeros((), (x.dtype or ir.DataType.FLOAT).numpy())
        signs_differ = self.op("Less", self.op("Mul", rest, self.op("Sign", y)), zero)
        return self.op("Where", signs_differ, self.op("Add", rest, y), rest)

    def rename(self, value: ir.Value, name: str, node_name: str = "") -> ir.Value:
        if value.name != name:
            value.name = self._value_name(name)
        if node_name and (node := value.producer()) and node.name != node_name:
            node.name = self._node_names.new(node_name)
        return value

    def output(self, value: ir.Value, name: str = "") -> ir.Value:
        """Makes `value` an output of the model; through an Identity if it must keep another name or role."""
        if (name and name != value.name) or value.producer() is None or value.is_graph_output():
            value = self.op("Identity", value, out=name)
        self.graph.outputs.append(value)
        return value

    def finish(self) -> ir.Model:
        """The model, without the nodes and constants that no output needs, and with large arrays in the store."""
        for node in reversed(self.graph):
            if not any(value.uses() or value.is_graph_output() for value in node.outputs):
                self.graph.remove(node, safe=True)
        for name in [name for name, value in self.graph.initializers.items() if not value.uses()]:
            del self.graph.initializers[name]
        store_weights(self.model)
        return self.model

    def _scoped(self, word: str) -> str:
        return f"{self.scope}/{word}" if self.scope else word

    def _value_name(self, wanted: str, otherwise: str = "value") -> str:
        if wanted in self._reserved:
            self._reserved.remove(wanted)
            return wanted
        return self._value_names.new(wanted or self._scoped(otherwise))

    def _as_value(self, operand: Operand, role: str) -> ir.Value | None:
        if operand is None or isinstance(operand, ir.Value):
            return operand
        is_empty_list = isinstance(operand, list | tuple) and not operand
        return self.constant(operand, self._scoped(role), np.int64 if is_empty_list else None)

    def _schema(self, op_type: str) -> onnx.defs.OpSchema:
        if not self.has(op_type):
            raise InvalidNode(f"ONNX has no operator {op_type} at opset {self.opset}.", "Choose a later opset.")
        return onnx.defs.get_schema(op_type, self.opset)

    def _attribute(self, schema: onnx.defs.OpSchema, key: str, setting: Any) -> ir.Attr:
        if key not in schema.attributes:
            raise InvalidNode(f"{schema.name} has no {key} at opset {self.opset}.", "Choose a later opset.")
        kind = attribute_kind(schema.attributes[key])
        if kind == ir.AttributeType.TENSOR:
            return ir.AttrTensor(key, ir.tensor(setting))
        convert = {"INT": int, "FLOAT": float}.get(kind.name.removesuffix("S"), lambda item: item)
        return ir.Attr(key, kind, [convert(item) for item in setting] if kind.name.endswith("S") else convert(setting))

    def _add(self, node: ir.Node) -> None:
        self._infer(node)
        self.graph.append(node)

    def _infer(self, node: ir.Node) -> None:
        operands = [value for value in node.inputs if value is not None]
        if any(value.type is None for value in operands):
            return
        inputs = {value.name or "": SymbolicTensor.of(value) for value in operands}
        try:
            outputs = infer_node(ir.serde.serialize_node(node), inputs, {"": self.opset})
        except INFERENCE_ERRORS as error:
            shapes = ", ".join(format_shape(dims_of(value)) for value in operands)
            reason = str(error).rpartition("Error] ")[2].strip().partition("\n")[0].rstrip(".")
            raise InvalidNode(f"{node.op_type} cannot take inputs of {shapes}: {reason}.") from error
        for value in node.outputs:
            if output := outputs.get(value.name or ""):
                value.type = ir.serde.deserialize_type_proto_for_type(output.type)
                value.shape = ir.serde.deserialize_type_proto_for_shape(output.type)


def check_allocation_size(*sizes: int) -> None:
    """Call before allocating a constant whose sizes come from a file: a wrong size would exhaust the memory."""
    if (count := math.prod(map(int, sizes))) > _MAX_ALLOCATION:
        raise InvalidNode(
            f"It would need a table of {count:,} numbers, and the limit is {_MAX_ALLOCATION:,}.",
            "Check the sizes in the file, or give a smaller input size.",
        )


def shape_of(value: ir.Value) -> tuple[Dimension, ...]:
    """Return a number for each static dimension, and a name or None for each dynamic one."""
    if (dims := dims_of(value)) is None:
        raise InvalidNode(f"The shape of {value.name} is not known.", "Give the shapes of the model's inputs.")
    return dims

"""The shapes of a model's tensors at one input size, worked out node by node without changing the model."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import onnx
import onnx_ir as ir

from studio.core.model import constant_of
from studio.core.model.shapes.node import MAX_ELEMENTS, SymbolicTensor
from studio.core.model.shapes.symbolic import infer_symbolic
from studio.core.model.subgraphs import bodies
from studio.core.passes.constant_folding import RANDOM, evaluate_node

Shape = tuple[int, ...]


def tensor_of(dtype: int, shape: Sequence[int] | None, data: np.ndarray | None = None) -> SymbolicTensor:
    small = data if data is not None and data.size <= MAX_ELEMENTS else None
    return SymbolicTensor(onnx.helper.make_tensor_type_proto(dtype, shape), small)


def static_shape(tensor: SymbolicTensor | None) -> Shape | None:
    shape = tensor.shape if tensor else None
    sizes = tuple(size for size in shape or () if isinstance(size, int))
    return sizes if shape is not None and len(sizes) == len(shape) else None


def known_data(tensor: SymbolicTensor | None) -> np.ndarray | None:
    return None if tensor is None or tensor.data is None or tensor.data.dtype == object else tensor.data


class Shapes:
    def __init__(self, model: ir.Model, inputs: Mapping[ir.Value, Shape]) -> None:
        self._opsets = model.opset_imports
        self._tensors = {value: tensor_of(value.dtype or 0, shape) for value, shape in inputs.items()}

    def tensor(self, value: ir.Value | None) -> SymbolicTensor | None:
        if value is not None and value not in self._tensors and (held := ir.convenience.get_const_tensor(value)):
            self._tensors[value] = tensor_of(held.dtype, held.shape.numpy(), SymbolicTensor.of(value).data)
        return None if value is None else self._tensors.get(value)

    def shape(self, value: ir.Value | None) -> Shape | None:
        return static_shape(self.tensor(value))

    def data(self, value: ir.Value | None) -> np.ndarray | None:
        return known_data(self.tensor(value))

    def assume(self, value: ir.Value, dtype: int, shape: Shape) -> None:
        self._tensors[value] = tensor_of(dtype, shape)

    def infer(self, node: ir.Node, changes: Mapping[int | str, np.ndarray] = {}) -> None:
        """`changes` replaces inputs by number and attributes by name. Raises one of `INFERENCE_ERRORS`."""
        if node.op_type == "Constant" or any(bodies(node)):
            return
        proto, inputs = ir.serde.serialize_node(node), {}
        for attribute in proto.attribute:
            if attribute.name in changes:
                attribute.ints[:] = changes[attribute.name].tolist()
        for index, value in enumerate(node.inputs):
            if value is None:
                continue
            array = changes.get(index)
            tensor = self.tensor(value) if array is None else tensor_of(ir.tensor(array).dtype, array.shape, array)
            if tensor is None:
                return
            proto.input[index] = f"input {index}"  # one constant may be replaced in only one of its places
            inputs[proto.input[index]] = tensor
        outputs = infer_symbolic(proto, inputs, self._opsets)
        self._tensors.update({value: outputs[value.name] for value in node.outputs if value.name in outputs})
        result = self._tensors.get(node.outputs[0])
        if result and result.data is None and len(node.outputs) == 1 and node.op_type not in RANDOM:
            # Exporters also compute sizes with floats, Floor and Mod, which symbolic inference leaves alone.
            feeds = {name: data for name, tensor in inputs.items() if (data := known_data(tensor)) is not None}
            shape = static_shape(result)
            is_small = len(feeds) == len(inputs) and shape is not None and math.prod(shape) <= MAX_ELEMENTS
            if is_small and (arrays := evaluate_node(proto, feeds, self._opsets.get("", 0))):
                result.data = np.asarray(arrays[0])

    def computed(self, value: ir.Value) -> np.ndarray | None:
        """The contents of a value that is made from constants and shapes alone."""
        arrays: dict[ir.Value, np.ndarray] = {}
        pending = [value]
        while pending:
            wanted, node = pending[-1], pending[-1].producer()
            known = arrays.get(wanted, self.data(wanted))
            if (known := constant_of(wanted) if known is None else known) is not None:
                arrays[pending.pop()] = known
            elif node is None or node.op_type in RANDOM:
                return None
            elif missing := [operand for operand in node.inputs if operand and operand not in arrays]:
                pending += missing
            else:
                feeds = {operand.name or "": arrays[operand] for operand in node.inputs if operand}
                results = evaluate_node(ir.serde.serialize_node(node), feeds, self._opsets.get("", 0))
                if results is None or len(results) != len(node.outputs):
                    return None
                arrays.update(zip(node.outputs, map(np.asarray, results), strict=True))
        return arrays[value]

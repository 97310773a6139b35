"""32-bit integers in place of 64-bit ones."""

from collections import defaultdict

import numpy as np
import onnx_ir as ir
from pydantic import Field

from studio.core.model import store_array
from studio.core.passes.matching import array_of, is_constant, is_op, is_plain_onnx_op, operands, typed_slots
from studio.core.passes.rewriter import Rewriter, rewriting
from studio.core.steps.base import Change
from studio.core.steps.optimize.base import MatchedNames, Rewrite

INT32, INT64 = ir.DataType.INT32, ir.DataType.INT64
_KEPT_IN_INT64 = ("BitCast", "CenterCropPad")


class Int64ToInt32(Rewrite):
    """Uses 32-bit integers in place of 64-bit ones wherever ONNX allows it and the constants fit. Shapes stay
    64-bit, as ONNX demands."""

    id = "int64-to-int32"
    title = "Int64 to int32"
    done, thing = "Changed {} to int32", "tensor"

    interface: bool = Field(
        True, title="Inputs and outputs too", description="The model then takes, and gives, 32-bit integers."
    )

    def find(self, rewriter: Rewriter) -> list[MatchedNames]:
        return [[(value if value.producer() else next(iter(value.consumers())).outputs[0]).name or ""]
                for value in self._narrowable(rewriter)]  # fmt: skip

    def apply(self, model: ir.Model) -> Change:
        with rewriting(model) as rewriter:
            values = self._narrowable(rewriter)
            for value in values:
                node, limits = value.producer(), np.iinfo(np.int32)
                if is_constant(value):
                    tensor = store_array(array_of(value).clip(limits.min, limits.max).astype(np.int32))
                    value.const_value = tensor
                    if node:
                        node.attributes.clear()
                        node.attributes.add(ir.AttrTensor("value", tensor))
                elif node and node.op_type == "Cast":
                    node.attributes.add(ir.AttrInt64("to", INT32))
                value.type = ir.TensorType(INT32)
            rewriter.touched += values
            return self.change(rewriter, len(values))

    def _narrowable(self, rewriter: Rewriter) -> list[ir.Value]:
        """Values that an operator needs to be of one type change together or not at all."""
        same_dtype: dict[ir.Value, list[ir.Value]] = defaultdict(list)
        graphs = [graph for graph in rewriter.model.graphs() if graph is not rewriter.model.graph or not self.interface]
        keep_int64 = {value for graph in graphs for value in (*graph.inputs, *graph.outputs)}
        for node in rewriter.nodes():
            if not is_plain_onnx_op(node, rewriter.opset) or node.op_type in _KEPT_IN_INT64:
                keep_int64.update(operands(node), node.outputs)
                continue
            if node.op_type == "Pad":  # the runtime wants int64 axes
                keep_int64.update(filter(None, node.inputs[3:]))
            slots = [slot for slot in typed_slots(node, rewriter.opset) if slot[0].dtype == INT64]
            for value, parameter, types in slots:
                same_dtype[value] += [other for other, its_parameter, _ in slots if its_parameter == parameter]
                is_source = value in node.outputs and not any(other in node.inputs for other in same_dtype[value])
                if "tensor(int32)" not in types or (is_source and not is_op(node, "Cast", "Constant")):
                    keep_int64.add(value)
                elif is_constant(value) and value in node.inputs and not is_op(node, "Slice"):
                    keep_int64.update([value] if np.abs(array_of(value).astype(float)).max(initial=0) >= 2**31 else [])
        waiting = list(keep_int64)
        while waiting:
            tied = [value for value in same_dtype.get(waiting.pop(), ()) if value not in keep_int64]
            keep_int64.update(tied)
            waiting += tied
        return [value for value in same_dtype if value not in keep_int64 and (value.uses() or value.is_graph_output())]

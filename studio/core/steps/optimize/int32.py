"""32-bit integers in place of 64-bit ones."""

from collections import defaultdict

import numpy as np
import onnx_ir as ir
from pydantic import Field

from studio.core.model import store_array
from studio.core.passes.matching import array_of, is_constant, is_op, is_standard, operands, typed_slots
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

    def find(self, editor: Rewriter) -> list[MatchedNames]:
        return [[(value if value.producer() else next(iter(value.consumers())).outputs[0]).name or ""]
                for value in self._narrowable(editor)]  # fmt: skip

    def apply(self, model: ir.Model) -> Change:
        with rewriting(model) as editor:
            values = self._narrowable(editor)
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
            editor.touched += values
            return self.change(editor, len(values))

    def _narrowable(self, editor: Rewriter) -> list[ir.Value]:
        """Values that an operator needs to be of one type change together or not at all."""
        ties: dict[ir.Value, list[ir.Value]] = defaultdict(list)
        stuck = {value for graph in editor.model.graphs() if graph is not editor.model.graph or not self.interface
                 for value in (*graph.inputs, *graph.outputs)}  # fmt: skip
        for node in editor.nodes():
            if not is_standard(node, editor.opset) or node.op_type in _KEPT_IN_INT64:
                stuck.update(operands(node), node.outputs)
                continue
            stuck.update(filter(None, node.inputs[3:] if node.op_type == "Pad" else ()))  # the runtime wants int64 axes
            slots = [slot for slot in typed_slots(node, editor.opset) if slot[0].dtype == INT64]
            for value, parameter, types in slots:
                ties[value] += [other for other, its_parameter, _ in slots if its_parameter == parameter]
                is_made_here = value in node.outputs and not any(other in node.inputs for other in ties[value])
                if "tensor(int32)" not in types or (is_made_here and not is_op(node, "Cast", "Constant")):
                    stuck.add(value)
                elif is_constant(value) and value in node.inputs and not is_op(node, "Slice"):
                    stuck.update([value] if np.abs(array_of(value).astype(float)).max(initial=0) >= 2**31 else [])
        waiting = list(stuck)
        while waiting:
            tied = [value for value in ties.get(waiting.pop(), ()) if value not in stuck]
            stuck.update(tied)
            waiting += tied
        return [value for value in ties if value not in stuck and (value.uses() or value.is_graph_output())]

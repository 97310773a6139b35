"""32-bit integers in place of 64-bit ones."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np
import onnx_ir as ir
from pydantic import Field

from studio.core.model import store_array
from studio.core.model.formatting import plural
from studio.core.passes.matching import array_of, is_constant, is_op, is_plain_onnx_op, operands, typed_slots
from studio.core.passes.rewriter import Rewriter, rewriting
from studio.core.steps.base import Change
from studio.core.steps.optimize.base import MatchedNames
from studio.core.steps.optimize.narrowing import Narrowing

INT32, INT64 = ir.DataType.INT32, ir.DataType.INT64
_INT32_LIMIT = 2**31
_KEPT_IN_INT64 = ("BitCast", "CenterCropPad")


class Int64ToInt32(Narrowing):
    """Uses 32-bit integers in place of 64-bit ones wherever ONNX allows it and the values are sure to fit. Shapes stay
    64-bit, as ONNX demands."""

    id = "int64-to-int32"
    title = "Int64 to int32"
    done, thing = "Changed {} to int32", "tensor"

    interface: bool = Field(
        True, title="Inputs and outputs too", description="The model then takes, and gives, 32-bit integers."
    )

    def find(self, rewriter: Rewriter) -> list[MatchedNames]:
        return [[(value if value.producer() else next(iter(value.consumers())).outputs[0]).name or ""]
                for value in self._narrowable(rewriter, lambda value: True)]  # fmt: skip

    def apply(self, model: ir.Model) -> Change:
        peaks, ranges = self.measure(model) if self.samples else None, self.input_ranges(model)
        with rewriting(model) as rewriter:
            bounds = self.integer_bounds(list(rewriter.nodes()), ranges, peaks)
            values = self._narrowable(rewriter, lambda value: is_constant(value) or bounds.of(value) < _INT32_LIMIT)
            left = set(self._narrowable(rewriter, lambda value: True)).difference(values)
            causes = [v.name or "" for v in model.graph.inputs if v in left and bounds.of(v) >= _INT32_LIMIT]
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
            change = self.change(rewriter, len(values))
        return self.explained(change, f"int64 is kept in {plural(len(left), 'tensor')}", causes) if left else change

    def _narrowable(self, rewriter: Rewriter, fits: Callable[[ir.Value], bool]) -> list[ir.Value]:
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
                if (
                    "tensor(int32)" not in types
                    or not fits(value)
                    or (is_source and not is_op(node, "Cast", "Constant"))
                ):
                    keep_int64.add(value)
                elif is_constant(value) and value in node.inputs[: 1 if is_op(node, "Slice") else None]:
                    keep_int64.update(
                        [value] if np.abs(array_of(value).astype(float)).max(initial=0) >= _INT32_LIMIT else []
                    )
        waiting = list(keep_int64)
        while waiting:
            tied = [value for value in same_dtype.get(waiting.pop(), ()) if value not in keep_int64]
            keep_int64.update(tied)
            waiting += tied
        return [value for value in same_dtype if value not in keep_int64 and (value.uses() or value.is_graph_output())]

"""Float16 in place of float32, wherever the numbers fit."""

from typing import ClassVar

import numpy as np
import onnx_ir as ir

from studio.core.compare.verdict import Effect
from studio.core.jobs import StudioError, call_in_worker, check_cancelled, log, report
from studio.core.jobs.workers import propagating_kills
from studio.core.model import store_array
from studio.core.passes.matching import array_of, is_constant, is_op, is_standard, operands, producer_of, typed_slots
from studio.core.passes.rewriter import Rewriter, rewriting
from studio.core.runtime.ort.engine import ONNX_RUNTIME
from studio.core.steps.base import Change
from studio.core.steps.optimize.base import MatchedNames, Rewrite, names_in
from studio.core.steps.optimize.convert_region import Reformer

HALF, SINGLE = ir.DataType.FLOAT16, ir.DataType.FLOAT

# Sums, squares and positions outgrow float16; the rest fix their types by attribute, or belong to quantization.
_KEPT_IN_FLOAT32 = frozenset({
    "Pow", "Sqrt", "Exp", "Log", "Reciprocal", "CumSum", "Range", "ReduceSum", "ReduceProd", "ReduceSumSquare",
    "ReduceL1", "ReduceL2", "Cast", "CastLike", "Constant", "ConstantOfShape", "QuantizeLinear", "DequantizeLinear",
    "Shape", "Size", "STFT", "DFT", "BitCast",
})  # fmt: skip
_LARGEST_HALF, _SMALLEST_HALF = float(np.finfo(np.float16).max), float(np.finfo(np.float16).tiny)
_MEANS_INFINITY = 1e8  # masks add such numbers to rule a score out
_HEADROOM = 2  # for real data, which may give larger values than made-up data does
_REACHING = "studio.core.steps.optimize.activation_ranges:reaching"
_MASK_IN_HALF = 1e4  # leaves room to add a score without overflowing


class Float16(Rewrite):
    """Stores and computes in 16-bit floats, which halves the file. Inputs, outputs and the operators that would
    overflow stay 32-bit."""

    id = "float16"
    title = "Float16"
    effect: ClassVar[Effect] = "loses precision"
    done, thing = "Changed {} to float16", "node"

    def find(self, editor: Rewriter) -> list[MatchedNames]:
        return [names_in([node]) for node in self._nodes(editor)]

    def apply(self, model: ir.Model) -> Change:
        large = _too_large_for_half(model)
        with rewriting(model) as editor:
            nodes = [
                node
                for node in self._nodes(editor)
                if large.isdisjoint(v.name for v in (*operands(node), *node.outputs))
            ]

            def into(value: ir.Value) -> ir.Value:
                if not is_constant(value):
                    return editor.op("Cast", value, to=HALF)
                array = array_of(value)
                if not _largest(array) <= _LARGEST_HALF:
                    array = np.where(np.abs(array) > _LARGEST_HALF, np.sign(array) * _MASK_IN_HALF, array)
                return editor.constant(store_array(array.astype(np.float16)), f"{value.name}_fp16")

            reformer = Reformer(editor, into, lambda new, old: editor.op("Cast", new, to=SINGLE))
            for number, node in enumerate(nodes):
                report("Changing to float16", number / len(nodes))
                narrowed = self._narrowed(node, editor)
                inputs, outputs = (
                    [at for at, v in enumerate(side) if v in narrowed] for side in (node.inputs, node.outputs)
                )
                reformer.convert(node, inputs, outputs)
            reformer.finish()
            return self.change(editor, len(nodes))

    def _nodes(self, editor: Rewriter) -> list[ir.Node]:
        nodes = [node for node in editor.nodes() if node.graph is editor.model.graph and self._narrowed(node, editor)]
        return [node for node in nodes if all(_fits_half(value) for value in operands(node))]

    def _narrowed(self, node: ir.Node, editor: Rewriter) -> set[ir.Value]:
        if not is_standard(node, editor.opset) or node.op_type in _KEPT_IN_FLOAT32 or not operands(node):
            return set()
        # The mean of squares, and a division by its root, belong with the squares.
        if is_op(node, "ReduceMean", "Div") and producer_of(operands(node)[node.op_type == "Div"], "Pow", "Sqrt"):
            return set()
        slots = list(typed_slots(node, editor.opset))
        if any(value.dtype is None for value, _, _ in slots if value.name):
            return set()
        fed = {parameter for value, parameter, _ in slots if value in node.inputs}
        scales = node.inputs[1:] if is_op(node, "Resize", "Upsample") else ()
        return {
            value
            for value, parameter, types in slots
            if value.dtype == SINGLE and "tensor(float16)" in types and parameter in fed and value not in scales
        }


def _too_large_for_half(model: ir.Model) -> set[str | None]:
    report("Looking for values that float16 cannot hold")
    try:
        with propagating_kills():
            return set(call_in_worker(ONNX_RUNTIME, _REACHING, model, _LARGEST_HALF / _HEADROOM, _MEANS_INFINITY))
    except StudioError as error:  # the check says that the model does not run
        log(f"The sizes of the values could not be measured: {error}")
        return set()


def _fits_half(value: ir.Value) -> bool:
    """Not a constant that has large numbers other than masks, or is all too small, as an epsilon is."""
    if not is_constant(value) or value.dtype != SINGLE:
        return True
    check_cancelled()
    array = array_of(value)
    if (largest := _largest(array)) <= _LARGEST_HALF:
        return not 0 < largest < _SMALLEST_HALF
    sizes = np.abs(array)
    return not ((sizes > _LARGEST_HALF) & (sizes < _MEANS_INFINITY)).any()


def _largest(array: np.ndarray) -> float:
    """In size, without making a copy. NaN if there is one."""
    return float(np.maximum(array.max(initial=0), -array.min(initial=0)))

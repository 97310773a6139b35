"""Float16 in place of float32, wherever the numbers fit."""

from typing import ClassVar

import numpy as np
import onnx_ir as ir

from studio.core.compare.verdict import Effect
from studio.core.jobs import StudioError, call_in_worker, check_cancelled, log, report
from studio.core.jobs.workers import propagating_kills
from studio.core.model import store_array
from studio.core.passes.matching import (
    array_of,
    is_constant,
    is_op,
    is_plain_onnx_op,
    operands,
    producer_of,
    typed_slots,
)
from studio.core.passes.rewriter import Rewriter, rewriting
from studio.core.runtime.ort.engine import ONNX_RUNTIME
from studio.core.steps.base import Change
from studio.core.steps.optimize.base import MatchedNames, Rewrite, output_names
from studio.core.steps.optimize.convert_region import RegionConverter

FLOAT16, FLOAT32 = ir.DataType.FLOAT16, ir.DataType.FLOAT

# Sums, squares and positions outgrow float16; the rest fix their types by attribute, or belong to quantization.
_KEPT_IN_FLOAT32 = frozenset({
    "Pow", "Sqrt", "Exp", "Log", "Reciprocal", "CumSum", "Range", "ReduceSum", "ReduceProd", "ReduceSumSquare",
    "ReduceL1", "ReduceL2", "Cast", "CastLike", "Constant", "ConstantOfShape", "QuantizeLinear", "DequantizeLinear",
    "Shape", "Size", "STFT", "DFT", "BitCast",
})  # fmt: skip
_FLOAT16_MAX, _FLOAT16_TINY = float(np.finfo(np.float16).max), float(np.finfo(np.float16).tiny)
_MASK_THRESHOLD = 1e8  # masks add such numbers to rule a score out
_HEADROOM = 2  # for real data, which may give larger values than synthetic data does
_IN_RANGE = "studio.core.steps.optimize.activation_ranges:tensors_in_range"
_FLOAT16_MASK = 1e4  # leaves room to add a score without overflowing


class Float16(Rewrite):
    """Stores and computes in 16-bit floats, which halves the file. Inputs, outputs and the operators that would
    overflow stay 32-bit."""

    id = "float16"
    title = "Float16"
    effect: ClassVar[Effect] = "loses precision"
    done, thing = "Changed {} to float16", "node"

    def find(self, rewriter: Rewriter) -> list[MatchedNames]:
        return [output_names([node]) for node in _convertible_nodes(rewriter)]

    def apply(self, model: ir.Model) -> Change:
        large = _overflowing_tensors(model)
        with rewriting(model) as rewriter:
            nodes = _convertible_nodes(rewriter)
            nodes = [node for node in nodes if large.isdisjoint(v.name for v in (*operands(node), *node.outputs))]

            def into(value: ir.Value) -> ir.Value:
                if not is_constant(value):
                    return rewriter.op("Cast", value, to=FLOAT16)
                array = array_of(value)
                if not _max_abs(array) <= _FLOAT16_MAX:
                    array = np.where(np.abs(array) > _FLOAT16_MAX, np.sign(array) * _FLOAT16_MASK, array)
                return rewriter.constant(store_array(array.astype(np.float16)), f"{value.name}_fp16")

            converter = RegionConverter(rewriter, into, lambda new, old: rewriter.op("Cast", new, to=FLOAT32))
            for number, node in enumerate(nodes):
                report("Changing to float16", number / len(nodes))
                convertible = _convertible_values(node, rewriter)
                inputs, outputs = (
                    [at for at, v in enumerate(side) if v in convertible] for side in (node.inputs, node.outputs)
                )
                converter.convert(node, inputs, outputs)
            converter.finish()
            return self.change(rewriter, len(nodes))


def _convertible_nodes(rewriter: Rewriter) -> list[ir.Node]:
    nodes = [node for node in rewriter.nodes() if node.graph is rewriter.model.graph]
    return [node for node in nodes if _convertible_values(node, rewriter) and all(map(_fits_float16, operands(node)))]


def _convertible_values(node: ir.Node, rewriter: Rewriter) -> set[ir.Value]:
    if not is_plain_onnx_op(node, rewriter.opset) or node.op_type in _KEPT_IN_FLOAT32 or not operands(node):
        return set()
    # The mean of squares, and a division by its root, belong with the squares.
    if is_op(node, "ReduceMean", "Div") and producer_of(operands(node)[node.op_type == "Div"], "Pow", "Sqrt"):
        return set()
    slots = list(typed_slots(node, rewriter.opset))
    if any(value.dtype is None for value, _, _ in slots if value.name):
        return set()
    input_parameters = {parameter for value, parameter, _ in slots if value in node.inputs}
    scales = node.inputs[1:] if is_op(node, "Resize", "Upsample") else ()
    return {
        value
        for value, parameter, types in slots
        if value.dtype == FLOAT32
        and "tensor(float16)" in types
        and parameter in input_parameters
        and value not in scales
    }


def _overflowing_tensors(model: ir.Model) -> set[str | None]:
    report("Looking for values that float16 cannot hold")
    try:
        with propagating_kills():
            return set(call_in_worker(ONNX_RUNTIME, _IN_RANGE, model, _FLOAT16_MAX / _HEADROOM, _MASK_THRESHOLD))
    except StudioError as error:  # the check says that the model does not run
        log(f"The sizes of the values could not be measured: {error}")
        return set()


def _fits_float16(value: ir.Value) -> bool:
    """False for a constant that would overflow (masks aside) or underflow, as an epsilon does."""
    if not is_constant(value) or value.dtype != FLOAT32:
        return True
    check_cancelled()
    array = array_of(value)
    if (max_abs := _max_abs(array)) <= _FLOAT16_MAX:
        return not 0 < max_abs < _FLOAT16_TINY
    magnitudes = np.abs(array)
    return not ((magnitudes > _FLOAT16_MAX) & (magnitudes < _MASK_THRESHOLD)).any()


def _max_abs(array: np.ndarray) -> float:
    """Return the largest magnitude without copying the array, or NaN if it holds one."""
    return float(np.maximum(array.max(initial=0), -array.min(initial=0)))

"""Float16 in place of float32, wherever the numbers fit."""

from functools import partial
from typing import ClassVar

import numpy as np
import onnx_ir as ir

from studio.core.compare.verdict import Effect
from studio.core.jobs import check_cancelled, report
from studio.core.model import real_inputs, store_array
from studio.core.model.formatting import plural
from studio.core.passes.matching import (
    array_of,
    is_constant,
    is_op,
    is_plain_onnx_op,
    operands,
    producer_of,
    typed_slots,
)
from studio.core.passes.rewriter import Rewriter, drop_if_unused, rewriting
from studio.core.steps.base import Change
from studio.core.steps.optimize.base import MatchedNames, output_names
from studio.core.steps.optimize.convert_region import RegionConverter
from studio.core.steps.optimize.float16_ranges import FLOAT16_MAX, FLOAT16_TINY, unbounded_values, values_out_of_range
from studio.core.steps.optimize.narrowing import MASK_THRESHOLD, Narrowing

FLOAT16, FLOAT32 = ir.DataType.FLOAT16, ir.DataType.FLOAT

# Sums, squares and positions outgrow float16; the rest fix their types by attribute, or belong to quantization.
_KEPT_IN_FLOAT32 = frozenset({
    "Pow", "Sqrt", "Exp", "Log", "Reciprocal", "CumSum", "Range", "ReduceSum", "ReduceProd", "ReduceSumSquare",
    "ReduceL1", "ReduceL2", "Cast", "CastLike", "Constant", "ConstantOfShape", "QuantizeLinear", "DequantizeLinear",
    "Shape", "Size", "STFT", "DFT", "BitCast",
})  # fmt: skip
_WEIGHTED = ("Conv", "ConvTranspose", "Gather", "Gemm", "GRU", "LSTM", "MatMul", "RNN")
_MIN_WEIGHTS = 1024
_FLOAT16_MASK = 1e4  # leaves room to add a score without overflowing


class Float16(Narrowing):
    """Stores and computes in 16-bit floats, which halves the file. Inputs, outputs and the operators that could
    overflow stay 32-bit."""

    id = "float16"
    title = "Float16"
    effect: ClassVar[Effect] = "loses precision"
    done, thing = "Changed {} to float16", "node"

    def find(self, rewriter: Rewriter) -> list[MatchedNames]:
        return [output_names([node]) for node in _convertible_nodes(rewriter)]

    def apply(self, model: ir.Model) -> Change:
        report("Looking for values that float16 cannot hold")
        peaks, ranges = self.measure(model), self.input_ranges(model)
        with rewriting(model) as rewriter:
            convertible_nodes, fed = _convertible_nodes(rewriter), real_inputs(model)
            bounds = self.integer_bounds(list(model.graph), ranges, peaks)
            unknown = [value for value in fed if value.name in ranges.unknown and not self.samples]
            wide = unbounded_values(model.graph, unknown, bounds)
            causes = [value.name or "" for value in unknown if value in wide or bounds.of(value) > FLOAT16_MAX]
            wide |= values_out_of_range(fed, model.graph, peaks or {})
            fits = {
                node: bool(peaks) and wide.isdisjoint((*operands(node), *node.outputs)) for node in convertible_nodes
            }
            nodes, left = ([node for node in fits if fits[node] is wanted] for wanted in (True, False))
            weights = _store_weights_as_float16(rewriter, left)
            into = partial(_as_float16, rewriter)
            converter = RegionConverter(rewriter, into, lambda new, old: rewriter.op("Cast", new, to=FLOAT32))
            for number, node in enumerate(nodes):
                report("Changing to float16", number / len(nodes))
                convertible = _convertible_values(node, rewriter)
                inputs, outputs = (
                    [at for at, v in enumerate(side) if v in convertible] for side in (node.inputs, node.outputs)
                )
                converter.convert(node, inputs, outputs)
            converter.finish()
            change = self.change(rewriter, len(nodes))
        if weights and not nodes:
            change = Change(f"Stored {plural(weights, 'weight')} as float16")
        return self.explained(change, f"float32 is kept in {plural(len(left), 'node')}", causes) if left else change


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


def _store_weights_as_float16(rewriter: Rewriter, nodes: list[ir.Node]) -> int:
    """Halve the weights of layers that go on computing in float32. Return how many were."""
    widened: dict[ir.Value, ir.Value] = {}
    for node in (node for node in nodes if is_op(node, *_WEIGHTED)):
        rewriter.insert_at(node)
        for index, value in enumerate(node.inputs):
            if value is None or value.dtype != FLOAT32 or not is_constant(value):
                continue
            if value not in widened:
                if (array := array_of(value)).size < _MIN_WEIGHTS or not _max_abs(array) <= FLOAT16_MAX:
                    continue
                widened[value] = rewriter.op("Cast", _as_float16(rewriter, value), to=FLOAT32)
            node.replace_input_with(index, widened[value])
            drop_if_unused(value)
    return len(widened)


def _as_float16(rewriter: Rewriter, value: ir.Value) -> ir.Value:
    if not is_constant(value):
        return rewriter.op("Cast", value, to=FLOAT16)
    array = array_of(value)
    if not _max_abs(array) <= FLOAT16_MAX:
        array = np.where(np.abs(array) > FLOAT16_MAX, np.sign(array) * _FLOAT16_MASK, array)
    return rewriter.constant(store_array(array.astype(np.float16)), f"{value.name}_fp16")


def _fits_float16(value: ir.Value) -> bool:
    """False for a constant that would overflow (masks aside) or underflow, as an epsilon does."""
    if not is_constant(value) or value.dtype != FLOAT32:
        return True
    check_cancelled()
    array = array_of(value)
    if (max_abs := _max_abs(array)) <= FLOAT16_MAX:
        return not 0 < max_abs < FLOAT16_TINY
    magnitudes = np.abs(array)
    return not ((magnitudes > FLOAT16_MAX) & (magnitudes < MASK_THRESHOLD)).any()


def _max_abs(array: np.ndarray) -> float:
    """Return the largest magnitude without copying the array, or NaN if it holds one."""
    return float(np.maximum(array.max(initial=0), -array.min(initial=0)))

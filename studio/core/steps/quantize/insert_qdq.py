"""Inserts the QuantizeLinear and DequantizeLinear (QDQ) nodes of a precision plan."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from studio.core.model import store_array
from studio.core.passes.matching import array_of, is_op, operands
from studio.core.passes.opset import raise_opset
from studio.core.passes.rewriter import Rewriter, drop_if_unused, rewriting
from studio.core.passes.unsigned_weights import UNSIGNED_OFFSET, as_unsigned
from studio.core.steps.quantize.calibration import Calibration
from studio.core.steps.quantize.layers import Layer
from studio.core.steps.quantize.placement import Placement, Placer, Plan, Use
from studio.core.steps.quantize.qparams import QParams, QuantizedWeights
from studio.core.steps.quantize.ranges import ActivationRange, covering
from studio.core.steps.quantize.runtimes import INT8, Bits, Precision, Runtime
from studio.core.steps.quantize.weights import MAX_BIAS, WeightQuantizer

WIDE_AND_NARROW_OPSET = 21  # the first with 16-bit and 4-bit integers
_MAX_SHIFTED_INPUTS = 128  # beside more products, the one that rescales their sum hardly counts
_TIE_EXCESS = 2.0**-21  # more than float32 loses in combining the scales


class QDQWriter:
    """Writes plans into copies of one calibrated model."""

    def __init__(self, runtime: Runtime, calibration: Calibration, layers: list[Layer], exact: Collection[str]) -> None:
        self.runtime, self.exact, self._ranges = runtime, exact, dict(calibration.ranges)
        self.weights = WeightQuantizer(runtime, calibration, layers)
        self._stored: dict[tuple[int, bool], ir.TensorProtocol] = {}

    def qparams(self, name: str, bits: Bits) -> QParams:
        return QParams.from_range(self._ranges[name], bits, self.runtime)

    def scale_ranges(self, factors: Mapping[str, float]) -> None:
        """Change the ranges that those tensors have at 8 bits."""
        for name, factor in factors.items():
            low, high = self._ranges[name].clipped
            self._ranges[name] = replace(self._ranges[name], clipped=(low * factor, high * factor))

    def write(self, model: ir.Model, plan: Plan, bias_shifts: Mapping[str, np.ndarray] | None = None) -> None:
        """`bias_shifts` has, by layer, what to subtract from its bias."""
        if any({4, 12, 16} & {precision.activations, precision.weights} for precision in plan.values()):
            raise_opset(model, WIDE_AND_NARROW_OPSET)
        with rewriting(model) as rewriter:
            rewriter.infer_all()
            placer = Placer(model, self.runtime, self.exact)
            placement = placer.place(plan)
            qparams = self._activation_qparams(placement)
            layers = [(layer, plan[layer.name]) for layer in placer.layers if layer.name in plan]
            shared: dict[object, ir.Value] = {}
            for layer, precision in layers:
                if not is_op(layer.node, "Gather"):
                    source = qparams[layer.input] if precision.activations and layer.input else None
                    unit = self._scale_unit(layer, precision, source, qparams.get(layer.result))
                    bias_shift = (bias_shifts or {}).get(layer.name)
                    self._write_layer(rewriter, layer, precision, source, unit, shared, bias_shift)
            for use in placement.constants:
                self._write_constant(rewriter, use, max(placement.bits.get(each, 8) for each in operands(use[0])))
            positions = {node: position for position, node in enumerate(model.graph)}
            for value, uses in placement.uses.items():
                _insert_pair(rewriter, value, qparams[value], uses, positions)
            # Embeddings come last: writing one replaces its output, which the placement knows.
            for layer, precision in layers:
                if is_op(layer.node, "Gather") and precision.weights:
                    self._write_embedding(rewriter, layer, precision.weights, shared)

    def _activation_qparams(self, placement: Placement) -> dict[ir.Value, QParams]:
        """Tensors that must share their qparams get the range that covers all of their sources."""
        fixed = {op_type: (low, high) for op_type, low, high in self.runtime.fixed_ranges}
        ranges, sharing = {}, {value: [value] for value in placement.bits}
        for value in placement.bits:
            node = value.producer()
            span = fixed.get(node.op_type) if node and value in placement.results else None
            ranges[value] = ActivationRange(span, span) if span else self._ranges[value.name or ""]
        for value, sources in placement.same_scale.items():
            joined = list(dict.fromkeys(each for member in (value, *sources) for each in sharing.get(member, ())))
            sharing.update(dict.fromkeys(joined, joined))
        found = {}
        for value, bits in placement.bits.items():
            sources = [each for each in sharing[value] if not placement.same_scale.get(each)]
            if bits == 16 and all(is_op(each.producer(), *fixed) and each in placement.results for each in sources):
                found[value] = QParams(2.0**-15, 0, "int16")
            else:
                found[value] = QParams.from_range(covering([ranges[each] for each in sources]), bits, self.runtime)
        return found

    def _scale_unit(self, layer: Layer, precision: Precision, source: QParams | None, result: QParams | None) -> float:
        """The scale of weights at which one step of their sum is one of the result, if a shift is worth half a bit.

        A shift rounds ties up. So does the model, given a little excess, where its results cannot be negative.
        """
        if not (self.runtime.requantizes_by_shift and precision == INT8 and source and result):
            return 0.0
        is_plain = source.dtype == result.dtype == "uint8" and result.zero_point == 0 and not layer.is_transposed
        is_short = layer.inputs_per_result <= _MAX_SHIFTED_INPUTS and len(layer.weight.uses()) == 1
        return result.scale / source.scale * (1 + _TIE_EXCESS) if is_plain and is_short else 0.0

    def _write_layer(
        self,
        rewriter: Rewriter,
        layer: Layer,
        precision: Precision,
        source: QParams | None,
        unit: float,
        shared: dict[object, ir.Value],
        bias_shift: np.ndarray | None,
    ) -> None:
        node, bias = layer.node, layer.bias
        if (bits := layer.weight_bits(precision, self.runtime)) is None:
            return
        rewriter.insert_at(node)
        is_unsigned = bits == 8 and layer.can_overflow(precision) and not self.runtime.is_stand_in
        for slot in layer.weight_slots:
            weight, quantized = operands(node)[slot], self.weights.quantized(layer, slot, bits, unit)
            integers = self._integers(rewriter, layer, slot, quantized, bits, is_unsigned, shared)
            if self.runtime.folds_weights and source is None and not quantized.block:
                floats = rewriter.op("Cast", integers, to=ir.DataType.FLOAT, out=f"{weight.name}_steps")
                factors = rewriter.constant(quantized.scales, f"{weight.name}_scale")
                floats = rewriter.op("Mul", floats, factors, out=f"{weight.name}_dequantized")
            else:
                floats = _dequantize(rewriter, integers, quantized, layer.channel_axis, weight)
            node.replace_input_with(slot, floats)
            drop_if_unused(weight)
        if bias is None or (bias_shift is None and not (source and self.runtime.integer_bias)):
            return
        values = array_of(bias).reshape(-1).astype(np.float64) - (0 if bias_shift is None else bias_shift)
        if source and self.runtime.integer_bias:
            # With 16 bits the product of the two scales is too fine for int32.
            scales = np.resize(quantized.scales.reshape(-1) * np.float32(source.scale), values.shape)
            scales = np.where(np.abs(values) > 1.5 * MAX_BIAS * scales, np.abs(values) / MAX_BIAS, scales)
            steps = QuantizedWeights(np.rint(values / scales).astype(np.int32), scales.astype(np.float32))
            new = _dequantize(rewriter, rewriter.constant(steps.integers, f"{bias.name}_quantized"), steps, 0, bias)
        else:
            new = rewriter.weight(values, bias, f"{bias.name}_corrected")
        node.replace_input_with(2, new)
        drop_if_unused(bias)

    def _write_embedding(self, rewriter: Rewriter, layer: Layer, bits: Bits, shared: dict[object, ir.Value]) -> None:
        node, table, quantized = layer.node, layer.weight, self.weights.quantized(layer, 0, bits)
        rewriter.insert_at(node)
        rows = rewriter.op("Gather", self._integers(rewriter, layer, 0, quantized, bits, False, shared), node.inputs[1])
        rewriter.keep_name_of(node, rows)
        rewriter.replace(node, [_dequantize(rewriter, rows, quantized, -1, table)])

    def _write_constant(self, rewriter: Rewriter, use: Use, bits: Bits) -> None:
        node, index = use
        values = array_of(constant := operands(node)[index])
        span = (float(values.min(initial=0)), float(values.max(initial=0)))
        qparams = QParams.from_range(ActivationRange(span, span), bits, self.runtime)
        rewriter.insert_at(node)
        integers = rewriter.constant(qparams.integers(values), f"{constant.name}_quantized")
        settings = _settings(rewriter, constant, qparams)
        node.replace_input_with(index, rewriter.op("DequantizeLinear", integers, *settings))
        drop_if_unused(constant)

    def _integers(
        self,
        rewriter: Rewriter,
        layer: Layer,
        slot: int,
        quantized: QuantizedWeights,
        bits: Bits,
        is_unsigned: bool,
        shared: dict[object, ir.Value],
    ) -> ir.Value:
        """Layers that share their weights share the integers too."""
        weight = operands(layer.node)[slot]
        if (key := (id(quantized), is_unsigned)) not in self._stored:
            integers = as_unsigned(quantized.integers) if is_unsigned else quantized.integers
            self._stored[key] = store_array(integers.astype(ir.DataType.INT4.numpy()) if bits == 4 else integers)
        alike = (key, layer.node.graph)
        if alike not in shared:
            shared[alike] = rewriter.constant(self._stored[key], f"{weight.name}_quantized")
        return shared[alike]


def _dequantize(
    rewriter: Rewriter, integers: ir.Value, quantized: QuantizedWeights, channel_axis: int, original: ir.Value
) -> ir.Value:
    name, dtype = original.name, (integers.dtype or ir.DataType.INT8).numpy()
    out = f"{name}_dequantized"
    if quantized.block:
        scales = rewriter.constant(store_array(quantized.scales), f"{name}_scale")
        return rewriter.op(
            "DequantizeLinear", integers, scales, axis=1 - channel_axis, block_size=quantized.block, out=out
        )
    scales = rewriter.constant(quantized.scales.reshape(-1), f"{name}_scale")
    zeros = np.full(quantized.scales.size, UNSIGNED_OFFSET if dtype == np.uint8 else 0, dtype)
    zero_points = rewriter.constant(zeros, f"{name}_zero")
    return rewriter.op("DequantizeLinear", integers, scales, zero_points, axis=channel_axis, out=out)


def _settings(rewriter: Rewriter, value: ir.Value, qparams: QParams) -> tuple[ir.Value, ir.Value]:
    scale, zero_point = np.float32(qparams.scale), np.array(qparams.zero_point, qparams.dtype)
    return rewriter.constant(scale, f"{value.name}_scale"), rewriter.constant(zero_point, f"{value.name}_zero")


def _insert_pair(
    rewriter: Rewriter, value: ir.Value, qparams: QParams, uses: list[Use], order: dict[ir.Node, int]
) -> None:
    """Put a QDQ pair between `value` and its `uses`. An output that has none is replaced by the pair's result."""
    name, graph = value.name, rewriter.model.graph
    rewriter.insert_at(min((node for node, _ in uses), key=order.__getitem__, default=graph[-1]))
    settings = _settings(rewriter, value, qparams)
    integers = rewriter.op("QuantizeLinear", value, *settings, name=f"{name}/quantize", out=f"{name}_quantized")
    floats = rewriter.op("DequantizeLinear", integers, *settings, name=f"{name}/dequantize", out=f"{name}_dequantized")
    for node, index in uses:
        node.replace_input_with(index, floats)
    if not uses:
        graph.outputs[graph.outputs.index(value)] = floats
        value.name, floats.name = rewriter.new_name(f"{name}_float"), name
        graph.sort()

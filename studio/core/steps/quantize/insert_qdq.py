"""Writes a plan into a model as QuantizeLinear and DequantizeLinear nodes."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from studio.core.jobs import StudioError
from studio.core.model import store_array
from studio.core.passes.matching import array_of, is_op
from studio.core.passes.opset import raise_opset
from studio.core.passes.rewriter import Rewriter, drop_if_unused, rewriting
from studio.core.steps.quantize.layers import FLOAT, SCALE_KEEPING, Bits, Layer, Plan, Readers, Use, find_layers
from studio.core.steps.quantize.qparams import Grid, drift_of, rounded_weights
from studio.core.steps.quantize.ranges import Range

SIXTEEN_BIT_OPSET = 21
_LARGEST_BIAS = 2.0**30  # leaves half of int32 for the sum of products


@dataclass(frozen=True)
class _Weights:
    integers: ir.TensorProtocol
    scales: np.ndarray
    drift: np.ndarray | float  # what the rounding adds to each output channel, on average


class Writer:
    """Keeps quantized weights between writings, since a search writes many plans for one model."""

    def __init__(self, ranges: Mapping[str, Range]) -> None:
        self.ranges = ranges
        self._weights: dict[tuple[str, Bits, float], _Weights] = {}

    def write(self, model: ir.Model, plan: Plan) -> None:
        if any(16 in (precision.activations, precision.weights) for precision in plan.values()):
            raise_opset(model, SIXTEEN_BIT_OPSET)
        with rewriting(model) as editor:
            editor.infer_all()
            self._write(editor, plan)

    def _write(self, editor: Rewriter, plan: Plan) -> None:
        layers = find_layers(editor.model)
        grids = self._grids(layers, plan)
        in_integers = [layer for layer in layers if plan.get(layer.name, FLOAT).activations]
        readers, places = Readers(layers, in_integers), {node: place for place, node in enumerate(editor.model.graph)}
        for value, grid in grids.items():
            _round_trip(editor, value, grid, [use for use in readers.of(value) if use[0] in places], places)
        shared: dict[tuple[object, ...], ir.Value] = {}
        # Tables come last: writing one replaces its result, which the next layer knows by name.
        for layer in sorted(layers, key=lambda layer: is_op(layer.node, "Gather")):
            precision = plan.get(layer.name, FLOAT)
            if layer.weight is not None and precision.weights:
                input_grid = grids[layer.inputs[0]] if precision.activations and layer.inputs else None
                self._write_weights(editor, layer, precision.weights, input_grid, shared)

    def _grids(self, layers: list[Layer], plan: Plan) -> dict[ir.Value, Grid]:
        """A tensor gets the most bits that any layer beside it works in."""
        bits: dict[ir.Value, Bits] = {}
        for layer in layers:
            if wanted := plan.get(layer.name, FLOAT).activations:
                for value in filter(None, (*layer.inputs, layer.output)):
                    bits[value] = max(wanted, bits.get(value, 8))
        grids = {value: Grid.covering(self.ranges[value.name or ""], wanted) for value, wanted in bits.items()}
        for layer in layers:
            if (
                is_op(layer.node, *SCALE_KEEPING)
                and layer.output in bits
                and bits.get(layer.inputs[0]) == bits[layer.output]
            ):
                grids[layer.output] = grids[layer.inputs[0]]
        return grids

    def _write_weights(
        self, editor: Rewriter, layer: Layer, bits: Bits, grid: Grid | None, shared: dict[tuple[object, ...], ir.Value]
    ) -> None:
        node, weight, bias = layer.node, layer.weight, layer.bias
        assert weight is not None
        key = (layer.name, bits, float(grid.scale) if grid else 0.0)
        if key not in self._weights:
            self._weights[key] = self._rounded(layer, bits, grid)
        rounded = self._weights[key]
        editor.stand_before(node)
        same = (weight, node.graph, bits, layer.channel_axis, rounded.scales.tobytes())
        if same not in shared:
            shared[same] = editor.constant(rounded.integers, f"{weight.name}_quantized")
        if is_op(node, "Gather"):
            rows = editor.op("Gather", shared[same], node.inputs[1])
            editor.keep_name_of(node, rows)
            editor.replace(node, [_dequantized(editor, rows, rounded.scales, -1, weight)])
            return
        node.replace_input_with(1, _dequantized(editor, shared[same], rounded.scales, layer.channel_axis, weight))
        drop_if_unused(weight)
        if grid and bias is not None:
            values = array_of(bias).reshape(-1).astype(np.float64) - rounded.drift
            # With 16 bits the product of the two scales is too fine for int32.
            scales = np.resize(rounded.scales * grid.scale, values.shape)
            scales = np.where(np.abs(values) > 1.5 * _LARGEST_BIAS * scales, np.abs(values) / _LARGEST_BIAS, scales)
            integers = editor.constant(np.rint(values / scales).astype(np.int32), f"{bias.name}_quantized")
            node.replace_input_with(2, _dequantized(editor, integers, scales.astype(np.float32), 0, bias))
            drop_if_unused(bias)

    def _rounded(self, layer: Layer, bits: Bits, grid: Grid | None) -> _Weights:
        weight, bias, axis = array_of(layer.weight), layer.bias, layer.channel_axis
        if not np.isfinite(weight).all():
            raise StudioError(
                f"The weights of {layer.node.name or layer.name} hold NaN or infinity.", "Keep that layer in float."
            )
        least: np.ndarray | float = 0.0
        if grid and bias is not None and grid.zero.dtype == np.uint8:
            # A channel of nearly zero weights would otherwise get a scale at which its bias overflows.
            least = np.abs(array_of(bias)).reshape(-1, weight.shape[axis]).max(0) / (_LARGEST_BIAS * float(grid.scale))
        rounded = rounded_weights(weight, axis, bits, least)
        drift = drift_of(layer, rounded.real() - weight, self.ranges) if grid and bias is not None else 0.0
        return _Weights(store_array(rounded.integers), rounded.scales.reshape(-1), drift)


def _dequantized(editor: Rewriter, integers: ir.Value, scales: np.ndarray, axis: int, original: ir.Value) -> ir.Value:
    zeros = np.zeros(len(scales), (integers.dtype or ir.DataType.INT8).numpy())
    given = [editor.constant(scales, f"{original.name}_scale"), editor.constant(zeros, f"{original.name}_zero")]
    return editor.op("DequantizeLinear", integers, *given, axis=axis, out=f"{original.name}_dequantized")


def _round_trip(editor: Rewriter, value: ir.Value, grid: Grid, uses: list[Use], places: dict[ir.Node, int]) -> None:
    """Quantizes `value` and turns it back, for `uses`."""
    if not uses:
        return
    name = value.name
    editor.stand_before(min((node for node, _ in uses), key=places.__getitem__))
    scale, zero = editor.constant(grid.scale, f"{name}_scale"), editor.constant(grid.zero, f"{name}_zero")
    integers = editor.op("QuantizeLinear", value, scale, zero, name=f"{name}/quantize", out=f"{name}_quantized")
    real = editor.op("DequantizeLinear", integers, scale, zero, name=f"{name}/dequantize", out=f"{name}_dequantized")
    for node, index in uses:
        node.replace_input_with(index, real)

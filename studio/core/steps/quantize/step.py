"""The quantize step: tidy the graph, watch it run, choose a plan, and write it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from studio.core.compare import Effect, OnnxEngine, samples_for
from studio.core.compare.onnx_engine import ONNX_RUNTIME
from studio.core.jobs import StudioError, Worker, report, worker
from studio.core.model import all_nodes, copy_model
from studio.core.model.wording import plural
from studio.core.samples import Samples, expected_preprocessing, set_preprocessing
from studio.core.steps.base import Change, Step
from studio.core.steps.quantize.layers import FLOAT, Layer, Plan, Precision, Rounding, find_layers
from studio.core.steps.quantize.noise import hold_noise_still
from studio.core.steps.quantize.options import ADVISED_SAMPLES, QuantizeSettings
from studio.core.steps.quantize.ranges import Range
from studio.core.steps.quantize.search import TUNING_SAMPLES, Search
from studio.core.steps.quantize.writing import Writer
from studio.core.steps.rewrite import linear
from studio.core.steps.rewrite.editor import Editor, Site, editing, rule
from studio.core.steps.rewrite.matching import array_of, attribute, first, is_constant, is_op, sole_user
from studio.core.steps.rewrite.opset import raise_opset
from studio.core.steps.rewrite.simplify import Simplify

_MEASURING = "studio.core.steps.quantize.measuring"
_STARTS = {"auto": Precision(8, 8), "8bit": Precision(8, 8), "16bit": Precision(16, 8), "weights": Precision(None, 8)}
_PER_CHANNEL_OPSET, _SIXTEEN_BIT_OPSET = 13, 21
_SIXTEEN_BIT_GOAL = 0.01  # past this error, 16bit gives its most sensitive layers 16-bit weights
_HELD_OUT_EVERY, _ENOUGH_TO_HOLD_OUT = 5, 10


@dataclass(frozen=True)
class QuantizedLayer:
    name: str  # of its node's output
    node: str
    operator: str
    result: str  # the tensor after its activation
    precision: Precision


@dataclass(frozen=True)
class Quantized(Change):
    layers: list[QuantizedLayer] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class Quantize(Step, QuantizeSettings):
    """Stores weights, and computes activations, as 8-bit or 16-bit integers. The result is standard QDQ ONNX."""

    id = "quantize"
    title = "Quantize"
    effect: ClassVar[Effect] = "loses precision"

    def apply(self, model: ir.Model) -> Quantized:
        if self.quant_bit != "weights" and not self.samples:
            raise StudioError(
                "Quantizing activations needs samples: real inputs from which their ranges are measured.",
                f"Choose a folder of {ADVISED_SAMPLES} or more typical pictures or arrays (--samples), "
                "or quantize the weights only (--quant_bit weights).",
            )
        known = expected_preprocessing(model)
        if record := self.merged_over(known):
            set_preprocessing(model, record)
        _tidy(model)
        layers = find_layers(model)
        plan, notes = self._starting_plan(layers), []
        if self.quant_bit == "weights" or not any(layer.inputs for layer in layers):
            writer = Writer({})
            plan = {name: Precision(None, precision.weights) for name, precision in plan.items()}
            if self.quant_bit != "weights":
                notes.append("Only weights were quantized: the layers lie inside If or Loop bodies.")
        else:
            samples = self.split_samples(model)[0]
            notes += self.guess_notes(known, samples[0])
            if len(samples) < ADVISED_SAMPLES * (_HELD_OUT_EVERY - 1) // _HELD_OUT_EVERY:
                notes.append(
                    f"Calibrated on {plural(len(samples), 'sample')}; {ADVISED_SAMPLES} or more are advisable."
                )
            with worker(ONNX_RUNTIME) as runtime:
                writer = Writer(self._calibrate(runtime, model, layers, samples))
                if self.quant_bit != "8bit":
                    plan = self._search(runtime, model, writer, plan, samples)
        described = [_describe(layer, plan.get(layer.name, FLOAT)) for layer in layers if layer.weight is not None]
        if all(layer.precision == FLOAT for layer in described):
            raise StudioError(
                "Every layer would stay in float.",
                "Allow a larger error, keep fewer layers in float, or give samples in which the model finds something.",
            )
        report("Writing the quantized model")
        _write(model, writer, plan)
        counts = Counter(str(layer.precision) for layer in described).most_common()
        shares = "; ".join(f"{count if len(counts) > 1 else 'all'} in {kind}" for kind, count in counts)
        summary = f"Quantized {plural(len(described), 'layer')}: {shares}"
        return Quantized(summary, layers=described, notes=notes)

    def split_samples(self, model: ir.Model) -> tuple[Samples, Samples | None]:
        """Those to calibrate on, and those held out for judging the result, if there are enough."""
        with OnnxEngine(model, "the model") as engine:
            given = samples_for(engine, self.sample_options())
        given = given.spread(self.most_samples)
        if len(given) < _ENOUGH_TO_HOLD_OUT:
            return given, None
        held_out = range(_HELD_OUT_EVERY // 2, len(given), _HELD_OUT_EVERY)
        return given.chosen([at for at in range(len(given)) if at not in held_out]), given.chosen(held_out)

    def _starting_plan(self, layers: list[Layer]) -> Plan:
        if not any(layer.weight is not None for layer in layers):
            raise StudioError(
                "The model has no float32 convolution or dense layer to quantize.",
                "It may be quantized already, or in float16. Start from the float32 model.",
            )
        for name in self.keep_float:
            if not any(layer.is_called(name) for layer in layers):
                raise StudioError(
                    f"There is no layer called {name!r} to keep in float.", "Name a convolution or dense layer."
                )
        start = _STARTS[self.quant_bit]
        return {
            layer.name: start if layer.inputs else Precision(None, start.weights)
            for layer in layers
            if not any(map(layer.is_called, self.keep_float))
        }

    def _calibrate(self, runtime: Worker, model: ir.Model, layers: list[Layer], samples: Samples) -> dict[str, Range]:
        axes: dict[str, int | None] = {}
        for layer in layers:
            for value in filter(None, (*layer.inputs, layer.output)):
                axes.setdefault(value.name or "", None)
            if layer.inputs and layer.node.op_type in ("Conv", "Gemm") and not attribute(layer.node, "transA"):
                axes[layer.inputs[0].name or ""] = 1
        in_order = {name: axes[name] for name in ir.convenience.create_value_mapping(model.graph) if name in axes}
        watcher = runtime.create(f"{_MEASURING}:Watcher", model, in_order)
        shares = watcher.call("shares", samples[0].feeds)
        for number, names in enumerate(shares):
            watcher.call("watch", names)
            for at, sample in enumerate(samples):
                report("Calibrating", (number + at / len(samples)) / len(shares))
                watcher.call("see", sample.feeds)
        ranges: dict[str, Range] = watcher.call("ranges", self.calibration, self.percentile)
        watcher.close()
        return ranges

    def _search(self, runtime: Worker, model: ir.Model, writer: Writer, start: Plan, samples: Samples) -> Plan:
        tuning, is_auto = samples.spread(TUNING_SAMPLES), self.quant_bit == "auto"
        goal = self.goal / 100 if is_auto else _SIXTEEN_BIT_GOAL
        search = Search(find_layers(model), start, goal, _Trials(runtime, model, writer, tuning), len(tuning))
        return search.plan(may_stay_float=is_auto)


class _Trials:
    """The search's trials, run in a worker."""

    def __init__(self, runtime: Worker, model: ir.Model, writer: Writer, samples: Samples) -> None:
        self._model, self._writer = copy_model(model), writer
        raise_opset(self._model, _SIXTEEN_BIT_OPSET)
        hold_noise_still(self._model)
        feeds = [sample.feeds for sample in samples]
        self._judge = runtime.create(f"{_MEASURING}:Judge", self._model, writer.ranges, feeds)

    def errors(self, plan: Plan, samples: Sequence[int], limit: float) -> list[float]:
        candidate = copy_model(self._model)
        _write(candidate, self._writer, plan)
        return list(self._judge.call("errors", candidate, samples, limit))

    def sensitivities(self, roundings: Sequence[Rounding], samples: Sequence[int]) -> np.ndarray:
        return np.array(self._judge.call("sensitivities", roundings, samples))


def _tidy(model: ir.Model) -> None:
    """A batch norm or a bias left outside its layer would need a rounding of its own."""
    report("Preparing the graph")
    if any(node.op_type in ("QuantizeLinear", "QLinearConv", "ConvInteger") for node in all_nodes(model)):
        raise StudioError("The model is quantized already.", "Start from the float model.")
    if model.functions:
        InlinePass()(model)
    raise_opset(model, _PER_CHANNEL_OPSET)
    with editing(model) as editor:
        Simplify(parts=["unused", "no-ops", "constants", "batch-norm", "chains"]).run(editor)
        editor.run([_tied_weight, linear.pad_into_conv, linear.matmul_and_add])


@rule("Transpose")
def _tied_weight(node: ir.Node, editor: Editor) -> Site | None:
    """A language model's last layer reads its embedding table transposed. Two 8-bit copies beat one in float."""
    table, result = first(node), node.outputs[0]
    if not is_constant(table) or not is_op(sole_user(result), "MatMul"):
        return None
    return Site([node], lambda: editor.weight(array_of(table).transpose(attribute(node, "perm")).copy(), result))


def _write(model: ir.Model, writer: Writer, plan: Plan) -> None:
    if any(16 in (precision.activations, precision.weights) for precision in plan.values()):
        raise_opset(model, _SIXTEEN_BIT_OPSET)
    with editing(model) as editor:
        editor.infer_all()
        writer.write(editor, plan)


def _describe(layer: Layer, precision: Precision) -> QuantizedLayer:
    result = layer.output.name if layer.output else layer.name
    return QuantizedLayer(layer.name, layer.node.name or layer.name, layer.node.op_type, result or "", precision)

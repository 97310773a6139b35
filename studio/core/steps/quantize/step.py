"""The quantize step: preprocess, calibrate, choose each layer's precision, and insert QDQ nodes."""

from collections import Counter
from dataclasses import dataclass, field
from typing import ClassVar

import onnx_ir as ir

from studio.core.compare import Effect, samples_for
from studio.core.compare.preprocessing import record_preprocessing
from studio.core.data import Samples, preprocessing_of
from studio.core.data.audio.record import set_sound_features, sound_features_in
from studio.core.jobs import StudioError, Worker, report, worker
from studio.core.model.formatting import plural
from studio.core.passes.matching import attribute
from studio.core.runtime import OnnxEngine
from studio.core.runtime.ort.engine import ONNX_RUNTIME
from studio.core.steps.base import Change, Step
from studio.core.steps.quantize.candidates import CandidateRunner
from studio.core.steps.quantize.insert_qdq import QDQWriter
from studio.core.steps.quantize.layers import FLOAT, Layer, Plan, Precision, find_layers
from studio.core.steps.quantize.options import ADVISED_SAMPLES, QuantizeSettings
from studio.core.steps.quantize.preprocess import preprocess
from studio.core.steps.quantize.ranges import ActivationRange
from studio.core.steps.quantize.search import TUNING_SAMPLES, MixedPrecisionSearch

_INITIAL = {"auto": Precision(8, 8), "8bit": Precision(8, 8), "16bit": Precision(16, 8), "weights": Precision(None, 8)}
_SIXTEEN_BIT_GOAL = 0.01  # past this error, 16bit gives its most sensitive layers 16-bit weights
_HELD_OUT_EVERY, _MIN_SAMPLES_TO_HOLD_OUT = 5, 10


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
        set_sound_features(model, self.sound_over(sound_features_in(model.metadata_props)))
        notes = record_preprocessing(model, "The model", self.sample_options())
        preprocess(model)
        layers = find_layers(model)
        plan = self._starting_plan(layers)
        if self.quant_bit == "weights" or not any(layer.inputs for layer in layers):
            writer = QDQWriter({})
            plan = {name: Precision(None, precision.weights) for name, precision in plan.items()}
            if self.quant_bit != "weights":
                notes.append("Only weights were quantized: the layers lie inside If or Loop bodies.")
        else:
            samples = self.split_samples(model)[0]
            notes += _preprocessing_notes(model) if samples.pictures() else []
            if len(samples) < ADVISED_SAMPLES * (_HELD_OUT_EVERY - 1) // _HELD_OUT_EVERY:
                notes.append(
                    f"Calibrated on {plural(len(samples), 'sample')}; {ADVISED_SAMPLES} or more are advisable."
                )
            with worker(ONNX_RUNTIME) as runtime:
                writer = QDQWriter(self._calibrate(runtime, model, layers, samples))
                if self.quant_bit != "8bit":
                    plan = self._search(runtime, model, writer, plan, samples)
        described = [_describe(layer, plan.get(layer.name, FLOAT)) for layer in layers if layer.weight is not None]
        if all(layer.precision == FLOAT for layer in described):
            raise StudioError(
                "Every layer would stay in float.",
                "Allow a larger error, keep fewer layers in float, or give samples in which the model finds something.",
            )
        report("Writing the quantized model")
        writer.write(model, plan)
        counts = Counter(str(layer.precision) for layer in described).most_common()
        breakdown = "; ".join(f"{count if len(counts) > 1 else 'all'} in {label}" for label, count in counts)
        summary = f"Quantized {plural(len(described), 'layer')}: {breakdown}"
        return Quantized(summary, layers=described, notes=notes)

    def split_samples(self, model: ir.Model) -> tuple[Samples, Samples | None]:
        """Split the samples into a calibration set and, if there are enough, a held-out set for validation."""
        with OnnxEngine(model, "the model") as engine:
            samples = samples_for(engine, self.sample_options())
        samples = samples.spread(self.most_samples)
        if len(samples) < _MIN_SAMPLES_TO_HOLD_OUT:
            return samples, None
        held_out = range(_HELD_OUT_EVERY // 2, len(samples), _HELD_OUT_EVERY)
        calibration = [index for index in range(len(samples)) if index not in held_out]
        return samples.chosen(calibration), samples.chosen(held_out)

    def _starting_plan(self, layers: list[Layer]) -> Plan:
        if not any(layer.weight is not None for layer in layers):
            raise StudioError(
                "The model has no float32 convolution or dense layer to quantize.",
                "It may be quantized already, or in float16. Start from the float32 model.",
            )
        for name in self.keep_float:
            if not any(layer.has_name(name) for layer in layers):
                raise StudioError(
                    f"There is no layer called {name!r} to keep in float.", "Name a convolution or dense layer."
                )
        start = _INITIAL[self.quant_bit]
        return {
            layer.name: start if layer.inputs else Precision(None, start.weights)
            for layer in layers
            if not any(map(layer.has_name, self.keep_float))
        }

    def _calibrate(
        self, runtime: Worker, model: ir.Model, layers: list[Layer], samples: Samples
    ) -> dict[str, ActivationRange]:
        axes: dict[str, int | None] = {}
        for layer in layers:
            for value in filter(None, (*layer.inputs, layer.output)):
                axes.setdefault(value.name or "", None)
            if layer.inputs and layer.node.op_type in ("Conv", "Gemm") and not attribute(layer.node, "transA"):
                axes[layer.inputs[0].name or ""] = 1
        in_order = {name: axes[name] for name in ir.convenience.create_value_mapping(model.graph) if name in axes}
        observer = runtime.create("studio.core.steps.quantize.calibration:Observer", model, in_order)
        groups = observer.call("tensor_groups", samples[0].feeds)
        for number, names in enumerate(groups):
            observer.call("select", names)
            for index, sample in enumerate(samples):
                report("Calibrating", (number + index / len(samples)) / len(groups))
                observer.call("observe", sample.feeds)
        ranges: dict[str, ActivationRange] = observer.call("ranges", self.calibration, self.percentile)
        observer.close()
        return ranges

    def _search(self, runtime: Worker, model: ir.Model, writer: QDQWriter, start: Plan, samples: Samples) -> Plan:
        tuning, is_auto = samples.spread(TUNING_SAMPLES), self.quant_bit == "auto"
        goal = self.goal / 100 if is_auto else _SIXTEEN_BIT_GOAL
        runner = CandidateRunner(runtime, model, writer, tuning)
        return MixedPrecisionSearch(find_layers(model), start, goal, runner).plan(allow_float=is_auto)


def _preprocessing_notes(model: ir.Model) -> list[str]:
    record = preprocessing_of(model)
    return [f"It is calibrated for pictures prepared so: {record.sentence()}."] if record else []


def _describe(layer: Layer, precision: Precision) -> QuantizedLayer:
    result = layer.output.name if layer.output else layer.name
    return QuantizedLayer(layer.name, layer.node.name or layer.name, layer.node.op_type, result or "", precision)

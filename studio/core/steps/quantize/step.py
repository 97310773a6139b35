"""The quantize step: prepare the model, choose what to do from the options, and say what was done."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import ClassVar

import onnx_ir as ir

from studio.core.compare import Effect, check, samples_for
from studio.core.compare.preprocessing import record_preprocessing
from studio.core.data import Samples, preprocessing_of
from studio.core.data.audio.record import set_sound_features, sound_features_in
from studio.core.jobs import StudioError, report, worker
from studio.core.model.formatting import plural
from studio.core.runtime import OnnxEngine
from studio.core.runtime.ort.engine import ONNX_RUNTIME
from studio.core.runtime.ort.layers import STAND_IN_KEY
from studio.core.runtime.timing import interleaved_medians
from studio.core.steps.base import Step
from studio.core.steps.quantize.activations import activation_of
from studio.core.steps.quantize.calibration import Calibrator
from studio.core.steps.quantize.goal import Goal
from studio.core.steps.quantize.layers import Layer, find_layers
from studio.core.steps.quantize.options import ADVISED_SAMPLES, QuantizeSettings
from studio.core.steps.quantize.preprocess import preprocess
from studio.core.steps.quantize.quantizer import Quantizer, Result
from studio.core.steps.quantize.runtimes import INT16, RUNTIMES, WIDE_ACTIVATIONS, Ladder, Precision
from studio.core.steps.quantize.summary import Quantized, summarize

_SIXTEEN_BIT_LADDER = ((WIDE_ACTIVATIONS, 1.0), (INT16, 1.0))
_SIXTEEN_BIT_GOAL = 0.01  # past this error, 16bit gives its most sensitive layers 16-bit weights
_PROBE_SAMPLES, _INTEGER_ACTIVATION_LOSS = 12, 0.6  # that loss is a share of the goal
_HELD_OUT_EVERY, _MIN_SAMPLES_TO_HOLD_OUT = 5, 10
_TIMING_SECONDS, _MIN_TIMED_SECONDS = 0.3, 1e-3  # a run that is shorter is mostly the call itself


class Quantize(Step, QuantizeSettings):
    """Stores weights, and computes activations, as integers of few bits. The result is standard QDQ ONNX."""

    id = "quantize"
    title = "Quantize"
    effect: ClassVar[Effect] = "loses precision"

    def apply(self, model: ir.Model) -> Quantized:
        self.refuse_contradictions()
        set_sound_features(model, self.sound_over(sound_features_in(model.metadata_props)))
        notes = record_preprocessing(model, "The model", self.sample_options())
        preprocess(model)
        layers, start = find_layers(model), self.starting_precision
        self._refuse_unfit(layers)
        if RUNTIMES[self.runtime].is_stand_in:
            model.metadata_props[STAND_IN_KEY] = RUNTIMES[self.runtime].title
        is_calibrated = bool(self.samples) and any(layer.input for layer in layers)
        if start.activations and not is_calibrated:
            notes.append("Only weights were quantized: the layers are recurrent, or lie inside If or Loop bodies.")
        samples, held_out = self.split_samples(model) if is_calibrated else (None, None)
        notes += _calibration_notes(model, samples) if samples else []
        with self._calibrator(samples) as calibrator:
            quantizer = self._quantizer(model, start, calibrator)
            if calibrator and self.quant_bit == "auto":
                result = self._automatic(model, quantizer, calibrator, held_out, notes)
            elif calibrator and self.quant_bit == "16bit":
                result = quantizer.mixed(_SIXTEEN_BIT_LADDER, Goal.of_error(_SIXTEEN_BIT_GOAL), held_out)
            elif calibrator and self.quant_bit == "8bit":
                result = quantizer.nearly_uniform(self._goal(calibrator.samples))
            else:
                result = quantizer.uniform
        change = summarize(model, result, notes)
        model.graph, model.ir_version = result.model.graph, result.model.ir_version
        return change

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

    def _refuse_unfit(self, layers: list[Layer]) -> None:
        if not layers:
            raise StudioError(
                "The model has no convolution, dense or recurrent layer whose weights are floats.",
                "If it is quantized already, start from the float model.",
            )
        for name in self.keep_float:
            if not any(layer.has_name(name) for layer in layers):
                raise StudioError(
                    f"There is no layer called {name!r} to keep in float.", "Name a convolution or dense layer."
                )

    @contextmanager
    def _calibrator(self, samples: Samples | None) -> Iterator[Calibrator | None]:
        if samples is None:
            yield None
            return
        with worker(ONNX_RUNTIME) as process:
            yield Calibrator(process, samples, self.calibration, self.percentile)

    def _quantizer(self, model: ir.Model, start: Precision, calibrator: Calibrator | None) -> Quantizer:
        """Activation functions run on integers too, if the runtime gains by it and the answers hardly lose."""
        runtime = RUNTIMES[self.runtime]
        if calibrator and start.activations == 8 and _has_activations(model, runtime.integer_activations):
            fast, few = (
                runtime.with_integer_activations(),
                replace(calibrator, samples=calibrator.samples.spread(_PROBE_SAMPLES)),
            )
            loss = Quantizer(model, fast, start, self.keep_float, few).uniform_loss(self._goal(few.samples))
            runtime = fast if loss <= _INTEGER_ACTIVATION_LOSS else runtime
        return Quantizer(model, runtime, start, self.keep_float, calibrator)

    def _goal(self, samples: Samples) -> Goal:
        return Goal.of_error(self.goal / 100) if self.goal else Goal.of_answers(self.max_drop, len(samples))

    def _automatic(
        self, model: ir.Model, quantizer: Quantizer, calibrator: Calibrator, held_out: Samples | None, notes: list[str]
    ) -> Result:
        runtime, samples = RUNTIMES[self.runtime], calibrator.samples
        goal = self._goal(samples)

        def passes(candidate: ir.Model) -> bool:
            engines = (lambda: OnnxEngine(model, "the float model")), (lambda: OnnxEngine(candidate, "the plan"))
            verdict = check(*engines, self.effect, held_out or samples, max_drop=self.max_drop).verdict
            return verdict.kind != "different"

        def is_slow(result: Result) -> bool:
            return runtime.is_timed and _is_slower(result.model, model, samples)

        if not is_slow(quantizer.uniform):
            result = quantizer.mixed(runtime.ladder, goal, held_out, passes)
            if result is quantizer.uniform or not is_slow(result):
                return result
        notes.append(
            f"With 8-bit activations this model would be slower than float in {runtime.title} on this computer, so "
            "only its weights were quantized. A built library gains from both."
        )
        ladder: Ladder = [rung for rung in runtime.ladder if not rung[0].activations]
        return self._quantizer(model, ladder[0][0], calibrator).mixed(ladder, goal, held_out, passes)


def _has_activations(model: ir.Model, op_types: Collection[str]) -> bool:
    """Whether some convolution's activation function is made of these operators alone."""
    activations = (activation_of(layer.result) for layer in find_layers(model) if not layer.is_dense)
    return any(each and all(node.op_type in op_types for node in each.nodes) for each in activations)


def _is_slower(candidate: ir.Model, model: ir.Model, samples: Samples) -> bool:
    report("Timing the plan")
    with OnnxEngine(candidate, "the plan", threads=1) as first, OnnxEngine(model, "the model", threads=1) as second:
        ours, theirs = interleaved_medians([(first, samples[0].feeds), (second, samples[0].feeds)], _TIMING_SECONDS)
    return ours > max(theirs, _MIN_TIMED_SECONDS)


def _calibration_notes(model: ir.Model, samples: Samples) -> list[str]:
    record = preprocessing_of(model) if samples.pictures() else None
    notes = [f"It is calibrated for pictures prepared so: {record.sentence()}."] if record else []
    if len(samples) < ADVISED_SAMPLES * (_HELD_OUT_EVERY - 1) // _HELD_OUT_EVERY:
        notes.append(f"Calibrated on {plural(len(samples), 'sample')}; {ADVISED_SAMPLES} or more are advisable.")
    return notes

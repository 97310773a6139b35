"""What each precision of the options means: which form a model gets, and how carefully its plan is chosen."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

import numpy as np
import onnx_ir as ir

from studio.core.compare import check
from studio.core.data import Samples
from studio.core.model.formatting import plural
from studio.core.runtime import OnnxEngine
from studio.core.steps.quantize.activations import activation_of
from studio.core.steps.quantize.calibration import Calibrator
from studio.core.steps.quantize.goal import Goal
from studio.core.steps.quantize.layers import find_layers
from studio.core.steps.quantize.options import QuantizeSettings
from studio.core.steps.quantize.quantizer import Objection, Quantizer, Result
from studio.core.steps.quantize.runtimes import INT8, INT16, RUNTIMES, WIDE_ACTIVATIONS, Runtime

_SIXTEEN_BIT_LADDER = ((WIDE_ACTIVATIONS, 1.0), (INT16, 1.0))
_SIXTEEN_BIT_GOAL = 0.01  # past this error, 16bit gives its most sensitive layers 16-bit weights
_PROBE_SAMPLES, _INTEGER_ACTIVATION_LOSS = 12, 0.6  # that loss is a share of the goal
_TIMING_NOISE = 0.03
_MAX_TAILS = 3


@dataclass(frozen=True)
class Planner:
    model: ir.Model  # float, and prepared
    settings: QuantizeSettings
    calibrator: Calibrator
    held_out: Samples | None
    notes: list[str] = field(default_factory=list)

    def result(self) -> Result:
        kind, quantizer = self.settings.quant_bit, self._quantizer(self._form())
        if kind == "auto":
            return self._no_slower_than_float(quantizer) if self._runtime.is_timed else self._mixed(quantizer)
        if kind == "16bit" and self._runtime.widest_weights == 16:
            return quantizer.mixed(_SIXTEEN_BIT_LADDER, Goal.of_error(_SIXTEEN_BIT_GOAL), self.held_out)
        return quantizer.nearly_uniform(self._goal) if kind == "8bit" else quantizer.uniform

    @property
    def _runtime(self) -> Runtime:
        return RUNTIMES[self.settings.runtime]

    @property
    def _goal(self) -> Goal:
        percent, max_drop = self.settings.goal, self.settings.max_drop
        return Goal.of_error(percent / 100) if percent else Goal.of_answers(max_drop, len(self.calibrator.samples))

    def _quantizer(self, runtime: Runtime, float_head: int = 0, calibrator: Calibrator | None = None) -> Quantizer:
        start, kept = self.settings.starting_precision, self.settings.keep_float
        return Quantizer(self.model, runtime, start, kept, calibrator or self.calibrator, float_head)

    def _form(self) -> Runtime:
        """Activation functions run on integers too, if the runtime gains by it and the answers hardly lose."""
        runtime = self._runtime
        if self.settings.starting_precision != INT8 or not _has_activations(self.model, runtime.integer_activations):
            return runtime
        fast = runtime.with_integer_activations()
        few = replace(self.calibrator, samples=self.calibrator.samples.spread(_PROBE_SAMPLES))
        return fast if self._quantizer(fast, 0, few).uniform_loss(self._goal) <= _INTEGER_ACTIVATION_LOSS else runtime

    def _mixed(self, quantizer: Quantizer) -> Result:
        return quantizer.mixed(self._runtime.ladder, self._goal, self.held_out, self._objection)

    def _objection(self, candidate: ir.Model) -> Objection:
        engines = (lambda: OnnxEngine(self.model, "the float model")), (lambda: OnnxEngine(candidate, "the plan"))
        samples = self.held_out or self.calibrator.samples
        found = check(*engines, "loses precision", samples, max_drop=self.settings.max_drop)
        if found.verdict.kind != "different":
            return None
        return "answers" if found.scores or found.agreement.shares_kept() else "outputs"

    def _no_slower_than_float(self, quantizer: Quantizer) -> Result:
        """Where integers cost time, only the last layers get them: those have the most weights for the least data."""
        count, head = len(quantizer.uniform.names), 0
        for tails_left in reversed(range(_MAX_TAILS + 1)):
            result = quantizer.uniform
            if (delay := self._delay(result)) <= _TIMING_NOISE and (
                result := self._mixed(quantizer)
            ) is not quantizer.uniform:
                delay = self._delay(result)
            if delay <= _TIMING_NOISE:
                break
            head = _shorter_tail(result, head, _TIMING_NOISE / 2 / delay) if tails_left else count
            quantizer = self._quantizer(self._runtime, head)
            if head == count:
                result = self._mixed(quantizer)
                break
        if head:
            self.notes.append(
                f"With 8-bit activations throughout, it would be slower than float in {self._runtime.title} on this "
                f"computer. So in the first {plural(head, 'layer')}, and in any final convolution, only the weights "
                "were quantized."
            )
        return result

    def _delay(self, result: Result) -> float:
        entry, feeds = "studio.core.steps.quantize.delay:delay", self.calibrator.samples[0].feeds
        return float(self.calibrator.worker.call(entry, result.model, self.model, feeds, _TIMING_NOISE))


def _shorter_tail(result: Result, head: int, share: float) -> int:
    """Where the layers start that handle at most that share of the data of those from `head` on."""
    elements = [result.work[name].elements if name in result.work else 0 for name in result.names]
    from_each = np.cumsum(elements[::-1])[::-1]
    return max(int(np.count_nonzero(from_each > share * from_each[head])), head + 1)


def _has_activations(model: ir.Model, op_types: Collection[str]) -> bool:
    """Whether some convolution's activation function is made of these operators alone."""
    activations = (activation_of(layer.result) for layer in find_layers(model) if not layer.is_dense)
    return any(each and all(node.op_type in op_types for node in each.nodes) for each in activations)

"""Quantizes a prepared model: equalize, calibrate, round, choose each layer's precision, correct the biases."""

from collections.abc import Callable, Collection
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import onnx_ir as ir

from studio.core.data import Samples
from studio.core.jobs import report
from studio.core.model import copy_model
from studio.core.passes.decompose.activations import decompose_hard_swish
from studio.core.passes.matching import is_op
from studio.core.passes.rewriter import Rule, rewriting
from studio.core.steps.optimize.activation_fusion import fuse_hard_swish
from studio.core.steps.quantize.calibration import Calibration, Calibrator
from studio.core.steps.quantize.candidates import CandidateRunner
from studio.core.steps.quantize.concatenations import equalize_concatenations
from studio.core.steps.quantize.equalize import equalize
from studio.core.steps.quantize.goal import Goal
from studio.core.steps.quantize.insert_qdq import QDQWriter
from studio.core.steps.quantize.layers import Layer, find_layers
from studio.core.steps.quantize.placement import Placer, Plan
from studio.core.steps.quantize.runtimes import FULL_INT8, WEIGHTS, Ladder, Precision, Runtime
from studio.core.steps.quantize.search import MixedPrecisionSearch
from studio.core.steps.quantize.work import Work, measure_work

_TUNING_SAMPLES, _CONFIRMING_SAMPLES = 24, 64
_BIAS_SAMPLES, _BIAS_BYTES = 32, 192 << 20  # of the largest tensor, for all those samples together
_MIN_BIAS_SAMPLES = 4  # the mean of fewer says more of them than of the model
_BIAS_TRIAL_SAMPLES, _CLEARLY = 12, 1.5  # so few tell two squared errors apart only beyond that ratio
_LAYERS_FOR_ONE_SPARED = 25
_NOTABLE_LOSS, _SPARED_LOSS = 0.4, 0.05  # shares of the goal: of the model, and of a site that is worth sparing
_REFITTED_LOSS = 0.02  # of one that is worth a better range, or one more bit
_SPARED_WORK = 0.05  # the share of the work that may be spared, while the goal is not missed
_MAX_ROUNDS = 6
_AIM, _AIM_AFTER_VERDICT = 0.85, 0.5  # shares of the loss that would just do, and of one that the verdict refused

Objection = Literal["answers", "outputs"] | None  # by which the verdict finds a plan different


@dataclass(frozen=True)
class Result:
    model: ir.Model
    plan: Plan
    names: list[str]  # by which the plan knows the layers, in their order
    work: dict[str, Work]


class Quantizer:
    """Works on a copy of the model. Without a `calibrator`, it can only round weights to the nearest integer."""

    def __init__(
        self,
        model: ir.Model,
        runtime: Runtime,
        start: Precision,
        kept: Collection[str],
        calibrator: Calibrator | None = None,
        float_head: int = 0,
    ) -> None:
        """`start` is the lowest precision that a layer will get. The layers `kept` stay float.

        The first `float_head` layers keep float activations, and with them the convolutions that feed no other.
        """
        self._model, self._runtime, self._start = copy_model(model), runtime, start
        self._calibrator, self._exact = calibrator, set[str]()
        self._corrects_biases: bool | None = None  # until it has been tried
        if runtime.equalizes_gates and start.activations:
            _rewrite(self._model, decompose_hard_swish)
        layers = find_layers(self._model)
        self._kept = {layer.node for layer in layers if any(map(layer.has_name, kept))}
        self._head = {layer.node for layer in layers[:float_head]}
        if float_head:  # in ONNX Runtime the last convolutions run in float anyway, and faster with folded weights
            placer = self._placer()
            self._head |= {each.node for each in layers if is_op(each.node, "Conv") and not placer.integer_result(each)}
        self._survey()
        if calibrator and start.activations == 8:
            sharing = {layer.node for layer in layers if len(layer.weight.uses()) > 1}  # each would need a copy
            untouched = self._kept | self._head | sharing
            if runtime.integer_results == "all":
                equalize_concatenations(self._model, calibrator, untouched)
            self._exact = equalize(Placer(self._model, runtime), calibrator, untouched)
            if runtime.equalizes_gates:
                _rewrite(self._model, fuse_hard_swish)
            self._survey()  # some layers now read a Mul, or have given their name to one
        calibration = Calibration()
        if calibrator:
            tensors = list(self._placer().everything().bits) if start.activations else []
            calibration = calibrator.calibrate(self._model, tensors, self._layers)
        self._writer = QDQWriter(runtime, calibration, self._layers, self._exact)

    @cached_property
    def uniform(self) -> Result:
        """Every layer at the starting precision, as far as it can have it."""
        return self._finished({layer.name: self._lowest(layer) for layer in self._layers})

    def mixed(
        self,
        ladder: Ladder,
        goal: Goal,
        held_out: Samples | None,
        objection: Callable[[ir.Model], Objection] = lambda model: None,
    ) -> Result:
        """The fastest plan that meets the goal without an `objection`; or else the most precise that was tried."""
        result, held_out = self.uniform, held_out and held_out.spread(_CONFIRMING_SAMPLES)
        with self._runner(goal) as runner:
            search = self._search(ladder, runner)
            for _ in range(_MAX_ROUNDS):
                loss = runner.confirmed_loss(result.model, held_out)
                if loss <= 1 and not (against := objection(result.model)):
                    break
                if loss <= 1 and against == "outputs" and runner.judges_answers:
                    # An output that the answer does not use would never be improved.
                    return self.mixed(ladder, Goal.of_outputs(), held_out, objection)
                if not search.tighten(_AIM / loss if loss > 1 else _AIM_AFTER_VERDICT):
                    break
                result = self._finished(search.plan)
        return result

    def nearly_uniform(self, goal: Goal) -> Result:
        """As `uniform`. If that loses a good part of the goal, the most harmful roundings are refitted or spared."""
        if not (most_layers := len(self._layers) // _LAYERS_FOR_ONE_SPARED) or self._runtime.integer_results == "all":
            return self.uniform
        assert self._calibrator
        with self._runner(goal) as runner:
            search = self._search(((self._start, 0.0), (FULL_INT8, 0.5), *self._runtime.ladder[1:]), runner)
            if (loss := runner.confirmed_loss(self.uniform.model, None)) <= _NOTABLE_LOSS:
                return self.uniform
            changes = [
                self._calibrator.method == "least-error" and search.refit_ranges(_REFITTED_LOSS),
                loss > 1 and search.use_all_bits(_REFITTED_LOSS),
                search.spare(most_layers, 1 if loss > 1 else _SPARED_WORK, _SPARED_LOSS),
            ]
        if not any(changes):
            return self.uniform
        self._corrects_biases = None  # what misled the correction may be gone
        return self._finished(search.plan)

    def uniform_loss(self, goal: Goal) -> float:
        with self._runner(goal) as runner:
            return runner.confirmed_loss(self.uniform.model, None)

    def _lowest(self, layer: Layer) -> Precision:
        return layer.limited(WEIGHTS if layer.node in self._head else self._start, self._runtime)

    def _survey(self) -> None:
        layers = find_layers(self._model)
        self._names = [layer.name for layer in layers]
        self._layers = [layer for layer in layers if layer.node not in self._kept]
        self._work = measure_work(self._model, self._calibrator.samples[0].feeds) if self._calibrator else {}

    def _search(self, ladder: Ladder, runner: CandidateRunner) -> MixedPrecisionSearch:
        costs = {layer.name: self._work[layer.name].cost if layer.name in self._work else 0 for layer in self._layers}
        starts = {layer: self._lowest(layer) for layer in self._layers}
        return MixedPrecisionSearch(self._placer(), starts, ladder, costs, self._writer, runner)

    def _placer(self) -> Placer:
        return Placer(self._model, self._runtime, self._exact)

    def _runner(self, goal: Goal) -> "closing[CandidateRunner]":
        assert self._calibrator
        tuning = self._calibrator.samples.spread(_TUNING_SAMPLES)
        return closing(CandidateRunner(self._calibrator.worker, self._model, tuning, goal))

    def _finished(self, plan: Plan) -> Result:
        report("Rounding the weights")
        self._writer.write(model := copy_model(self._model), plan)
        if self._calibrator and self._corrects_biases is not False and (targets := self._float_means):
            correct = "studio.core.steps.quantize.bias_correction:bias_shifts"
            means = {name: each for name, each in targets[0].items() if plan[name].weights}
            shifts = self._calibrator.worker.call(correct, model, means, [sample.feeds for sample in targets[1]])
            self._writer.write(corrected := copy_model(self._model), plan, shifts)
            self._corrects_biases = self._corrects_biases or not self._is_worse(corrected, model)
            model = corrected if self._corrects_biases else model
        return Result(model, self._placer().effective(plan), self._names, self._work)

    def _is_worse(self, first: ir.Model, second: ir.Model) -> bool:
        """On samples that the biases were not fitted to. In some networks, each correction needs a larger one."""
        assert self._calibrator
        samples = self._calibrator.samples[1::2].spread(_BIAS_TRIAL_SAMPLES)
        with closing(CandidateRunner(self._calibrator.worker, self._model, samples, Goal(1.0))) as runner:
            return bool(runner.losses_of(first).mean() > _CLEARLY * runner.losses_of(second).mean())

    @cached_property
    def _float_means(self) -> tuple[dict[str, np.ndarray], Samples] | None:
        """For each layer that has a bias, the mean of each channel in each of some samples; and those samples."""
        assert self._calibrator
        axes = {layer.node.outputs[0]: layer.result_axis for layer in self._layers if layer.input and layer.bias}
        largest = max((each.elements for each in self._work.values()), default=0)
        samples = self._calibrator.samples[::2].spread(
            int(np.clip(_BIAS_BYTES / max(4 * largest, 1), 1, _BIAS_SAMPLES))
        )
        if not axes or len(samples) < _MIN_BIAS_SAMPLES:
            return None
        channels = self._calibrator.channels(self._model, axes, samples)
        return {value.name or "": each.sample_means for value, each in channels.items()}, samples


def _rewrite(model: ir.Model, rule: Rule) -> None:
    with rewriting(model) as rewriter:
        rewriter.run([rule])

"""Evaluates candidate models against the float model. Runs in a worker."""

from collections.abc import Collection

import onnx_ir as ir

from studio.core.jobs import report
from studio.core.runtime import Arrays
from studio.core.runtime.ort.local_engine import LocalEngine
from studio.core.steps.quantize.goal import Goal
from studio.core.steps.quantize.losses import AnswerDrift, Loss, OutputError
from studio.core.steps.quantize.runtimes import Runtime
from studio.core.steps.quantize.sensitivity import run_each_site
from studio.core.steps.quantize.sites import QuantSite, Rounding


class Evaluator:
    """Samples are indices into `feeds`."""

    def __init__(self, model: ir.Model, feeds: list[Arrays], goal: Goal) -> None:
        self._float, self._feeds = LocalEngine(model, "the float model"), feeds
        self._expected = [self._float.run(each) for each in feeds]
        drift = AnswerDrift(self._float, feeds[0], self._expected[0], goal.points) if goal.points is not None else None
        self._loss: Loss = (
            drift if drift and drift.is_known else OutputError(model, self._expected, goal.error, goal.of_variation)
        )

    def judges_answers(self) -> bool:
        return isinstance(self._loss, AnswerDrift)

    def open(self, candidate: ir.Model) -> None:
        self._candidate = LocalEngine(candidate, "the candidate")

    def losses(self, samples: list[int], limit: float) -> list[float]:
        """The candidate's, as far as the first that exceeds `limit`."""
        losses = []
        for sample in samples:
            feeds = self._feeds[sample]
            losses.append(self._loss.of(feeds, self._expected[sample], self._candidate.run(feeds)))
            if losses[-1] > limit:
                break
        return losses

    def loss_on(self, feeds: Arrays) -> float:
        return self._loss.of(feeds, self._float.run(feeds), self._candidate.run(feeds))

    def sensitivities(
        self, sites: dict[QuantSite, Rounding], samples: list[int], runtime: Runtime, exact: Collection[str]
    ) -> list[list[float]]:
        """The loss on each sample when only one site is rounded."""
        losses: dict[QuantSite, list[float]] = {}
        feeds, expected = ([each[sample] for sample in samples] for each in (self._feeds, self._expected))
        for site, outputs in run_each_site(self._float.model, sites, feeds, runtime, exact):
            report("Finding the sensitive layers", len(losses) / len(sites))
            losses[site] = [self._loss.of(x, y, y | z) for x, y, z in zip(feeds, expected, outputs, strict=True)]
        return [losses[site] for site in sites]

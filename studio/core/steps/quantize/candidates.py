"""Builds the candidate models of the mixed-precision search, and has a worker evaluate them."""

from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from studio.core.data import Samples
from studio.core.jobs import Worker, report
from studio.core.model import copy_model
from studio.core.steps.quantize.goal import Goal
from studio.core.steps.quantize.insert_qdq import QDQWriter
from studio.core.steps.quantize.placement import Plan
from studio.core.steps.quantize.random_seeds import freeze_random_ops
from studio.core.steps.quantize.runtimes import Runtime
from studio.core.steps.quantize.sites import QuantSite, Rounding


class CandidateRunner:
    """Samples are given by their index among the tuning samples."""

    def __init__(self, worker: Worker, model: ir.Model, tuning: Samples, goal: Goal) -> None:
        self._model, self.sample_count = _repeatable(model), len(tuning)
        feeds = [sample.feeds for sample in tuning]
        self._remote = worker.create("studio.core.steps.quantize.evaluate:Evaluator", self._model, feeds, goal)
        self.judges_answers: bool = self._remote.call("judges_answers")
        self._is_mean = self.judges_answers or goal.on_average

    def total(self, losses: np.ndarray) -> np.ndarray:
        """Over the last axis, the samples. A metric is a mean, but a limit on the error usually holds for each."""
        return np.asarray(losses.mean(-1) if self._is_mean else losses.max(-1))

    def losses(self, writer: QDQWriter, plan: Plan, samples: Sequence[int], limit: float = np.inf) -> np.ndarray:
        """The loss of each sample, as far as the first that by itself takes the total over `limit`."""
        report("Trying plans")
        writer.write(candidate := copy_model(self._model), plan)
        self._remote.call("open", candidate)
        return np.array(self._remote.call("losses", samples, limit * (len(samples) if self._is_mean else 1)))

    def losses_of(self, quantized: ir.Model) -> np.ndarray:
        self._remote.call("open", _repeatable(quantized))
        return np.array(self._remote.call("losses", list(range(self.sample_count)), np.inf))

    def confirmed_loss(self, quantized: ir.Model, held_out: Samples | None) -> float:
        """The larger of the totals on the tuning samples and on those that nothing was fitted to."""
        report("Confirming the plan")
        parts: list[Sequence[float] | np.ndarray] = [self.losses_of(quantized)]
        parts += [[self._remote.call("loss_on", sample.feeds) for sample in held_out]] if held_out else []
        return max(float(self.total(np.array(part))) for part in parts)

    def sensitivities(
        self, sites: Mapping[QuantSite, Rounding], samples: Iterable[int], runtime: Runtime, exact: Collection[str]
    ) -> np.ndarray:
        """The loss on each sample when only one site is quantized, as sites × samples."""
        return np.array(self._remote.call("sensitivities", dict(sites), list(samples), runtime, set(exact)))

    def close(self) -> None:
        self._remote.close()


def _repeatable(model: ir.Model) -> ir.Model:
    freeze_random_ops(copy := copy_model(model))
    return copy

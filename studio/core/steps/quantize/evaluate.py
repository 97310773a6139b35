"""Evaluates candidate models against the float model. Runs in a worker."""

from typing import Any

import numpy as np
import onnx_ir as ir

from studio.core.jobs import report
from studio.core.runtime import Arrays
from studio.core.runtime.ort.session import open_session
from studio.core.steps.quantize.layers import QuantSite
from studio.core.steps.quantize.ranges import ActivationRange
from studio.core.steps.quantize.sensitivity import run_each_site
from studio.core.tasks import task_of
from studio.core.tasks.comparing import TaskAllowances


class Evaluator:
    """Measures the relative L2 error of outputs against the float model's. Samples are indices into `feeds`."""

    def __init__(self, model: ir.Model, ranges: dict[str, ActivationRange], feeds: list[Arrays]) -> None:
        self._model, self._ranges, self._feeds = model, ranges, feeds
        self._logits = task.output if (task := task_of(model)).kind == "next-token" else None
        self._allowances = TaskAllowances(task)
        session = open_session(model)
        self._expected = [
            {name: self._centred(name, output) for name, output in _outputs(session, each).items()} for each in feeds
        ]
        # An empty detection or mask is nearly zero and would inflate any relative error, so the norm has a floor.
        self._min_norms = {
            name: float(np.mean([_norm(each[name]) for each in self._expected])) / 4 for name in self._expected[0]
        }

    def errors(self, candidate: ir.Model, samples: list[int], limit: float) -> list[float]:
        session, errors = open_session(candidate), []
        for sample in samples:
            errors.append(self._error(sample, _outputs(session, self._feeds[sample])))
            if errors[-1] > limit:
                break
        return errors

    def sensitivities(self, sites: list[QuantSite], samples: list[int]) -> list[list[float]]:
        errors: dict[QuantSite, list[float]] = {}
        for site, outputs in run_each_site(self._model, sites, self._ranges, [self._feeds[each] for each in samples]):
            report("Finding the sensitive layers", len(errors) / len(sites))
            errors[site] = [self._error(*each) for each in zip(samples, outputs, strict=True)]
        return [errors[site] for site in sites]

    def _centred(self, name: str, output: np.ndarray) -> np.ndarray:
        """A language model's logits share an offset that changes no answer, and is large enough to hide any error."""
        if name != self._logits:
            return output
        with np.errstate(all="ignore"):
            return np.asarray(output - np.nan_to_num(output.mean(-1, np.float32, keepdims=True), posinf=0, neginf=0))

    def _error(self, sample: int, outputs: Arrays) -> float:
        """Return the largest relative error among the outputs."""
        actual = {name: self._centred(name, output) for name, output in outputs.items()}
        orderings = [({name: self._expected[sample][name] for name in actual}, actual)]
        if self._allowances.any_row_order and all(map(_is_numeric, actual.values())):
            orderings.append(self._allowances.aligned(*orderings[0], approximate=True))
        floors = self._min_norms
        return min(
            max((_relative_error(a[name], b[name], floors[name]) for name in a), default=0.0) for a, b in orderings
        )


def _outputs(session: Any, feeds: Arrays) -> Arrays:
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, feeds), strict=True))


def _is_numeric(output: object) -> bool:
    return isinstance(output, np.ndarray) and output.dtype.kind in "fiub"


def _norm(output: np.ndarray) -> float:
    return float(np.linalg.norm(output[np.isfinite(output)].astype(np.float64))) if _is_numeric(output) else 0.0


def _relative_error(expected: np.ndarray, actual: np.ndarray, min_norm: float) -> float:
    if not _is_numeric(expected):
        return 0.0
    if expected.shape != actual.shape:
        return 1.0
    finite = np.isfinite(expected)
    reference = expected[finite].astype(np.float64)
    error = np.linalg.norm(actual[finite] - reference) / (max(_norm(reference), min_norm) or 1)
    return float(error) if np.isfinite(error) else 1.0

"""What `auto` keeps small: how far the answers move, or the outputs. Runs in a worker.

A loss of 1 is at the limit, and the losses from separate causes nearly add up.
"""

from abc import ABC, abstractmethod
from functools import cache

import numpy as np
import onnx_ir as ir

from studio.core.data import Sample, find_image_input
from studio.core.runtime import Arrays
from studio.core.runtime.ort.local_engine import LocalEngine
from studio.core.tasks import Predictor, task_of
from studio.core.tasks.comparing import TaskAllowances
from studio.core.tasks.facts import Output


class Loss(ABC):
    @abstractmethod
    def of(self, feeds: Arrays, expected: Arrays, actual: Arrays) -> float: ...


class AnswerDrift(Loss):
    """The task's own estimate of what its metric loses."""

    def __init__(self, engine: LocalEngine, feeds: Arrays, outputs: Arrays, points: float) -> None:
        predictor = Predictor(engine)
        predictor.predict(outputs, Sample("", feeds))
        self._task, self._limit = predictor.task, max(points / 100, 1e-9)
        self._image = find_image_input(engine.inputs, engine.preprocessing)
        self._decoder = cache(self._open_decoder)
        self.is_known = self._drift(feeds, outputs, outputs) is not None

    def of(self, feeds: Arrays, expected: Arrays, actual: Arrays) -> float:
        return (self._drift(feeds, expected, actual) or 0.0) / self._limit

    def _drift(self, feeds: Arrays, expected: Arrays, actual: Arrays) -> float | None:
        size = self._image.size_of(feeds[self._image.spec.name]) if self._image else None
        with np.errstate(all="ignore"):
            return self._task.drift(self._decoded(expected, size), self._decoded(actual, size))

    def _decoded(self, outputs: Arrays, size: tuple[int, int] | None) -> Arrays:
        decoder = self._decoder(size, *((name, array.shape, array.dtype.name) for name, array in outputs.items()))
        return decoder.run({spec.name: outputs[spec.name] for spec in decoder.inputs}) if decoder else outputs

    def _open_decoder(
        self, size: tuple[int, int] | None, *outputs: tuple[str, tuple[int, ...], str]
    ) -> LocalEngine | None:
        model = self._task.drift_decoder([Output(*each) for each in outputs], size)
        return LocalEngine(model, "the decoder") if model else None


class OutputError(Loss):
    """The square of the largest relative L2 error among the outputs, over that of `goal`.

    With `of_variation`, an error is relative to how much the output varies among `expected`, and not to its size.
    """

    def __init__(self, model: ir.Model, expected: list[Arrays], goal: float, of_variation: bool = False) -> None:
        self._logits = task.output if (task := task_of(model)).kind == "next-token" else None
        self._allowances, self._goal = TaskAllowances(task), max(goal, 1e-9)
        series = {name: [self._centred(name, each[name]) for each in expected] for name in expected[0]}
        # An empty detection or mask is nearly zero and would inflate any relative error, so the norm has a floor.
        self._min_norms = {name: float(np.mean([*map(_norm, arrays)])) / 4 for name, arrays in series.items()}
        self._max_norms = {name: _variation(arrays) if of_variation else np.inf for name, arrays in series.items()}

    def of(self, feeds: Arrays, expected: Arrays, actual: Arrays) -> float:
        mine, theirs = ({name: self._centred(name, each[name]) for name in actual} for each in (expected, actual))
        orderings = [(mine, theirs)]
        if self._allowances.any_row_order:
            orderings.append(self._allowances.aligned(mine, theirs, approximate=True))
        error = min(max((self._error(name, a[name], b[name]) for name in a), default=0.0) for a, b in orderings)
        return (error / self._goal) ** 2

    def _centred(self, name: str, output: np.ndarray) -> np.ndarray:
        """A language model's logits share an offset that changes no answer, and is large enough to hide any error."""
        if name != self._logits:
            return output
        with np.errstate(all="ignore"):
            return np.asarray(output - np.nan_to_num(output.mean(-1, np.float32, keepdims=True), posinf=0, neginf=0))

    def _error(self, name: str, expected: np.ndarray, actual: np.ndarray) -> float:
        if expected.dtype.kind not in "fiub":
            return 0.0
        if expected.shape != actual.shape:
            return 1.0
        finite = np.isfinite(expected)
        reference = expected[finite].astype(np.float64)
        norm = min(max(_norm(reference), self._min_norms[name]), self._max_norms[name])
        error = np.linalg.norm(actual[finite] - reference) / (norm or 1)
        return float(error) if np.isfinite(error) else 1.0


def _norm(output: np.ndarray) -> float:
    is_numeric = output.dtype.kind in "fiub"
    return float(np.linalg.norm(output[np.isfinite(output)].astype(np.float64))) if is_numeric else 0.0


def _variation(arrays: list[np.ndarray]) -> float:
    """The typical distance of an output from its mean over the samples. Infinite if they cannot show one."""
    if arrays[0].dtype.kind != "f" or len({array.shape for array in arrays}) > 1:
        return np.inf
    mean = sum(array.astype(np.float64) for array in arrays) / len(arrays)
    return float(np.sqrt(np.mean([_norm(array - mean) ** 2 for array in arrays]))) or np.inf

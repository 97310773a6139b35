"""Runs trial models beside the float one. Runs in a worker."""

from typing import Any

import numpy as np
import onnx_ir as ir

from studio.core.compare.metrics import centred, scores_tokens
from studio.core.compare.pairing.detections import LOSSY_SLACK, in_one_order, selects_rows
from studio.core.jobs import report
from studio.core.runtime import Arrays, OnnxEngine
from studio.core.runtime.ort.session import open_session
from studio.core.steps.quantize.layers import Rounding
from studio.core.steps.quantize.ranges import Range
from studio.core.steps.quantize.sensitivity import probe


class Evaluator:
    """Says how far the outputs are from the float model's. Samples are given by their places in `feeds`."""

    def __init__(self, model: ir.Model, ranges: dict[str, Range], feeds: list[Arrays]) -> None:
        self._model, self._ranges, self._feeds = model, ranges, feeds
        self._selects_rows = selects_rows([OnnxEngine(model, "the model")])
        session = open_session(model)
        self._expected = [{name: _plain(output) for name, output in _outputs(session, each).items()} for each in feeds]
        # Where a detector or a mask finds nothing, its output is all but zero, and any error is large beside that.
        self._least_lengths = {
            name: float(np.mean([_length(each[name]) for each in self._expected])) / 4 for name in self._expected[0]
        }

    def errors(self, trial: ir.Model, samples: list[int], limit: float) -> list[float]:
        session, errors = open_session(trial), []
        for sample in samples:
            errors.append(self._error(sample, _outputs(session, self._feeds[sample])))
            if errors[-1] > limit:
                break
        return errors

    def sensitivities(self, roundings: list[Rounding], samples: list[int]) -> list[list[float]]:
        found: dict[Rounding, list[float]] = {}
        for rounding, outputs in probe(self._model, roundings, self._ranges, [self._feeds[each] for each in samples]):
            report("Finding the sensitive layers", len(found) / len(roundings))
            found[rounding] = [self._error(*each) for each in zip(samples, outputs, strict=True)]
        return [found[rounding] for rounding in roundings]

    def _error(self, sample: int, outputs: Arrays) -> float:
        """Of the worst output."""
        got = {name: _plain(output) for name, output in outputs.items()}
        forms = [({name: self._expected[sample][name] for name in got}, got)]
        if self._selects_rows and all(map(_holds_numbers, got.values())):
            forms.append(in_one_order(*forms[0], LOSSY_SLACK))
        least = self._least_lengths
        return min(max((_relative_error(a[name], b[name], least[name]) for name in a), default=0.0) for a, b in forms)


def _outputs(session: Any, feeds: Arrays) -> Arrays:
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, feeds), strict=True))


def _plain(output: np.ndarray) -> np.ndarray:
    return centred(output) if _holds_numbers(output) and scores_tokens(output) else output


def _holds_numbers(output: object) -> bool:
    return isinstance(output, np.ndarray) and output.dtype.kind in "fiub"


def _length(output: np.ndarray) -> float:
    return float(np.linalg.norm(output[np.isfinite(output)].astype(np.float64))) if _holds_numbers(output) else 0.0


def _relative_error(expected: np.ndarray, got: np.ndarray, least_length: float) -> float:
    if not _holds_numbers(expected):
        return 0.0
    if expected.shape != got.shape:
        return 1.0
    finite = np.isfinite(expected)
    wanted = expected[finite].astype(np.float64)
    error = np.linalg.norm(got[finite] - wanted) / (max(_length(wanted), least_length) or 1)
    return float(error) if np.isfinite(error) else 1.0

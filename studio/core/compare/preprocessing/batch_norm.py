"""Tells a model's preprocessing from the running statistics of its first batch norm.

They are the mean and the variance of the first convolution's results in training, which the right candidate reproduces.
The user's pictures may be duller or bluer than those of training, and a wrong candidate may make up for that. So they
are also tried with the colours and the contrast of typical photos, and a candidate is ruled out only by both trials.
A scaling that subtracts each colour's own mean leaves no trace of the channel order, so both orders then fit.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from studio.core.compare.preprocessing.pictures import Pictures
from studio.core.data.candidates import Candidate
from studio.core.data.infer_input_range import first_batch_norm
from studio.core.data.options import SCALINGS
from studio.core.jobs import StudioError, report
from studio.core.model import constant_of, copy_model
from studio.core.runtime import Engine, OnnxEngine
from studio.core.runtime.ort.layers import OnnxModelEngine

_MIN_PICTURES = 8
_TYPICAL_MEAN, _TYPICAL_DEVIATION = np.array(SCALINGS["imagenet"]["mean"], np.float32), 68.0  # of photos' pixels
_MAX_SCALE = 0.25  # as a logarithm; the usual scalings lie 0.69 or more apart
_MAX_SHIFT = 0.25  # in deviations
_CLEAR_FACTOR, _CLEAR_MARGIN = 1.5, 0.03  # by which a shift must exceed the least
_DEAD = 1e-4  # the variance of a filter that training has switched off, beside that of the strong ones


class _Misfit(NamedTuple):
    scale: float  # the logarithm of the deviation over that of training
    shift: float  # of the means, in deviations of training


def fitting_candidates(pictures: Pictures, candidates: list[Candidate]) -> list[Candidate]:
    """Those that the statistics leave possible. Empty if the model has none, or no candidate fits them."""
    engine = pictures.engine
    if not isinstance(engine, OnnxModelEngine) or not first_batch_norm(engine.model):
        return []
    pixels = [pictures.pixels(sample) for sample in pictures.samples]
    if len(pixels) < _MIN_PICTURES:
        return []
    probe, mean, variance = _cut_before_batch_norm(engine.model)
    title = f"the first layer of {engine.title}"
    with suppress(StudioError), engine.sibling(probe, title) or OnnxEngine(probe, title) as first_layer:
        trials = [
            _fitting([_misfit(*_moments(first_layer, pictures, each, view), mean, variance) for each in candidates])
            for view in (pixels, _like_typical_photos(pixels))
        ]
        return [candidates[at] for at in sorted(trials[0] | trials[1])] if all(trials) else []
    return []


def _cut_before_batch_norm(model: ir.Model) -> tuple[ir.Model, np.ndarray, np.ndarray]:
    """The model up to its first batch norm, with that one's running mean and variance."""
    probe = copy_model(model)
    node = first_batch_norm(probe)
    assert node and node.inputs[0]
    mean, variance = (np.asarray(constant_of(value), np.float64) for value in node.inputs[3:5])
    probe.graph.append(copied := ir.node("Identity", [node.inputs[0]]))
    probe.graph.outputs[:] = copied.outputs
    RemoveUnusedNodesPass()(probe)
    return probe, mean, variance


def _like_typical_photos(pixels: list[np.ndarray]) -> list[np.ndarray]:
    means = np.mean([each.mean((0, 2, 3), keepdims=True) for each in pixels], 0)
    deviation = float(np.sqrt(np.mean([np.square(each - means).mean() for each in pixels])))
    typical = _TYPICAL_MEAN.reshape(-1, 1, 1) if means.size == 3 else _TYPICAL_MEAN.mean()
    return [(each - means) * (_TYPICAL_DEVIATION / max(deviation, 1)) + typical for each in pixels]


def _moments(
    first_layer: Engine, pictures: Pictures, candidate: Candidate, pixels: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the variance of each channel, over all the pictures."""
    report("Comparing with the model's batch-norm statistics")
    record, moments = pictures.record(candidate), []
    for sample, each in zip(pictures.samples, pixels, strict=True):
        (result,) = first_layer.run(pictures.prepared(sample, record, each).feeds).values()
        values = result[0].reshape(result.shape[1], -1).astype(np.float32, copy=False)
        moments.append((values.mean(1), np.einsum("ij,ij->i", values, values) / values.shape[1]))
    mean, squares = np.array(moments, np.float64).mean(0)
    return mean, squares - mean**2


def _misfit(mean: np.ndarray, variance: np.ndarray, trained_mean: np.ndarray, trained_variance: np.ndarray) -> _Misfit:
    """The sum of the variances follows the strong, coarse filters, which blur and JPEG leave as they are."""
    live = trained_variance > _DEAD * np.quantile(trained_variance, 0.9)
    if mean.shape != trained_mean.shape or not live.any() or np.all(trained_variance == 1):  # 1 before any training
        return _Misfit(np.inf, np.inf)
    with np.errstate(all="ignore"):
        scale = np.log(variance[live].sum() / trained_variance[live].sum()) / 2
        shift = np.sqrt(np.mean((mean - trained_mean)[live] ** 2 / trained_variance[live]))
    return _Misfit(float(scale), float(shift))


def _fitting(misfits: list[_Misfit]) -> set[int]:
    shifts = {at: misfit.shift for at, misfit in enumerate(misfits) if abs(misfit.scale) <= _MAX_SCALE}
    least = min(shifts.values(), default=np.inf)
    limit = _CLEAR_FACTOR * least + _CLEAR_MARGIN
    return {at for at, shift in shifts.items() if shift <= limit} if least <= _MAX_SHIFT else set()

"""Settles how pictures are prepared: by the record or the user, else by evidence, else by asking."""

from contextlib import suppress
from typing import Any, NamedTuple

import onnx_ir as ir

from studio.core.compare.inputs.adapter import samples_for
from studio.core.compare.preprocessing.batch_norm import fitting_candidates
from studio.core.compare.preprocessing.label_search import LabelEvidence, best_resizing, score_candidates
from studio.core.compare.preprocessing.pictures import Pictures
from studio.core.compare.preprocessing.question import Choice, UnknownPreprocessing, answers_of
from studio.core.compare.scoring.options import DatasetOptions
from studio.core.compare.scoring.runner import Runner
from studio.core.data import FeedOptions, SampleOptions, load_samples, preprocessing_of, set_preprocessing
from studio.core.data.arrays import InputMismatch
from studio.core.data.candidates import Candidate, is_unknown, scaling_candidates
from studio.core.jobs import StudioError, call_in_worker
from studio.core.jobs.wire import resolve
from studio.core.runtime import Engine, OnnxEngine
from studio.core.runtime.engine import Traits
from studio.core.runtime.ort.engine import ONNX_RUNTIME
from studio.core.tasks import record_task


class Settled(NamedTuple):
    settings: dict[str, Any]  # fields of `PreprocessingOptions`, to give beside the user's own
    sentence: str  # how that is known


def settle_preprocessing(
    engine: Engine, data: SampleOptions, runner: Runner | None = None, builds_in: bool = False
) -> Settled | None:
    """What the evidence shows of the preprocessing. Raises `UnknownPreprocessing` unless that is clear.

    None if it is known, or not needed: only pictures need it, unless the caller `builds_in` the preprocessing.
    `runner` is for a caller that has opened `data` for scoring already.
    """
    if not is_unknown(engine.inputs, engine.preprocessing, data):
        return None
    if not (runner.samples.pictures() if runner else _gives_pictures(engine, data)):
        if builds_in:
            candidates = scaling_candidates(engine.inputs, engine.preprocessing, data)
            raise UnknownPreprocessing(engine.title, [Choice(candidate) for candidate in candidates])
        return None
    if runner or type(engine) is not OnnxEngine:
        return _weigh_evidence(engine, data, runner)
    return call_in_worker(
        ONNX_RUNTIME, f"{__name__}:weigh_in_worker", engine.model, engine.title, engine.traits(), data
    )


def settle_for_both(a: Engine, b: Engine, data: SampleOptions) -> Settled | None:
    """For a comparison, in which one side that knows its preprocessing tells the other's."""
    is_open = is_unknown(b.inputs, b.preprocessing, data) and not (a.recorded or b.recorded)
    return settle_preprocessing(a, data) if is_open else None


def record_preprocessing(model: ir.Model, title: str, data: SampleOptions, builds_in: bool = False) -> list[str]:
    """Settle the preprocessing of a model that the caller may change, and write it into its record. Returns notes."""
    if data.leaves_guess(preprocessing_of(model)):
        record_task(model, data)  # its family may have a convention
    with OnnxEngine(model, title) as engine:
        settled = settle_preprocessing(engine, data, builds_in=builds_in)
    given = data.replace(**settled.settings) if settled else data
    set_preprocessing(model, given.merged_over(engine.preprocessing))
    return [settled.sentence] if settled else []


def _gives_pictures(engine: Engine, data: SampleOptions) -> bool:
    with suppress(InputMismatch):  # whoever runs the samples says so
        return bool(load_samples(data.inputs, engine.inputs, engine.preprocessing, data, engine.hints).pictures())
    return False


def weigh_in_worker(model: ir.Model, title: str, traits: Traits, data: SampleOptions) -> Settled:
    """An ONNX model is tried where it runs, so that no tensor crosses between processes."""
    with resolve("studio.core.runtime.ort.concurrent_engine:ConcurrentEngine")(model, title) as engine:
        engine.take_traits(traits)
        return _weigh_evidence(engine, data, None)


def _weigh_evidence(engine: Engine, data: SampleOptions, runner: Runner | None) -> Settled:
    candidates = scaling_candidates(engine.inputs, engine.preprocessing, data)
    samples = runner.samples if runner else samples_for(engine, data)
    labels = score_candidates(runner, candidates) if runner else None
    if runner is None and samples.ground_truth:
        labels = _score_if_labels_fit(engine, data, candidates)
    pictures = Pictures(engine, data, samples)
    left, sources = (labels.leading, [labels.source]) if labels else (candidates, [])
    fitting = fitting_candidates(pictures, candidates) if len(left) > 1 else []
    if both := [candidate for candidate in left if candidate in fitting]:
        left, sources = both, [*sources, "the model's batch-norm statistics"]
    if len(left) > 1:
        raise _question(pictures, candidates, labels, fitting)
    settings, is_tied = best_resizing(labels.runner, left[0]) if labels else (left[0].settings, False)
    record = data.replace(**settings).merged_over(engine.preprocessing)
    assert record
    sentence = (
        f"The model does not say how to prepare a picture. Of {len(candidates)} candidates, judged by "
        f"{' and by '.join(sources)}, one was clearly the best, and was used: {record.sentence()}."
    )
    return Settled(settings, sentence + " Other ways of resizing did about as well." * is_tied)


def _score_if_labels_fit(engine: Engine, data: SampleOptions, candidates: list[Candidate]) -> LabelEvidence | None:
    """Samples for calibrating may lie in folders that are not the model's classes."""
    options = DatasetOptions(dataset=data.inputs, **FeedOptions.from_options(data).given())
    with suppress(StudioError):
        return score_candidates(Runner(engine, options, getattr(engine, "runs_at_once", 1)), candidates)
    return None


def _question(
    pictures: Pictures, candidates: list[Candidate], labels: LabelEvidence | None, fitting: list[Candidate]
) -> UnknownPreprocessing:
    ranked = [candidate for candidate, _ in labels.scores] if labels else candidates
    figures = {candidate.title: figure for candidate, figure in labels.scores} if labels else {}
    choices = [
        Choice(
            candidate,
            answers_of(pictures, candidate, labels.runner if labels else None),
            figures.get(candidate.title, ""),
            candidate in fitting,
        )
        for candidate in sorted(ranked, key=lambda candidate: candidate not in fitting)
    ]
    return UnknownPreprocessing(pictures.engine.title, choices, pictures.thumbnails())

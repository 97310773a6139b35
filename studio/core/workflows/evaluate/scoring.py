"""Scores open engines on a data set."""

from collections.abc import Sequence
from contextlib import closing

import onnx_ir as ir

from studio.core.compare.checking import place_on_gpu
from studio.core.jobs import StudioError, report
from studio.core.jobs.wire import resolve
from studio.core.model.formatting import plural
from studio.core.runtime import Engine
from studio.core.runtime.engine import Traits
from studio.core.tasks.metrics.base import Difference
from studio.core.workflows.evaluate.options import ScoringOptions
from studio.core.workflows.evaluate.result import Evaluation, GalleryItem, ModelScore
from studio.core.workflows.evaluate.runner import Runner, in_parallel
from studio.core.workflows.evaluate.tally import Tally, change_between, count

_SMALLEST_GAIN = 0.005  # in a sample's quality, where answers cannot be compared: half a decibel


def score_in_worker(described: list[tuple[ir.Model, str, Traits]], options: ScoringOptions, draw: bool) -> Evaluation:
    """ONNX models are scored where they run, so that no tensor crosses between processes."""
    open_engine = resolve("studio.core.runtime.ort.concurrent_engine:ConcurrentEngine")
    engines = [open_engine(model, title) for model, title, _ in described]
    for engine, (_, _, traits) in zip(engines, described, strict=True):
        engine.take_traits(traits)
    return score_engines(engines, options, draw)


def score_engines(engines: Sequence[Engine], options: ScoringOptions, draw: bool) -> Evaluation:
    """Without `draw`, the gallery only names its samples."""
    report("Reading the data set")
    notes = [] if options.gpu is None else [place_on_gpu(engine, options.gpu) for engine in engines]
    runners = [Runner(engine, options, getattr(engine, "runs_at_once", 1)) for engine in engines]
    for runner in runners:
        if guessed := options.guess_notes(runner.engine.preprocessing, runner.first):
            raise StudioError(guessed[0])
    _refuse_unlike(runners)
    run = _Pass(runners)
    report("Working out the score")
    scores = [tally.metric.score() for tally in run.tallies]
    qualities = [tally.qualities() for tally in run.tallies]
    models = [
        ModelScore(runner.engine.title, runner.task.spec, score, None, runner.found_task, _notes(runner))
        for runner, score in zip(runners, scores, strict=True)
    ]
    difference, shown = None, sorted(qualities[0], key=qualities[0].__getitem__)
    if len(runners) == 2:
        same_samples = qualities[0].keys() == qualities[1].keys()
        difference, shown = Difference.between(*scores, same_samples=same_samples), run.changed(*qualities)
        notes += (
            [] if same_samples else ["The two models have different classes, and were scored on different samples."]
        )
    gallery = [GalleryItem(run.names[index]) for index in shown[: options.gallery]]
    if unscored := len(run.names) - max(score.samples for score in scores):
        notes.append(f"{plural(unscored, 'sample')} without a label that fits could not be scored.")
    changed = len(shown) if difference else 0
    notes = [*runners[0].samples.notes, *notes]
    return Evaluation(str(options.dataset), models, gallery, difference, changed, run.left_out, notes)


class _Pass:
    """Every sample, once through every model."""

    def __init__(self, runners: list[Runner]) -> None:
        self.tallies = [Tally(runner) for runner in runners]
        self.names: dict[int, str] = {}
        self.left_out: list[str] = []
        self._changes: dict[int, float | None] = {}
        total, threads = len(runners[0].samples), max(runner.runs_at_once for runner in runners) + 1
        stage = f"Scoring {plural(total, 'sample')}"
        answered = in_parallel(lambda index: [runner.answer(index) for runner in runners], range(total), threads)
        with closing(answered):
            for index, results in enumerate(answered):
                report(stage, index / total)
                try:
                    answers = count(self.tallies, index, results)
                except StudioError as error:
                    self.left_out.append(error.message)
                    continue
                self.names[index] = answers[0].sample.name
                if len(runners) == 2:
                    self._changes[index] = change_between(runners, answers)

    def changed(self, before: dict[int, float], after: dict[int, float]) -> list[int]:
        """The samples whose answers changed; first those that it made most better or worse."""
        gains = {index: abs(after.get(index, 0) - before.get(index, 0)) for index in self._changes}
        found = [
            at for at, change in self._changes.items() if (gains[at] >= _SMALLEST_GAIN if change is None else change)
        ]
        return sorted(found, key=gains.__getitem__, reverse=True)


def _refuse_unlike(runners: list[Runner]) -> None:
    first, last = runners[0], runners[-1]
    if type(first.metric()) is not type(last.metric()) or first.task.kind != last.task.kind:
        raise StudioError(
            f"{first.engine.title} and {last.engine.title} cannot be scored side by side: the task of one is "
            f"“{first.task.title}”, and that of the other “{last.task.title}”.",
            "Evaluate each by itself, or correct the task that is wrong.",
        )
    if len(first.samples) != len(last.samples):
        raise StudioError(
            f"{first.engine.title} can take {plural(len(first.samples), 'sample')} of the data set, and "
            f"{last.engine.title} {len(last.samples):,}.",
            "Choose data that suits both, or evaluate each by itself.",
        )


def _notes(runner: Runner) -> list[str]:
    notes = [runner.engine.remark] if runner.engine.remark else []
    if runner.found_task:
        notes.append(
            f"The model does not say what it does. Its task, “{runner.task.title}”, was taken from the labels."
        )
    return notes

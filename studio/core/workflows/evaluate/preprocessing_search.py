"""Finds a model's unknown preprocessing, by scoring the candidates on a part of the labelled data."""

import shlex
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import Any, NamedTuple

import numpy as np

from studio.core.data.candidates import Candidate, resizing_candidates, scaling_candidates
from studio.core.jobs import StudioError, report
from studio.core.model.formatting import plural
from studio.core.tasks.metrics.base import Score
from studio.core.tasks.metrics.uncertainty import is_clearly_better
from studio.core.workflows.evaluate.runner import Answer, Runner, in_parallel
from studio.core.workflows.evaluate.summary import figure_text
from studio.core.workflows.evaluate.tally import Tally, count

# The numbers of samples after which the candidates that clearly trail are dropped.
_SCALING_ROUNDS, _RESIZING_ROUNDS = (16, 32, 64, 128, 256, 512, 1024), (32, 64, 128)


class Trial(NamedTuple):
    candidate: Candidate
    score: Score

    @property
    def figure(self) -> str:
        return figure_text(self.score.value, self.score.unit)


class UnknownPreprocessing(StudioError):
    """The labels do not show which candidate is the model's own."""

    def __init__(self, title: str, trials: list[Trial]) -> None:
        super().__init__(
            f"{title} does not say how to prepare a picture, and on this data no candidate is clearly the best.",
            "Choose the one that it was trained with, or use more labelled pictures, of several classes.",
        )
        self.trials = trials  # the best first


def find_preprocessing(runner: Runner) -> tuple[dict[str, Any], str] | None:
    """The options that prepare a picture as the model wants, and a sentence on how that is known.

    None if nothing is unknown. Raises `UnknownPreprocessing` unless one scaling is clearly better than every other.
    """
    engine, given = runner.engine, runner.options
    scalings = scaling_candidates(engine.inputs, engine.preprocessing, given) if runner.first.picture else []
    if not scalings:
        return None
    race = _Race(runner, scalings, _SCALING_ROUNDS, "Finding how pixels are scaled")
    trials = race.trials()
    if len(race.running) > 1 or _has_collapsed(runner, trials[0].score):
        raise UnknownPreprocessing(engine.title, trials)
    scaling = trials[0].candidate
    others = resizing_candidates(engine.preprocessing, given)
    resizings = [scaling, *(Candidate(scaling.title, scaling.settings | other.settings) for other in others)]
    running = _Race(runner, resizings, _RESIZING_ROUNDS, "Finding how pictures are resized").running if others else [0]
    settings = resizings[0 if 0 in running else running[0]].settings
    record = given.replace(**settings).merged_over(engine.preprocessing)
    assert record
    sentence = (
        f"The model does not say how to prepare a picture. Of {len(scalings)} candidates, tried on up to "
        f"{plural(race.sample_count, 'picture')}, one was clearly the best, and was used: {record.sentence()}."
    )
    return settings, sentence + " Other ways of resizing did about as well." * (len(running) > 1)


def as_flags(settings: dict[str, Any]) -> str:
    return " ".join(f"--{name.replace('_', '-')} {_value_text(value)}" for name, value in settings.items())


def as_step(settings: dict[str, Any]) -> str:
    return " ".join(["set-preprocessing", *(f"{name}={_value_text(value)}" for name, value in settings.items())])


def _value_text(value: Any) -> str:
    return shlex.quote(",".join(map(str, value)) if isinstance(value, tuple) else str(value).replace(", ", ","))


def _has_collapsed(runner: Runner, score: Score) -> bool:
    """A classifier that is fed wrongly gives one class for everything, which wins on data of mostly that class."""
    return runner.task.kind == "classification" and sum(each.value > 0 for each in score.classes) < 2


class _Race:
    """Scores candidates on ever more samples, until one is left or the rounds are over."""

    def __init__(self, runner: Runner, candidates: list[Candidate], rounds: Sequence[int], stage: str) -> None:
        self._runner, self._candidates = runner, candidates
        self._runners = [runner.prepared_with(each.settings) for each in candidates]
        self._tallies = [Tally(each) for each in self._runners]
        self.running = list(range(len(candidates)))  # the best first
        self.sample_count = 0
        order = np.random.default_rng(0).permutation(len(runner.samples))[: rounds[-1]].tolist()
        for number, end in enumerate(rounds):
            if len(self.running) > 1 and (indices := order[self.sample_count : end]):
                with closing(in_parallel(self._answers, indices, runner.runs_at_once + 1)) as answered:
                    for at, (index, answers) in enumerate(zip(indices, answered, strict=True)):
                        report(stage, (number + at / len(indices)) / len(rounds))
                        with suppress(StudioError):  # scoring the whole data set will name it
                            count([self._tallies[each] for each in self.running], index, answers)
                self.sample_count += len(indices)
                self._drop_trailing()

    def trials(self) -> list[Trial]:
        """Raises if the data has no labels for the task."""
        trials = [
            Trial(each, tally.metric.score()) for each, tally in zip(self._candidates, self._tallies, strict=True)
        ]
        dropped = [trial for at, trial in enumerate(trials) if at not in self.running]
        dropped.sort(key=lambda trial: trial.score.value, reverse=not trials[0].score.lower_is_better)
        return [*(trials[at] for at in self.running), *dropped]

    def _answers(self, index: int) -> list[Answer | StudioError]:
        return Runner.answers_to_one_picture([self._runners[at] for at in self.running], index)

    def _drop_trailing(self) -> None:
        rated = {at: self._tallies[at].qualities() for at in self.running}
        indices = list({index for qualities in rated.values() for index in qualities})
        qualities = {at: np.array([each.get(index, 0.0) for index in indices]) for at, each in rated.items()}
        ranked = sorted(qualities, key=lambda at: -qualities[at].sum())
        self.running = [at for at in ranked if not is_clearly_better(qualities[ranked[0]], qualities[at])]

"""What is said of a result after running it beside its source, and the one function that decides it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

# What a step or a conversion means to do to the results.
Effect = Literal["preserves", "loses precision", "changes"]
VerdictKind = Literal["same", "close", "edited", "different", "not checked"]

DEFAULT_MAX_DROP = 2.0  # points of the task's metric
MAX_CHANGED_ANSWERS = 0.1
SMALL_ERROR, LARGE_ERROR = 0.1, 1.0  # as fractions of how much an output varies


@dataclass(frozen=True)
class Verdict:
    kind: VerdictKind
    sentence: str  # "Same results as model.pth (largest difference 3e-06)."

    def __str__(self) -> str:
        return self.sentence


@dataclass(frozen=True)
class Evidence:
    """What a comparison found. The defaults are those of two models that are shown to be the same."""

    approximate: bool = False  # precision was given up on purpose, or both sides work in integers
    fault: bool = False  # a layer differs from the same input, an output is missing, or B fails
    within_rounding: bool = True  # every part of every output
    layers_verified: bool = False  # each layer agrees within its own rounding, given the same input
    own_noise: bool = False  # a quantized source differs as much from itself when its input moves by a step
    blank: bool = False  # the outputs did not react to the input, or the model found nothing
    unreached: bool = False  # no input exercised a place where the graphs differ, or a branch that only one shows
    real_data: bool = False
    far_off: bool = False  # the outputs do not resemble each other at all
    answers_kept: bool | None = None  # None without a task, or without real data
    one_answer: bool = False  # the source gives the same answer to every sample
    error: float | None = None  # of the worst part of an output, over how much it varies; None if not comparable


def decide(evidence: Evidence) -> tuple[VerdictKind, str]:
    """The verdict, and the name of the rule that gave it. It may say less than is true, and never more."""
    if evidence.fault:
        return "different", "fault"
    if evidence.within_rounding:
        if evidence.unreached:
            return "not checked", "unreached"
        return ("not checked", "blank") if evidence.blank else ("same", "rounding")
    if not evidence.approximate:
        return ("not checked", "unstable") if evidence.layers_verified else ("different", "outputs")
    kind, rule = _decide_approximate(evidence)
    return ("not checked", "unreached") if kind == "close" and evidence.unreached else (kind, rule)


def _decide_approximate(evidence: Evidence) -> tuple[VerdictKind, str]:
    error, is_rounding = evidence.error, evidence.layers_verified or evidence.own_noise
    if evidence.answers_kept is False:
        return ("not checked", "unstable") if is_rounding else ("different", "answers")
    if evidence.blank:
        return "not checked", "blank"
    if evidence.answers_kept:  # a constant would keep the answers of samples that all have the same one
        limit = SMALL_ERROR if evidence.one_answer else LARGE_ERROR
        is_telling = error is None or error < limit or evidence.layers_verified
        return ("close", "answers") if is_telling else ("not checked", "uniform")
    if error is not None and error <= SMALL_ERROR:
        return "close", "variation"
    if is_rounding:  # that explains the error, and does not show that the answers survive it
        return "not checked", "unstable"
    if error is None or not (evidence.real_data or (evidence.far_off and error >= LARGE_ERROR)):
        return "not checked", "needs data"
    return "different", "variation"


def combined_effect(effects: Iterable[Effect]) -> Effect:
    order: list[Effect] = ["preserves", "loses precision", "changes"]
    return max(effects, key=order.index, default="preserves")

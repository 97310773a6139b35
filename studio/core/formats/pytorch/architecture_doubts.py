"""Tests the architecture that a checkpoint is run as.

Strides and activations are not in the weights, and an export agrees with whichever network was built, so the check
that follows a conversion cannot find a wrong one.
"""

import math

import numpy as np

from studio.core.compare import samples_for
from studio.core.data import SampleOptions, Samples
from studio.core.data.annotations import Label
from studio.core.formats.pytorch.engine import TorchEngine
from studio.core.formats.pytorch.planning import Assumption
from studio.core.formats.pytorch.torchvision_detectors import detector_task
from studio.core.formats.pytorch.worker_messages import BatchNormEvidence
from studio.core.jobs import StudioError, log, report
from studio.core.model.specs import format_shape
from studio.core.runtime import Arrays, Engine
from studio.core.tasks.classes import ClassNames, LabelMap
from studio.core.tasks.metrics.uncertainty import wilson_interval

ONLY_RECOGNISED = "The architecture was recognised from the weights, which cannot show strides and activations."

_MAX_SMALL_SIDE = 128  # networks for pictures up to this size often have strides taken out
_MIN_LABELLED, _MAX_LABELLED = 8, 48
_NEAR_CHANCE = 0.1  # of the way from guessing to being always right
_FAR_FROM_CHANCE = 0.6


class DoubtfulArchitecture(StudioError):
    """The user must confirm the architecture, or give the network's code."""

    hint = ""  # another possible cause, and what to do about it
    is_evidence = False  # whether something speaks against it, so that naming it is not enough


def check_architecture(assumed: Assumption, engine: TorchEngine, example: Arrays) -> None:
    """Raise if the batch-norm statistics, or an unusual picture size, cast doubt on the architecture."""
    if detector_task(assumed.name):  # its batch norms are frozen in training, so they have recorded nothing
        return
    report("Testing the architecture")
    size = next(iter(example.values())).shape[2:]
    usual_scale = math.sqrt(math.prod(assumed.usual_size) / math.prod(size)) if assumed.usual_size else 1
    feeds = {name: feed[:1] for name, feed in example.items()} if len(example) == 1 else example
    evidence: BatchNormEvidence = engine.network.call("batch_norm_evidence", feeds, usual_scale)
    if evidence.activation:
        reason = f"its batch-norm statistics suit another activation better, such as {evidence.activation}"
        raise _doubt(assumed, reason)
    if evidence.scale != 1 and assumed.usual_size:
        cause = (
            "smaller strides, or on pictures larger" if evidence.scale > 1 else "other strides, or on pictures smaller"
        )
        reason = f"its batch-norm statistics show that it was trained with {cause} than {format_shape(size)}"
        raise _doubt(assumed, reason, "If only the size differs, give the one that it was trained at (--input). ")
    is_borne_out = size == assumed.stated_size and evidence.fits
    if not (assumed.is_named or is_borne_out) and usual_scale >= 2 and max(size, default=0) <= _MAX_SMALL_SIDE:
        reason = (
            f"that is made for pictures of {format_shape(assumed.usual_size)}, and networks for "
            f"{format_shape(size)} often have other strides, which the weights cannot show"
        )
        raise _doubt(assumed, reason, is_evidence=False)


def check_accuracy(assumed: Assumption, engine: Engine, data: SampleOptions) -> None:
    """Raise if a classifier does no better than guessing on labelled samples."""
    try:
        hits, total, classes = _count_right(engine, samples_for(engine, data))
    except StudioError as error:  # what is wrong with the data is for its own reader to say
        log(str(error))
        return
    if total < _MIN_LABELLED or hits / total > _above_chance(classes, _NEAR_CHANCE):
        return
    if wilson_interval(hits, total)[1] < _above_chance(classes, _FAR_FROM_CHANCE):
        reason = f"it gets {hits} of {total} labelled samples right, which is no better than guessing"
        raise _doubt(assumed, reason, "Check the labels, and how pictures are prepared (--mean, --std). ")


def _count_right(engine: Engine, samples: Samples) -> tuple[int, int, int]:
    """The right answers, the samples tried and the classes. It stops once the answers are clearly no guesses."""
    shuffled = np.random.default_rng(0).permutation(len(samples))[: _MAX_LABELLED if samples.ground_truth else 0]
    maps: list[LabelMap] = []
    answers: list[tuple[int, Label]] = []
    hits = total = classes = 0
    for sample in samples.chosen(shuffled.tolist()):
        if sample.label is None:
            continue
        report("Trying the architecture on the labelled data", len(answers) / len(shuffled))
        scores = next(iter(engine.run(sample.feeds).values()))
        if scores.ndim != 2 or scores.shape[1] < 2:
            break
        if not maps:
            classes = scores.shape[1]
            first = LabelMap(ClassNames.own(engine.class_names, classes), samples.label_names, classes)
            maps = [first, *first.renumbered()]
        answers.append((int(scores[0].argmax()), sample.label))
        hits, total = _best_count(answers, maps)
        if total >= _MIN_LABELLED and wilson_interval(hits, total)[0] > _above_chance(classes, _NEAR_CHANCE):
            break
    return hits, total, classes


def _above_chance(classes: int, share: float) -> float:
    return 1 / classes + share * (1 - 1 / classes)


def _best_count(answers: list[tuple[int, Label]], maps: list[LabelMap]) -> tuple[int, int]:
    """The right answers and the samples of known classes, under the numbering of the classes that suits best."""
    pairs = ([(answer, numbers(label)) for answer, label in answers] for numbers in maps)
    return max((sum(a == b for a, b in each), sum(b is not None for _, b in each)) for each in pairs)


def _doubt(assumed: Assumption, reason: str, hint: str = "", is_evidence: bool = True) -> DoubtfulArchitecture:
    flags = f"--arch {assumed.name}{' --trust-arch' if is_evidence else ''}"
    error = DoubtfulArchitecture(
        f"The weights fit {assumed.name}, but it may not be the network that they were trained as: {reason}.",
        f"{hint}If the network was changed, give the code that trained it: --arch FILE.py:CALLABLE. If you are "
        f"sure that it is right, confirm it: {flags}",
    )
    error.hint, error.is_evidence = hint, is_evidence
    return error

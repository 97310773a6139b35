"""Preprocessing is known or asked for: nothing is calibrated, scored or built in on a guess."""

from studio.core.compare.preprocessing.question import Choice, UnknownPreprocessing
from studio.core.compare.preprocessing.settle import (
    Settled,
    record_preprocessing,
    settle_for_both,
    settle_preprocessing,
)

__all__ = [
    "Choice",
    "Settled",
    "UnknownPreprocessing",
    "record_preprocessing",
    "settle_for_both",
    "settle_preprocessing",
]

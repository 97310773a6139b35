"""A few of the user's pictures, ready to be prepared as each candidate says."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from studio.core.data import Preprocessing, PreprocessingOptions, Sample, Samples, find_image_input
from studio.core.data.candidates import Candidate
from studio.core.data.thumbnails import as_jpeg, thumbnail
from studio.core.jobs import StudioError, check_cancelled
from studio.core.runtime import Engine

if TYPE_CHECKING:
    from PIL.Image import Image

_MAX_PICTURES, _SHOWN_PICTURES = 16, 3
_SHOWN_SIDE = 256  # pixels; ten stand side by side, and what is drawn on a larger one would be too fine


class Pictures:
    """`samples` were loaded for `engine` with the options `given`, and so on a guess, which is undone here."""

    def __init__(self, engine: Engine, given: PreprocessingOptions, samples: Samples) -> None:
        form = find_image_input(engine.inputs, given.merged_over(engine.preprocessing))
        assert form
        self.engine, self._given, self._form, self._all = engine, given, form, samples.pictures()

    @cached_property
    def samples(self) -> list[Sample]:
        chosen, readable = self._all.spread(_MAX_PICTURES), []
        for index in range(len(chosen)):
            check_cancelled()
            with suppress(StudioError):  # a damaged file tells nothing
                readable.append(chosen[index])
        return readable

    @cached_property
    def shown(self) -> list[tuple[Sample, Image]]:
        """Those that the user sees: the first, and others far from it."""
        chosen = self.samples[:: max(len(self.samples) // _SHOWN_PICTURES, 1)][:_SHOWN_PICTURES]
        return [(sample, thumbnail(sample.picture, _SHOWN_SIDE)) for sample in chosen if sample.picture]

    def thumbnails(self) -> list[tuple[str, bytes]]:
        return [(sample.name, as_jpeg(image)) for sample, image in self.shown]

    def record(self, candidate: Candidate) -> Preprocessing:
        record = self._given.replace(**candidate.settings).merged_over(self.engine.preprocessing)
        assert record
        return record

    def pixels(self, sample: Sample) -> np.ndarray:
        return self._form.pixels(sample.feeds[self._form.spec.name])

    def prepared(self, sample: Sample, record: Preprocessing, pixels: np.ndarray) -> Sample:
        feed = replace(self._form, record=record).feed(pixels)
        return replace(sample, feeds=sample.feeds | {self._form.spec.name: feed})

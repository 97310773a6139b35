"""Test data for two sides at once, each in its own form and at sizes that really run."""

import dataclasses
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property

import numpy as np

from studio.core.compare.pairing.layouts import channel_permutations
from studio.core.compare.pairing.names import by_name_or_place
from studio.core.data import DynamicSizes, Preprocessing, Sample, SampleOptions, Samples, load_samples
from studio.core.data.arrays import InputMismatch, shape_matches
from studio.core.data.images import find_image_input, is_fixed
from studio.core.data.loading import SampleLoader
from studio.core.data.synthetic import shapes_for
from studio.core.jobs import StudioError
from studio.core.model import TensorSpec
from studio.core.runtime.engine import Arrays, Engine
from studio.core.runtime.qparams import dequantized, needs_requantization

# Side of a picture, and length of anything else. Sound models often take only one of the longer lengths.
_FALLBACKS = ((256, 512), (320, 576), (640, 16000), (128, 1), (512, 1024), (384, 256), (299, 3000), (32, 80))


def samples_for(engine: Engine, options: SampleOptions) -> Samples:
    """The samples that `options` name, at sizes that the engine can take."""
    if endless := endless_loop(engine, options):
        raise endless
    adapter = InputAdapter(engine, engine, engine.preprocessing, engine.preprocessing)
    if len(list(adapter.sizes_to_try(options))) > 1:
        with suppress(EngineFailure):  # whoever runs the samples will hear of it
            return adapter.load(options, lambda sample: run_side(engine, sample.feeds))[0]
    return adapter.load(options)[0]


def endless_loop(engine: Engine, data: SampleOptions | Samples) -> StudioError | None:
    """The error to raise if synthetic inputs could keep the model's loop from ever ending."""
    if not engine.loop_settings or not isinstance(data, SampleOptions) or data.inputs:
        return None
    return StudioError(
        f"With made-up values for {' and '.join(engine.loop_settings)}, the model's loop might never end.",
        "Give test data of its own (--inputs).",
    )


class EngineFailure(Exception):
    """An engine failed, as opposed to the test data being unusable."""

    def __init__(self, engine: Engine, error: StudioError) -> None:
        self.engine, self.error = engine, error


def run_side(engine: Engine, feeds: Arrays) -> Arrays:
    try:
        return {name: np.asarray(value) for name, value in engine.run(feeds).items()}
    except StudioError as error:
        raise EngineFailure(engine, error) from error


def input_adapters(a: Engine, b: Engine, swap_channels: bool) -> list["InputAdapter"]:
    """The adapter for the recorded preprocessing, then others to try where a record is missing or was corrected."""
    first, second = a.preprocessing, b.preprocessing
    if first and second and (_yields(first) or _yields(second)):
        first, second = (None, second) if _yields(first) else (first, None)
    known = (_for_floats(first, a, b) or _for_floats(second, b, a) or _implied_record(a, b) or Preprocessing()).replace(
        layout=None
    )
    records = [(first or known, second or known)]
    if known.in_graph and not (first and second):
        bare = known.replace(in_graph=False)
        records += [(first or guess, second or guess) for guess in (bare, _other_order(bare))]
    elif first and second and _differ_only_in_scaling(alike := first.with_order(second.channel_order), second):
        records.append((first, alike.replace(layout=second.layout)))
    if swap_channels:
        records = [(mine, theirs.with_order(_other_order(mine).channel_order)) for mine, theirs in records]
    return [InputAdapter(a, b, *pair) for pair in records]


def _yields(record: Preprocessing) -> bool:
    """Whether it is all a guess. A reader that guesses the scaling may still know the layout and the channel order."""
    return record.is_guess and record.layout is None and record.channel_order == "RGB"


def _for_floats(record: Preprocessing | None, owner: Engine, other: Engine) -> Preprocessing | None:
    """A quantized input's record leads to its integers. A float input takes the real numbers that those stand for."""
    mine, theirs = (find_image_input(side.inputs, record) for side in (owner, other))
    if not (
        record and mine and theirs and "float" in theirs.spec.dtype and (scale := owner.scales.get(mine.spec.name))
    ):
        return record
    mean, std = (np.ravel(numbers) for numbers in np.broadcast_arrays(*mine.scaling(1, 1)))
    return record.replace(mean=tuple((mean + scale.zero * std).tolist()), std=tuple((std / scale.step).tolist()))


def _differ_only_in_scaling(first: Preprocessing, second: Preprocessing) -> bool:
    return first.in_graph == second.in_graph and (first.mean, first.std) != (second.mean, second.std)


def _implied_record(a: Engine, b: Engine) -> Preprocessing | None:
    """The preprocessing that a quantized image input's scale and zero point imply for its float original."""
    for side in (a, b):
        if (form := find_image_input(side.inputs)) and (scale := side.scales.get(form.spec.name)):
            return scale.as_preprocessing(form.spec.dtype) if form.spec.dtype in ("int8", "uint8") else None
    return None


def in_types_of(engine: Engine, feeds: Arrays) -> Arrays:
    specs = [spec for spec in engine.inputs if spec.name in feeds]
    return feeds | {spec.name: _as_type(feeds[spec.name], spec) for spec in specs}


def _as_type(feed: np.ndarray, spec: TensorSpec) -> np.ndarray:
    return feed if feed.dtype.hasobject else np.asarray(feed, spec.dtype, order="C")


def _other_order(record: Preprocessing) -> Preprocessing:
    return record.with_order("BGR" if record.channel_order == "RGB" else "RGB")


class InputAdapter:
    """Loads samples for A, and converts them to B's names, layout, dtype and preprocessing."""

    def __init__(
        self, a: Engine, b: Engine, record_a: Preprocessing | None = None, record_b: Preprocessing | None = None
    ) -> None:
        self.a, self.b = a, b
        self._records = record_a, record_b
        self._record = record_a if record_a and b.preprocessing else a.preprocessing
        self.image_a, self.image_b = find_image_input(a.inputs, record_a), find_image_input(b.inputs, record_b)
        if self._record is None and self.image_a and "float" in self.image_a.spec.dtype:
            self._record = _implied_record(a, b)
        self.hints = a.hints.over(b.hints)
        self.partners = by_name_or_place(*([spec.name for spec in side.inputs] for side in (a, b)))
        if not self.partners and a.inputs and b.inputs:
            self.partners = {a.inputs[0].name: b.inputs[0].name}
        self._specs_b = {spec.name: spec for spec in b.inputs}
        self.inputs = [self._narrowed(spec) for spec in a.inputs]
        if a.recorded and not a.inputs:  # outputs alone, which came from B's inputs
            self.inputs, self.partners = b.inputs, {spec.name: spec.name for spec in b.inputs}

    @property
    def swaps_colours(self) -> bool:
        first, second = self.image_a, self.image_b
        return bool(first and second and first.record.channel_order != second.record.channel_order)

    @property
    def moves_channels(self) -> bool:
        return bool(self.image_a and self.image_b and self.image_a.layout != self.image_b.layout)

    def load(
        self, options: SampleOptions, try_out: Callable[[Sample], object] = lambda sample: None
    ) -> tuple[Samples, DynamicSizes]:
        """Load the samples at the first sizes at which `try_out` does not raise `EngineFailure`."""
        failure = None
        tried = []
        for sizes in self.sizes_to_try(options):
            samples = self.load_at(options, sizes)
            first = samples[0]
            if (shapes := [feed.shape for feed in first.feeds.values()]) in tried:
                continue
            tried.append(shapes)
            try:
                try_out(first)
            except EngineFailure as error:
                failure = failure or error
            else:
                return samples, sizes
        assert failure
        raise failure

    def load_at(self, options: SampleOptions, sizes: DynamicSizes | None) -> Samples:
        try:
            return load_samples(options.inputs, self.inputs, self._record, options, self.hints, sizes)
        except InputMismatch:
            if self.a is not self.b:
                with suppress(InputMismatch):  # arrays may have been saved in B's form
                    stored = load_samples(options.inputs, self.b.inputs, self._records[1], options, self.hints, sizes)
                    return stored.changed(self.reversed.for_b)
            raise

    def loader(self, options: SampleOptions, sizes: DynamicSizes | None = None) -> SampleLoader:
        return SampleLoader(self.inputs, options.merged_over(self._record), self.hints, sizes)

    def sizes_to_try(self, options: SampleOptions) -> Iterator[DynamicSizes]:
        usual = self.loader(options).sizes
        keeps_picture = options.picture_size is not None
        others = [
            dataclasses.replace(usual, length=length) if keeps_picture else DynamicSizes(1, side, side, length)
            for side, length in _FALLBACKS
        ]
        return self._distinct([usual, *others])

    def second_sizes(self, options: SampleOptions, first: DynamicSizes, avoided: Arrays) -> Iterator[DynamicSizes]:
        """Sizes that change every open dimension, then those that change fewer."""
        candidates = []
        for base in (first, *self.sizes_to_try(options)):
            wider = DynamicSizes(1, base.height + 32, base.width + 64, base.length + max(base.length // 2, 1))
            candidates += [dataclasses.replace(wider, batch=3), dataclasses.replace(base, batch=3), wider]
        return self._distinct([*candidates, first], {name: feed.shape for name, feed in avoided.items()})

    def odd_sizes(self, first: DynamicSizes, avoided: Arrays) -> Iterator[DynamicSizes]:
        """Sizes that no stride divides, if they change any input."""
        odd = DynamicSizes(1, (first.height + 8) | 1, (first.width + 14) | 1, (first.length + 2) | 1)
        return self._distinct([odd], {name: feed.shape for name, feed in avoided.items()})

    def for_b(self, feeds: Arrays) -> Arrays:
        translated = {theirs: self._translated(mine, feeds[mine]) for mine, theirs in self.partners.items()}
        if len(translated) == len(self.b.inputs):
            return translated
        return SampleLoader(self.b.inputs, self._records[1], self.hints).synthetic().feeds | translated

    @cached_property
    def reversed(self) -> "InputAdapter":
        return InputAdapter(self.b, self.a, self._records[1], self._records[0])

    def _distinct(self, candidates: list[DynamicSizes], *seen: object) -> Iterator[DynamicSizes]:
        known, picture = list(seen), find_image_input(self.inputs, self._record)
        for sizes in candidates:
            if (shapes := shapes_for(self.inputs, picture, sizes)) not in known:
                known.append(shapes)
                yield sizes

    def _is_image(self, name: str) -> bool:
        first, second = self.image_a, self.image_b
        return bool(first and second and (name, self.partners.get(name)) == (first.spec.name, second.spec.name))

    def _narrowed(self, spec: TensorSpec) -> TensorSpec:
        """A's input, with the dimensions that only B fixes filled in."""
        theirs = self._specs_b[self.partners[spec.name]].shape if spec.name in self.partners else None
        if theirs is None or (spec.shape is not None and len(theirs) != len(spec.shape)):
            return spec
        if self._is_image(spec.name) and self.moves_channels and self.image_b:
            *batch, first, middle, last = theirs
            theirs = (*batch, middle, last, first) if self.image_b.layout == "NCHW" else (*batch, last, first, middle)
        pairs = zip(spec.shape or theirs, theirs, strict=True)
        return dataclasses.replace(
            spec, shape=tuple(other if is_fixed(other) and not is_fixed(size) else size for size, other in pairs)
        )

    def _translated(self, name: str, feed: np.ndarray) -> np.ndarray:
        spec, first, second = self._specs_b[self.partners[name]], self.image_a, self.image_b
        fitting = spec.shape is None or shape_matches(feed.shape, spec.shape)
        mine, theirs = self.a.scales.get(name), self.b.scales.get(spec.name)
        is_built_in = any(form and form.record.in_graph for form in (first, second))
        if needs_requantization(mine, feed.dtype, theirs, np.dtype(spec.dtype)) and not (
            self.swaps_colours or is_built_in
        ):
            feed = theirs.stored(dequantized(feed, mine), np.dtype(spec.dtype)) if theirs else dequantized(feed, mine)
        elif first and second and self._is_image(name) and not (fitting and first.takes_the_same_as(second)):
            return second.feed(second.resampled(first.pixels(feed)))
        if spec.shape is not None and not fitting:
            moved = (feed.transpose(axes) for axes in channel_permutations(feed.ndim))
            feed = next((each for each in moved if shape_matches(each.shape, spec.shape)), feed)
            if spec.is_static and feed.size == np.prod(np.array(spec.shape)):
                feed = feed.reshape(np.array(spec.shape, int))
        return _as_type(feed, spec)

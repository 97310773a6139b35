"""Inputs beyond the test data. Each has a description, by which it can be made again."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain

from studio.core.compare.inputs.adapter import InputAdapter
from studio.core.compare.inputs.variants import extremes, is_small, mixed_with_noise, scaled, variants
from studio.core.data import DynamicSizes, SampleOptions
from studio.core.jobs import RESOURCES, StudioError
from studio.core.runtime.engine import Arrays

Described = Iterator[tuple[str, Arrays]]
_FADING_STEPS, _FINE_STEPS = 8, 48
_VARIED, _SYNTHETIC, _PICTURES = 3, 7, 5


def feeds_of_sizes(adapter: InputAdapter, options: SampleOptions, sizes: DynamicSizes | None) -> Arrays:
    return adapter.loader(options, sizes).synthetic(seed=1).feeds


@dataclass(frozen=True)
class ExtraInputs:
    adapter: InputAdapter
    options: SampleOptions
    sizes: DynamicSizes | None
    first: Arrays  # the feeds of the first sample

    def variants(self) -> Described:
        return self._exact_for_both(variants(self.first, self._held, (self.adapter.a, self.adapter.b)))

    def for_branches(self) -> Described:
        """All that may lead into a branch that the test data does not."""
        far = self._exact_for_both(extremes(self.first, self._held))
        return chain(self.variants(), self.varied() if self.adapter.a.loop_settings else self.unlike_the_first(), far)

    def fading(self) -> Described:
        """Down to a tenth, in finer steps where the input is small."""
        steps = _FINE_STEPS if is_small(self.first, self._held) else _FADING_STEPS
        return scaled(self.first, self._held, [round(0.1 ** (step / steps), 3) for step in range(1, steps + 1)])

    def varied(self) -> Described:
        return mixed_with_noise(self.first, self._held, _VARIED)

    def synthetic(self) -> Described:
        with suppress(StudioError):
            loader = self.adapter.loader(self.options, self.sizes)
            for seed in range(2, _SYNTHETIC + 2):
                yield f"other made-up values ({seed})", loader.synthetic(seed=seed).feeds

    def pictures(self) -> Described:
        """The sample model's shapes, whose sharp edges wake some models that patches of colour do not."""
        if self.adapter.image_a:
            with suppress(StudioError):
                options = self.options.replace(inputs=str(RESOURCES / "sample" / "pictures"))
                for sample in self.adapter.load_at(options, self.sizes).spread(_PICTURES):
                    yield f"the bundled picture {sample.name}", sample.feeds

    def unlike_the_first(self) -> Described:
        return chain(self.varied(), self.synthetic(), self.pictures())

    @property
    def _held(self) -> Arrays:
        """The inputs that keep their values. With other ones, a loop might never end."""
        return self.adapter.hints.values | {name: self.first[name] for name in self.adapter.a.loop_settings}

    def _exact_for_both(self, inputs: Described) -> Described:
        """Where B takes float16, values that it cannot hold would be another input than A's."""
        halves = {spec.name for spec in self.adapter.b.inputs if spec.dtype == "float16"}
        rounded = [name for name, other in self.adapter.partners.items() if other in halves]
        for description, feeds in inputs:
            yield (
                description,
                feeds | {name: feeds[name].astype("float16").astype(feeds[name].dtype) for name in rounded},
            )

    def described_as(self, description: str) -> Arrays:
        return next(feeds for said, feeds in chain(self.for_branches(), self.fading()) if said == description)

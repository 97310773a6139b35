"""Inputs beyond the test data. Each has a description, by which it can be made again."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain

from studio.core.compare.inputs.adapter import InputAdapter
from studio.core.compare.inputs.variants import is_small, scaled, variants, varied
from studio.core.data import DynamicSizes, SampleOptions
from studio.core.jobs import RESOURCES, StudioError
from studio.core.runtime.engine import Arrays

Described = Iterator[tuple[str, Arrays]]
_FADING_STEPS, _FINE_STEPS = 8, 48
_VARIED, _SYNTHETIC, _PICTURES = 3, 7, 5


@dataclass(frozen=True)
class ExtraInputs:
    adapter: InputAdapter
    options: SampleOptions
    sizes: DynamicSizes | None
    first: Arrays  # the feeds of the first sample

    def variants(self) -> Described:
        found = variants(self.first, self.adapter.hints.values, (self.adapter.a, self.adapter.b))
        return ((description, self._exact_for_both(feeds)) for description, feeds in found)

    def fading(self) -> Described:
        """Down to a tenth, in finer steps where the input is small."""
        held = self.adapter.hints.values
        steps = _FINE_STEPS if is_small(self.first, held) else _FADING_STEPS
        return scaled(self.first, held, [round(0.1 ** (step / steps), 3) for step in range(1, steps + 1)])

    def varied(self) -> Described:
        for seed in range(1, _VARIED + 1):
            yield (
                f"the input mixed with noise ({seed})",
                varied(self.first, self.adapter.hints.values, seed),
            )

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

    def _exact_for_both(self, feeds: Arrays) -> Arrays:
        """Where B takes float16, values that it cannot hold would be another input than A's."""
        halves = {spec.name for spec in self.adapter.b.inputs if spec.dtype == "float16"}
        rounded = [name for name, other in self.adapter.partners.items() if other in halves]
        return feeds | {name: feeds[name].astype("float16").astype(feeds[name].dtype) for name in rounded}

    def described_as(self, description: str) -> Arrays:
        return next(
            feeds
            for said, feeds in chain(self.variants(), self.fading(), self.unlike_the_first())
            if said == description
        )

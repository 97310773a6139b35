"""What a choice of test data will give the model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from studio.core.data.array_summary import tensor_text
from studio.core.data.images import find_image_input
from studio.core.data.loading import load_samples
from studio.core.data.options import SampleOptions
from studio.core.data.preprocessing import Preprocessing
from studio.core.data.synthetic import InputHints
from studio.core.model import TensorSpec
from studio.core.model.formatting import plural

if TYPE_CHECKING:
    from PIL.Image import Image

_SHOWN_CLASSES = 5


@dataclass(frozen=True)
class Preview:
    picture: "Image | None"  # the first sample, as the model sees it
    lines: list[str]


def takes_text(inputs: Sequence[TensorSpec]) -> bool:
    return bool(inputs) and inputs[0].dtype in ("int32", "int64", "object")


def preview(
    options: SampleOptions, inputs: Sequence[TensorSpec], record: Preprocessing | None, hints: InputHints
) -> Preview:
    samples = load_samples(options.inputs, inputs, record, options, hints)
    first, form = samples[0], find_image_input(inputs, options.merged_over(record))
    labelled = f", with {samples.ground_truth}" if samples.ground_truth else ", without labels"
    lines = [f"{plural(len(samples), 'sample')}{labelled}. The first is {first.name}."]
    lines += [*_classes_line(samples.label_names if samples.ground_truth else []), *samples.notes]
    if form and first.picture:
        is_guess = options.guess_notes(record, first)
        guessed = " That is a guess, as the model does not say: see Preprocessing." if is_guess else ""
        lines.append(f"{form.record.sentence()}.{guessed}")
    lines += [f"{name}: {tensor_text(feed)}" for name, feed in list(first.feeds.items())[:3]]
    return Preview(form.to_image(first.feeds[form.spec.name]) if form else None, lines)


def _classes_line(names: Sequence[str]) -> list[str]:
    shown = ", ".join(name[:30] for name in names[:_SHOWN_CLASSES]) + (", …" if len(names) > _SHOWN_CLASSES else ".")
    return [f"{len(names):,} {'class' if len(names) == 1 else 'classes'}: {shown}"] if names else []

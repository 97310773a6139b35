"""The preprocessings worth trying on a model whose own is not known."""

import shlex
from collections.abc import Sequence
from typing import Any, NamedTuple

import onnx_ir as ir

from studio.core.data.images import find_image_input
from studio.core.data.options import SCALING_LABELS, SCALINGS, PreprocessingOptions
from studio.core.data.preprocessing import ChannelOrder, Preprocessing, preprocessing_of
from studio.core.model import TensorSpec, real_inputs

_FITS: dict[str, dict[str, Any]] = {
    "Stretched": {"picture_crop": 0},
    "Centre crop": {"picture_crop": 0.875},
    "Letterboxed": {"letterbox": "centre"},
}


class Candidate(NamedTuple):
    title: str
    settings: dict[str, Any]  # fields of `PreprocessingOptions`, to give beside the user's own


def is_unknown(inputs: Sequence[TensorSpec], record: Preprocessing | None, given: PreprocessingOptions) -> bool:
    """Whether the model takes scaled pixels, and neither its record nor the user says how they are scaled."""
    image = find_image_input(inputs, record)
    return bool(image and "float" in image.spec.dtype and given.leaves_guess(record))


def is_unknown_in(model: ir.Model) -> bool:
    inputs = [TensorSpec.of(value) for value in real_inputs(model)]
    return is_unknown(inputs, preprocessing_of(model), PreprocessingOptions())


def scaling_candidates(
    inputs: Sequence[TensorSpec], record: Preprocessing | None, given: PreprocessingOptions
) -> list[Candidate]:
    """Each usual scaling in each channel order, with the guess first. Empty if nothing is unknown."""
    image = find_image_input(inputs, record)
    if image is None or not is_unknown(inputs, record, given):
        return []
    guess = given.merged_over(record) or Preprocessing()
    usual = [Candidate(SCALING_LABELS[name].partition(" (")[0], {"scaling": name}) for name in SCALINGS]
    own = next((each for each in usual if _scales_as(each.settings["scaling"], guess)), None)
    own = own or Candidate("As the model's files suggest", {"mean": guess.mean, "std": guess.std})
    scalings = [own, *(each for each in usual if each != own)]
    if image.channels == 1:
        return scalings
    orders = dict.fromkeys([guess.channel_order, *(() if given.channel_order else ("RGB", "BGR"))])
    return [
        Candidate(f"{title}, {order}", _in_order(settings, guess, order))
        for order in orders
        for title, settings in scalings
    ]


def resizing_candidates(record: Preprocessing | None, given: PreprocessingOptions) -> list[Candidate]:
    """The usual ways to fit an image to the input, but the one in use. Empty if the user has chosen one."""
    if given.picture_crop is not None or given.letterbox:
        return []
    present = "Centre crop" if record and record.crop else "Letterboxed" if record and record.letterbox else "Stretched"
    return [Candidate(title, settings) for title, settings in _FITS.items() if title != present]


def as_flags(settings: dict[str, Any]) -> str:
    return " ".join(f"--{name.replace('_', '-')} {_value_text(value)}" for name, value in settings.items())


def as_step(settings: dict[str, Any]) -> str:
    return " ".join(["set-preprocessing", *(f"{name}={_value_text(value)}" for name, value in settings.items())])


def _value_text(value: Any) -> str:
    is_numbers = isinstance(value, tuple)
    return shlex.quote(",".join(f"{each:.9g}" for each in value) if is_numbers else str(value).replace(", ", ","))


def _scales_as(name: str, record: Preprocessing) -> bool:
    return (SCALINGS[name]["mean"], SCALINGS[name]["std"]) == (record.mean, record.std)


def _in_order(settings: dict[str, Any], guess: Preprocessing, order: ChannelOrder) -> dict[str, Any]:
    """Each colour keeps its own mean and deviation, as when a model is trained in the other order."""
    usual = guess.replace(**SCALINGS[settings["scaling"]]) if "scaling" in settings else guess
    ordered = usual.with_order(order)
    is_alike = (ordered.mean, ordered.std) == (usual.mean, usual.std)
    return {**(settings if is_alike else {"mean": ordered.mean, "std": ordered.std}), "channel_order": order}

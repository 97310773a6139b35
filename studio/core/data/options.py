"""The options of every feature that runs a model."""

from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, Field

from studio.core.data.audio.record import SoundOptions
from studio.core.data.datasets import FILE_FILTER
from studio.core.data.means import parse_mean
from studio.core.data.preprocessing import ChannelOrder, Interpolation, Layout, MeanImage, Preprocessing, swap_red_blue
from studio.core.data.sample import Sample
from studio.core.jobs import StudioError
from studio.core.jobs.options import Advanced, ChoiceLabels, FilePicker, Numbers, Options
from studio.core.model.specs import parse_shape

SCALINGS: dict[str, dict[str, Any]] = {
    "imagenet": {"mean": (123.675, 116.28, 103.53), "std": (58.395, 57.12, 57.375), "channel_order": "RGB"},
    "unit": {"mean": (0.0,), "std": (255.0,)},
    "signed": {"mean": (127.5,), "std": (127.5,)},
    "plain": {"mean": (0.0,), "std": (1.0,)},
    "caffe": {"mean": (104.0, 117.0, 123.0), "std": (1.0,), "channel_order": "BGR"},
}
SCALING_LABELS = {
    "imagenet": "ImageNet (torchvision, timm)",
    "unit": "0 to 1",
    "signed": "-1 to 1",
    "plain": "0 to 255",
    "caffe": "Caffe ImageNet (BGR)",
}
_LETTERBOX_LABELS = {"centre": "Centred (Ultralytics YOLO)", "top-left": "At the top left (YOLOX)", "none": "None"}
_RESIZER_LABELS = {
    "pillow": "Pillow: antialiased (torchvision, timm)",
    "opencv": "OpenCV: not antialiased (YOLO, Caffe)",
}


def _as_text(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return ", ".join(map(str, value))
    return str(value) if isinstance(value, Path | int | float) else value


Text = Annotated[str | None, BeforeValidator(_as_text)]


class PreprocessingOptions(Options):
    """What is given here wins over the model's own record of its preprocessing."""

    scaling: Annotated[
        Literal["imagenet", "unit", "signed", "plain", "caffe"] | None, ChoiceLabels(SCALING_LABELS), Advanced()
    ] = Field(None, title="Pixel scaling", description="A usual mean and deviation. Numbers given as well win over it.")
    mean: Annotated[Text, Advanced()] = Field(
        None,
        title="Mean",
        description="Subtracted from each pixel (0-255): a number per channel, or a Caffe .binaryproto file.",
    )
    std: Annotated[Numbers | None, Advanced()] = Field(
        None, title="Deviation", description="Each pixel (0-255) is divided by this, after the mean is subtracted."
    )
    channel_order: Annotated[ChannelOrder | None, Advanced()] = Field(
        None, title="Channel order", description="The order in which the model takes a picture's colours."
    )
    picture_size: Annotated[Text, Advanced()] = Field(
        None, title="Picture size", description="Height and width, as in 480x640, for a model that takes any size."
    )
    picture_crop: Annotated[float | None, Advanced()] = Field(
        None,
        ge=0,
        le=1,
        title="Centre crop",
        description="The share of the picture that a centre crop keeps, such as 0.875. With 0, it is stretched to fit.",
    )
    letterbox: Annotated[Literal["centre", "top-left", "none"] | None, ChoiceLabels(_LETTERBOX_LABELS), Advanced()] = (
        Field(None, title="Letterbox", description="Keep the picture's proportions, and pad it to the model's size.")
    )
    pad_value: Annotated[int | None, Advanced()] = Field(
        None, ge=0, le=255, title="Padding", description="The grey of a letterbox, from 0 (black) to 255; usually 114."
    )
    interpolation: Annotated[Interpolation | None, Advanced()] = Field(
        None, title="Interpolation", description="How the pixels of the resized picture are worked out."
    )
    resize_as: Annotated[Literal["pillow", "opencv"] | None, ChoiceLabels(_RESIZER_LABELS), Advanced()] = Field(
        None,
        title="Resize as",
        description="Pillow smooths a picture as it shrinks it (antialiasing); OpenCV does not.",
    )
    picture_layout: Annotated[Layout | None, Advanced()] = Field(
        None, title="Layout", description="Channels first or last, where the input's shape does not tell."
    )

    @property
    def gives_scaling(self) -> bool:
        return bool(self.scaling or self.mean or self.std)

    def leaves_guess(self, record: Preprocessing | None) -> bool:
        """Whether neither `record` nor these options say how pixels are scaled."""
        return (record is None or record.is_guess) and not self.gives_scaling

    def merged_over(self, record: Preprocessing | None) -> Preprocessing | None:
        """`record` with what was given here. None if there is neither."""
        is_known = record is not None and not record.is_guess
        if record and record.is_guess and self.gives_scaling:
            record = record.replace(mean=(0.0,), std=(255.0,), is_guess=False)
        changes: dict[str, Any] = {**SCALINGS[self.scaling], "mean_picture": None} if self.scaling else {}
        if self.mean and self.mean.strip():
            mean, is_bgr = parse_mean(self.mean), self.mean.lower().endswith(".binaryproto")
            if is_bgr and record and is_known and record.channel_order == "RGB" and not self.channel_order:
                mean = swap_red_blue(mean)
            changes["mean"] = tuple(mean.mean((1, 2), dtype=np.float64).tolist())
            changes["mean_picture"] = MeanImage.of(mean) if mean[0].size > 1 else None
            if not is_known and not self.scaling:
                changes |= {"std": (1.0,), "channel_order": "BGR"} if is_bgr else {"std": (1.0,)}
        if self.std:
            changes["std"] = _checked_deviation(self.std)
        if self.mean and self.std and 0 < max(changes["mean"]) <= 1 and max(self.std) < 1:
            # Copied from training code, whose pixels run from 0 to 1.
            changes.update({key: tuple(255 * number for number in changes[key]) for key in ("mean", "std")})
        if self.channel_order:
            changes["channel_order"] = self.channel_order
        if self.picture_layout:
            changes["layout"] = self.picture_layout
        changes |= self._resizing()
        return (record or Preprocessing(is_guess=not self.gives_scaling)).replace(**changes) if changes else record

    def _resizing(self) -> dict[str, Any]:
        changes: dict[str, Any] = {"size": _parse_size(self.picture_size)} if self.picture_size else {}
        letterbox = None if self.letterbox == "none" else self.letterbox
        if letterbox and self.picture_crop:
            raise StudioError("A picture cannot be both cropped and letterboxed.", "Set only one of the two.")
        if letterbox or self.picture_crop is not None:
            changes |= {"crop": self.picture_crop or None, "letterbox": letterbox}
            changes |= {"crop_after_stretch": False, "resizing_is_nearest": False}
        elif self.letterbox:
            changes["letterbox"] = None
        if self.pad_value is not None:
            changes["pad_value"] = self.pad_value
        if self.interpolation:
            changes["interpolation"] = self.interpolation
        if self.resize_as:
            changes["antialias"] = self.resize_as == "pillow"
        return changes

    def guess_notes(self, record: Preprocessing | None, sample: Sample) -> list[str]:
        """A warning, if a picture was prepared though neither the model nor its user has said how."""
        is_scaled = sample.picture is not None and any(feed.dtype.kind == "f" for feed in sample.feeds.values())
        if not (is_scaled and self.leaves_guess(record)):
            return []
        guess = self.merged_over(record) or Preprocessing()
        return [
            f"The model does not say how to prepare a picture, so this is a guess: {guess.sentence()}. "
            "If it was trained otherwise, set that under Preprocessing (--scaling)."
        ]


class FeedOptions(PreprocessingOptions, SoundOptions):
    """How a picture, a sound or a sentence becomes a model's input."""

    tokenizer: Annotated[Path | None, FilePicker("open", "Tokenizer (*.json *.txt)"), Advanced()] = Field(
        None, title="Tokenizer", description="A text model's tokenizer.json or vocab.txt, if it has none with it."
    )


class SampleOptions(FeedOptions):
    inputs: Annotated[Text, FilePicker("either", FILE_FILTER)] = Field(
        None,
        title="Test data",
        description="A picture or its URL, a sound, a .npy or .npz file, a folder of those, a data set (data.yaml, "
        "COCO JSON, a list with labels), or a file of sentences. If empty, made-up values are used.",
    )
    text: Annotated[str | None, Advanced()] = Field(
        None, title="Text", description="A sentence to use as the test data of a text model."
    )


def _checked_deviation(numbers: tuple[float, ...]) -> tuple[float, ...]:
    if len(numbers) not in (1, 3, 4) or not all(0 < number < np.inf for number in numbers):
        raise StudioError(
            f"The deviation cannot be {', '.join(f'{number:g}' for number in numbers)}.",
            "Give one number above 0, or one for each channel, as in 58.4, 57.1, 57.4.",
        )
    return numbers


def _parse_size(text: str) -> tuple[int, int]:
    try:
        sizes = [int(size) for size in parse_shape(text)]
    except ValueError:
        sizes = []
    if len(sizes) not in (1, 2) or max(sizes) > 16384:
        raise StudioError(f"The picture size cannot be {text!r}.", "Give the height and the width, as in 480x640.")
    return sizes[0], sizes[-1]

"""The one record, kept in a model's metadata, of how a picture becomes its input."""

import base64
import json
from typing import Any, Literal, Self

import numpy as np
import onnx_ir as ir
from pydantic import Field, SerializerFunctionWrapHandler, model_serializer

from studio.core.jobs import StudioError
from studio.core.jobs.options import Options
from studio.core.model.metadata import read_metadata

_RECORD_KEY = "model_studio.preprocessing"
CLASS_NAMES_KEY = "model_studio.class_names"
_USUAL_RANGES = {("0", "1"): "from 0 to 255", ("0", "255"): "from 0 to 1", ("127.5", "127.5"): "from -1 to 1"}
_RESIZING = ("crop_after_stretch", "crop_rounds_down", "antialias", "letterbox", "pad_value", "resizing_is_nearest")

Interpolation = Literal["bilinear", "bicubic", "nearest", "lanczos"]
ChannelOrder = Literal["RGB", "BGR"]
Layout = Literal["NCHW", "NHWC"]


class MeanImage(Options):
    """A mean for each pixel. The record holds it whole, so that a model never depends on another file."""

    shape: tuple[int, int, int]  # channels, height, width
    data: str = Field(repr=False)  # little-endian float32, in base 64

    @classmethod
    def of(cls, array: np.ndarray) -> Self:
        return cls(shape=array.shape, data=base64.b64encode(array.astype("<f4").tobytes()).decode())

    def array(self) -> np.ndarray:
        return np.frombuffer(base64.b64decode(self.data), "<f4").reshape(self.shape)


class Preprocessing(Options):
    """input = (pixel - mean) / std, with pixels on the 0-255 scale and both given in `channel_order`."""

    size: tuple[int, int] | None = None  # height and width, for a model that does not fix them
    crop: float | None = None  # the share of the shorter side that a centre crop keeps; None stretches the picture
    crop_after_stretch: bool = False  # the crop keeps that share of each side, whatever the proportions
    crop_rounds_down: bool = False  # an odd margin, as transformers does; torchvision rounds it to even
    interpolation: Interpolation = "bilinear"
    antialias: bool = True  # as Pillow resizes; False as OpenCV does
    letterbox: Literal["centre", "top-left"] | None = None  # keep the proportions, and pad to the size
    pad_value: int = Field(114, ge=0, le=255)  # the grey of a letterbox
    resizing_is_nearest: bool = False  # the model was trained with a way of resizing that this record cannot express
    channel_order: ChannelOrder = "RGB"
    layout: Layout | None = None  # None: told from the input's shape
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (255.0,)
    in_graph: bool = False  # the graph itself subtracts the mean and divides, so it is fed plain pixels
    mean_picture: MeanImage | None = None  # used in place of `mean`, which is then its average per channel
    is_guess: bool = False  # nobody said so; it yields to whatever is known

    @model_serializer(mode="wrap")
    def _without_unused_fields(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Earlier releases refuse fields that they do not know, so these are written only where they matter."""
        optional = _RESIZING if self.is_caffe_default else (*_RESIZING, "is_guess")
        unused = [name for name in optional if getattr(self, name) == _default(name)]
        return {name: value for name, value in serialize(self).items() if name not in unused}

    @property
    def is_caffe_default(self) -> bool:
        """Whether it is what a Caffe model gets when nothing gives its mean or scale."""
        return (self.layout, self.mean, self.std, self.in_graph) == ("NCHW", (0.0,), (1.0,), False)

    def mean_array(self, height: int, width: int) -> np.ndarray:
        """Channels x height x width, or channels x 1 x 1. A larger mean picture is centre-cropped."""
        whole = self.mean_picture.array() if self.mean_picture else None
        if whole is None or whole.shape[1] < height or whole.shape[2] < width:
            return np.array(self.mean, np.float32).reshape(-1, 1, 1)
        top, left = (whole.shape[1] - height) // 2, (whole.shape[2] - width) // 2
        return whole[:, top : top + height, left : left + width]

    def with_order(self, order: ChannelOrder) -> Self:
        """The same preprocessing, for a model that takes its colours in `order`."""
        if order == self.channel_order:
            return self
        picture = self.mean_picture and MeanImage.of(swap_red_blue(self.mean_picture.array()))
        mean, std = (tuple(swap_red_blue(np.array(numbers)).tolist()) for numbers in (self.mean, self.std))
        return self.replace(channel_order=order, mean=mean, std=std, mean_picture=picture)

    def resized_as(self, other: "Preprocessing") -> Self:
        """This scaling of the pixels, with the way in which `other` resizes an image."""
        geometry = ("crop", "interpolation", *_RESIZING)
        return self.replace(size=self.size or other.size, **{name: getattr(other, name) for name in geometry})

    def sentence(self) -> str:
        def listed(numbers: tuple[float, ...]) -> str:
            return ", ".join(f"{number:.5g}" for number in (numbers[:1] if len(set(numbers)) == 1 else numbers))

        fit = f"centre crop of {self.crop:.0%}" if self.crop else "letterboxed" if self.letterbox else "stretched"
        fit += " (the nearest to its own resizing)" * self.resizing_is_nearest
        mean, std = "a mean picture" if self.mean_picture else listed(self.mean), listed(self.std)
        scaling = _USUAL_RANGES.get((mean, std), f"minus {mean}" + ("" if std == "1" else f"; divided by {std}"))
        return f"{self.channel_order}, {fit}; {'plain pixels, which the model scales' if self.in_graph else scaling}"


def _default(name: str) -> Any:
    return Preprocessing.model_fields[name].default


def swap_red_blue(array: np.ndarray, axis: int = 0) -> np.ndarray:
    """Swap RGB and BGR. A fourth channel stays where it is, and so does a lone one."""
    count = array.shape[axis]
    return array.take([2, 1, 0, 3][:count], axis) if count in (3, 4) else array


def preprocessing_of(model: ir.Model) -> Preprocessing | None:
    text = model.metadata_props.get(_RECORD_KEY)
    try:
        return _from_stored(json.loads(text)) if text else None
    except (ValueError, TypeError, StudioError) as error:
        raise StudioError(
            "The model's record of its preprocessing is damaged.",
            f"Remove {_RECORD_KEY} from its metadata.",
            str(error),
        ) from error


def _from_stored(stored: dict[str, Any]) -> Preprocessing:
    """Release 0.1.0 stored its guess for a Caffe model without saying that it was one."""
    record = Preprocessing(**stored)
    return record.replace(is_guess=True) if record.is_caffe_default and "is_guess" not in stored else record


def set_preprocessing(model: ir.Model, preprocessing: Preprocessing | None) -> None:
    if preprocessing:
        model.metadata_props[_RECORD_KEY] = preprocessing.model_dump_json(exclude_none=True)
    else:
        model.metadata_props.pop(_RECORD_KEY, None)


def class_names_of(model: ir.Model) -> list[str]:
    return read_metadata(model.metadata_props, CLASS_NAMES_KEY, list[str], [])


def set_class_names(model: ir.Model, names: list[str]) -> None:
    if names:
        model.metadata_props[CLASS_NAMES_KEY] = json.dumps(names, ensure_ascii=False)
    else:
        model.metadata_props.pop(CLASS_NAMES_KEY, None)

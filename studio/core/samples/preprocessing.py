"""The one record, kept in a model's metadata, of how a picture becomes its input."""

import json
from typing import Literal

import onnx_ir as ir

from studio.core.jobs.options import Options

_RECORD_KEY = "model_studio.preprocessing"
_CLASS_NAMES_KEY = "model_studio.class_names"


class Preprocessing(Options):
    """input = (pixel - mean) / std, with pixels on the 0-255 scale and both given in `channel_order`."""

    size: tuple[int, int] | None = None  # height and width, for a model that does not fix them
    crop: float | None = None  # the share of the shorter side that a centre crop keeps; None stretches the picture
    interpolation: Literal["bilinear", "bicubic", "nearest"] = "bilinear"
    channel_order: Literal["RGB", "BGR"] = "RGB"
    layout: Literal["NCHW", "NHWC"] | None = None  # None: told from the input's shape
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (255.0,)
    in_graph: bool = False  # the graph itself subtracts the mean and divides, so it is fed plain pixels


def preprocessing_of(model: ir.Model) -> Preprocessing | None:
    text = model.metadata_props.get(_RECORD_KEY)
    return Preprocessing(**json.loads(text)) if text else None


def set_preprocessing(model: ir.Model, preprocessing: Preprocessing) -> None:
    model.metadata_props[_RECORD_KEY] = preprocessing.model_dump_json()


def class_names_of(model: ir.Model) -> list[str]:
    return list(json.loads(model.metadata_props.get(_CLASS_NAMES_KEY, "[]")))


def set_class_names(model: ir.Model, names: list[str]) -> None:
    model.metadata_props[_CLASS_NAMES_KEY] = json.dumps(names, ensure_ascii=False)

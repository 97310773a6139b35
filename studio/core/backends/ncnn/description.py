"""The file beside an ncnn model that says what ncnn's own files do not: names, shapes, and the model's records."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from studio.core.jobs import StudioError
from studio.core.jobs.files import read_json


class Blob(BaseModel):
    name: str  # in the source. ncnn calls them in0, in1, ... and out0, out1, ...
    shape: tuple[int, ...]  # in the source. ncnn leaves out a batch of 1
    dtype: Literal["float32", "int32", "int64"] = "float32"


class Description(BaseModel):
    version: Literal[1] = 1
    inputs: list[Blob]
    outputs: list[Blob]
    has_float16_weights: bool = False
    records: dict[str, str] = {}


def description_path(graph: Path) -> Path:
    return graph.with_name(f"{graph.name}.json")


def read_description(graph: Path) -> Description:
    advice = "Convert the model to ncnn here, which writes that file too."
    if not (path := description_path(graph)).is_file():
        raise StudioError(
            f"ncnn's files do not give the shapes of the inputs, and {path.name} is not beside them.", advice
        )
    try:
        return Description.model_validate(read_json(path, noun="description of an ncnn model"))
    except ValidationError as error:
        raise StudioError(f"{path.name} is damaged, or from a newer version.", advice, str(error)) from error

"""TFLite's standard metadata, which Android Studio and MediaPipe read: how to normalize a picture, and the labels.

LiteRT does not ship its schema. A table is given here as its fields by their numbers in metadata_schema.fbs.
"""

import zipfile
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np

from studio.core.backends.tflite.graph import FLOAT, Graph, Tensor
from studio.core.data.images import ImageInput

KEY, LABELS = "TFLITE_METADATA", "labels.txt"
_FEATURE, _IMAGE, _NORMALIZATION, _AXIS_LABELS = 1, 2, 1, 2
_COLOUR_SPACES = {3: 1, 1: 2}

Table = dict[int, Any]  # a field is a byte, a text, an array of floats, a table, or a list of tables


def standard_metadata(title: str, graph: Graph, image: ImageInput | None, class_count: int) -> bytes:
    """`image` is None unless its preprocessing is known. The labels go with the output that has their scores."""
    labelled = next((y for y in graph.outputs if class_count and y.shape[-1:] == (class_count,)), None)
    labels = [{0: LABELS, 1: "The names of the classes, in order.", 2: _AXIS_LABELS}]
    inputs = [_picture(x, image) if image and x.name == image.spec.name else _features(x) for x in graph.inputs]
    outputs = [_features(y) | ({6: labels} if y is labelled else {}) for y in graph.outputs]
    model = {0: title, 3: [{2: inputs, 3: outputs}], 7: "1.0.0"} | ({6: labels} if class_count and not labelled else {})
    builder = flatbuffers.Builder()
    builder.Finish(_pack(builder, model), b"M001")
    return bytes(builder.Output())


def append_labels(path: Path, names: list[str]) -> None:
    """The files that metadata names are a zip archive at the end of the model. A fixed date keeps it repeatable."""
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(zipfile.ZipInfo(LABELS), "".join(f"{' '.join(name.split())}\n" for name in names))


def _features(tensor: Tensor) -> Table:
    return {0: tensor.name, 3: {0: _FEATURE, 1: {}}}


def _picture(tensor: Tensor, image: ImageInput) -> Table:
    """The standard has no way to say BGR or a mean picture, so only the description tells of those."""
    record = image.record
    described = {0: tensor.name, 1: f"A picture: {record.sentence()}."}
    if (record.channel_order == "BGR" and image.channels > 1) or (record.mean_picture and not record.in_graph):
        return _features(tensor) | described
    mean, std = (np.ravel(numbers).astype(FLOAT) for numbers in np.broadcast_arrays(*image.scaling(1, 1)))
    return described | {
        3: {0: _IMAGE, 1: {0: _COLOUR_SPACES.get(image.channels, 0)}},
        4: [{0: _NORMALIZATION, 1: {0: mean, 1: std}}],
        5: {0: (255 - mean) / std, 1: -mean / std},
    }


def _pack(builder: flatbuffers.Builder, value: Any) -> int:
    if isinstance(value, str):
        return int(builder.CreateString(value))
    if isinstance(value, np.ndarray):
        return int(builder.CreateNumpyVector(value))
    if isinstance(value, list):
        offsets = [_pack(builder, table) for table in value]
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return int(builder.EndVector())
    packed = {number: field if isinstance(field, int) else _pack(builder, field) for number, field in value.items()}
    builder.StartObject(max(value, default=-1) + 1)
    for number, field in packed.items():
        is_byte = isinstance(value[number], int)
        (builder.PrependUint8Slot if is_byte else builder.PrependUOffsetTRelativeSlot)(number, field, 0)
    return int(builder.EndObject())

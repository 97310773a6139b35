"""The record, kept in a model's metadata, of what the model does. `studio.core.tasks` works it out and acts on it."""

from typing import Literal

import onnx_ir as ir
from pydantic import Field

from studio.core.jobs.options import Options
from studio.core.model.metadata import read_metadata

TASK_KEY = "model_studio.task"
NO_EVIDENCE = "its graph"  # in an artifact's record: the graph was looked at, and showed no task

TaskKind = Literal[
    "classification",
    "detection",
    "instance-segmentation",
    "semantic-segmentation",
    "keypoints",
    "image-to-image",
    "embedding",
    "next-token",
    "transcription",
    "speech-synthesis",
    "numbers",
]
Activation = Literal["none", "softmax", "sigmoid"]


class TaskSpec(Options):
    """A reader or the user may give just a few fields. `tasks.task_of` fills in the rest from the graph."""

    kind: TaskKind = "numbers"
    evidence: str = ""  # completes "Known from ..."
    output: str | None = None  # the one that holds the answer, where several could
    class_count: int | None = Field(None, ge=1)
    activation: Activation | None = None  # what still has to be applied to the scores to give probabilities
    multi_label: bool = False
    channels_last: bool | None = None  # of an output that is a map

    decoder: str | None = None  # a detector's output format, by its name in `tasks.detectors`
    anchors: tuple[float, ...] | None = None  # width and height in pixels, from the finest grid to the coarsest
    priors: tuple[float, ...] | None = None  # SSD's anchors: x, y, width and height, as fractions of the input
    variances: tuple[float, float, float, float] | None = None  # that SSD's offsets are multiplied by
    y_first: bool = False  # in SSD's offsets
    normalized: bool | None = None  # positions are fractions of the input's size, and not pixels
    masks: bool = False  # a detector gives one for each object
    keypoint_shape: tuple[int, int] | None = None  # how many there are, and the numbers for each
    iou_threshold: float | None = Field(None, gt=0, le=1)  # of NMS

    output_range: tuple[float, float] | None = None  # black and white of an output image
    pooling: Literal["mean", "first"] | None = None  # of token embeddings
    masked: bool = False  # a language model that fills in masked tokens instead of continuing the text
    blank: int | None = Field(None, ge=0)  # CTC's blank class

    @property
    def is_known(self) -> bool:
        return self.evidence not in ("", NO_EVIDENCE)


def stored_task(model: ir.Model) -> TaskSpec | None:
    """The record as it was written. An edit may have outdated it: use `tasks.task_of` to act on it."""
    return read_metadata(model.metadata_props, TASK_KEY, TaskSpec, None)


def set_task(model: ir.Model, spec: TaskSpec | None) -> None:
    if spec:
        model.metadata_props[TASK_KEY] = spec.model_dump_json(exclude_defaults=True)
    else:
        model.metadata_props.pop(TASK_KEY, None)

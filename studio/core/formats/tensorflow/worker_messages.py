"""What the worker reports about a model."""

from dataclasses import dataclass, field
from pathlib import Path

import onnx_ir as ir

from studio.core.data.audio.record import SoundFeatures
from studio.core.model import TensorSpec
from studio.core.runtime import Layer

WORKER = "TensorFlow"


@dataclass(frozen=True)
class Plan:
    """The part of a graph to convert. Its names are the user's: a signature's keys, or else the tensors' own."""

    inputs: list[TensorSpec]
    outputs: list[str]
    tensors: dict[str, str]  # the TensorFlow tensor behind each of those names
    fixed: dict[str, float | bool]  # inputs replaced with a value
    training_flags: dict[str, float | bool]  # training flags that stay inputs, with their value for inference
    signature: str = ""
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Inspection:
    summary: str
    plan: Plan
    obstacles: list[str]
    signatures: list[str]
    tensor_names: list[str]  # the tensors at which the graph can be cut
    convertible_outputs: list[str]  # where to stop so as to leave the obstacles out, if that is possible


@dataclass(frozen=True)
class Converted:
    model: ir.Model
    plan: Plan
    layers: list[Layer]
    reference: Path  # the frozen graph of that part, for TensorFlow to run
    takes_raw_pixels: bool
    variables: list[str]  # with the constants, in the order of the file
    loop_settings: list[str]  # see `Engine.loop_settings`
    sound: SoundFeatures | None = None  # that the front end computed, if the graph was cut after one

"""The initial values of the PyTorch wizard."""

from dataclasses import dataclass, field
from pathlib import Path

from studio.core.formats.base import DEFAULT_OPSET, Proposal
from studio.core.formats.contents import Contents
from studio.core.formats.pytorch.architecture_index import Candidate
from studio.core.formats.pytorch.checkpoint import WeightSet, open_checkpoint
from studio.core.formats.pytorch.listing import list_contents
from studio.core.formats.pytorch.options import PyTorchOptions, argument_texts
from studio.core.formats.pytorch.planning import INPUT_NAME, Plan, as_input_shape, first_channels, make_plan, read_hints
from studio.core.formats.pytorch.select_architecture import recognise_architecture
from studio.core.formats.pytorch.yolo import find_yolo
from studio.core.model import InputShape
from studio.core.model.formatting import count_text

_DEFAULT_IMAGE_SIZE = (224, 224)


@dataclass(frozen=True, kw_only=True)
class PyTorchProposal(Proposal):
    contents: Contents
    needs_architecture: bool = False
    candidates: list[Candidate] = field(default_factory=list)
    is_named: bool = False  # by the checkpoint itself
    near_miss: str = ""
    has_two_heads: bool = False  # a YOLO network's, of which one needs no NMS
    weight_sets: dict[str, str] = field(default_factory=dict)  # what to call each, by its key


def propose(path: Path, options: PyTorchOptions) -> PyTorchProposal:
    contents = list_contents(path)
    values = {"opset": DEFAULT_OPSET}
    checkpoint = None if path.is_dir() else open_checkpoint(path)
    if checkpoint and (saved := find_yolo(checkpoint, options.weights_key)):
        inputs = {"input_shapes": default_inputs(make_plan(path, PyTorchOptions(weights_key=saved.weights.key)))}
        return PyTorchProposal(contents.summary, values | inputs, contents=contents, has_two_heads=len(saved.heads) > 1)
    weights = checkpoint.sets[0] if checkpoint and checkpoint.sets else None
    if checkpoint and options.weights_key:
        weights = checkpoint.set_named(options.weights_key)
    channels = weights and first_channels(weights)
    fallback = [InputShape(INPUT_NAME, (1, channels, *_DEFAULT_IMAGE_SIZE) if channels else None)]
    if checkpoint is None or weights is None or checkpoint.kind != "checkpoint":
        plan = make_plan(path, options)
        inputs = {"input_shapes": default_inputs(plan) or fallback}
        return PyTorchProposal(contents.summary, values | inputs, contents=contents)
    recognition = recognise_architecture(weights, read_hints(path, checkpoint))
    chosen = PyTorchOptions(weights_key=weights.key)
    if recognition.candidates:
        first = recognition.candidates[0].architecture
        chosen = chosen.replace(arch=first.name, arch_arguments=argument_texts(first.arguments))
    known = make_plan(path, chosen) if chosen.arch else None
    return PyTorchProposal(
        contents.summary,
        values | chosen.given() | {"input_shapes": default_inputs(known) if known else fallback},
        weight_sets={found.key: _set_label(found) for found in checkpoint.sets},
        contents=contents,
        needs_architecture=True,
        candidates=recognition.candidates,
        is_named=recognition.is_named,
        near_miss=recognition.near_miss,
    )


def _set_label(found: WeightSet) -> str:
    averaged = "averaged (EMA), " if found.is_averaged else ""
    return f"{found.key}: {averaged}{count_text(found.weight_count)} weights"


def default_inputs(plan: Plan) -> list[InputShape]:
    return [as_input_shape(spec) for spec in plan.default_inputs]

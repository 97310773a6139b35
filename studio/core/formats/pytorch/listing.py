"""What a PyTorch file holds, for `info` and the wizard. Nothing in it is run."""

from pathlib import Path
from typing import Any

from studio.core.formats.contents import Contents, ListedTensor
from studio.core.formats.pytorch import hub
from studio.core.formats.pytorch.checkpoint import TOP_LEVEL, Checkpoint, open_checkpoint
from studio.core.formats.pytorch.hints import read_json
from studio.core.formats.pytorch.pickles import Stub, fields_of, unwrap
from studio.core.formats.pytorch.planning import read_hints
from studio.core.formats.pytorch.select_architecture import recognise_architecture
from studio.core.formats.pytorch.tensors import SavedTensor
from studio.core.formats.pytorch.yolo import find_yolo
from studio.core.model.formatting import count_text, plural
from studio.core.model.specs import format_shape

_MAX_FACTS, _MAX_FACT_LENGTH = 100, 120
_KINDS = {
    "checkpoint": "A PyTorch checkpoint",
    "TorchScript": "A TorchScript program",
    "torch.export": "A torch.export program",
}


def list_contents(path: Path) -> Contents:
    if path.is_dir():
        config = read_json(path / hub.CONFIG)
        tensors = [tensor for file in hub.weight_files(path) for tensor in _tensors(open_checkpoint(file))]
        kind = f"A Hugging Face model, {hub.class_name(path) or config['model_type']},"
        count = sum(found.weight_count for file in hub.weight_files(path) for found in open_checkpoint(file).sets[:1])
        return Contents(f"{kind} with {count_text(count)} weights.", _facts(config), tensors)
    checkpoint = open_checkpoint(path)
    facts = _facts(checkpoint.root) if checkpoint.kind == "checkpoint" else {}
    if saved := find_yolo(checkpoint):
        return Contents(saved.summary, facts, _tensors(checkpoint))
    if checkpoint.kind == "checkpoint":
        recognition = recognise_architecture(checkpoint.sets[0], read_hints(path, checkpoint))
        fits = ", ".join(candidate.architecture.label for candidate in recognition.candidates)
        facts = {"Fits": fits or f"no architecture of timm or torchvision. {recognition.near_miss}".strip(), **facts}
    return Contents(summary(checkpoint), facts, _tensors(checkpoint))


def summary(checkpoint: Checkpoint) -> str:
    if not checkpoint.sets:
        return f"{_KINDS[checkpoint.kind]} without weights."
    weights, tensors = count_text(checkpoint.sets[0].weight_count), plural(len(checkpoint.sets[0].tensors), "tensor")
    return f"{_KINDS[checkpoint.kind]} with {weights} weights in {tensors}."


def _tensors(checkpoint: Checkpoint) -> list[ListedTensor]:
    listed: dict[SavedTensor, ListedTensor] = {}
    for found in checkpoint.sets:
        prefix = "" if found.key == TOP_LEVEL or len(checkpoint.sets) == 1 else f"{found.key}/"
        for name, tensor in found.tensors.items():
            listed.setdefault(tensor, ListedTensor(prefix + name, tensor.dtype, tensor.shape))
    return list(listed.values())


def _facts(root: Any) -> dict[str, str]:
    fields = fields_of(root)
    if "_modules" in fields:
        return {"Saved class": getattr(root, "saved_as", "")}
    others = {
        name: value
        for name, value in fields.items()
        if isinstance(name, str)
        and not (isinstance(unwrap(value), SavedTensor) and ("." in name or unwrap(value).shape))
    }
    return {name: _text(value)[:_MAX_FACT_LENGTH] for name, value in list(others.items())[:_MAX_FACTS]}


def _text(value: Any, depth: int = 0) -> str:
    value = unwrap(value)
    if isinstance(value, SavedTensor):
        return f"tensor of {format_shape(value.shape)}" if value.shape or not value.in_bounds else str(value.numpy())
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, str):
        return " ".join(value[: 4 * _MAX_FACT_LENGTH].split())
    if value is None or (isinstance(value, int) and value.bit_length() <= 128):
        return str(value)
    if depth > 1:
        return "…"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(_text(item, depth + 1) for item in value[:20]) + "]"
    fields = fields_of(value)
    if tensors := sum(isinstance(item, SavedTensor) for item in fields.values()):
        return plural(tensors, "tensor")
    if isinstance(value, Stub) and (not fields or "_modules" in fields):
        return value.saved_as
    return ", ".join(f"{_text(name, 2)}={_text(item, depth + 1)}" for name, item in list(fields.items())[:20])

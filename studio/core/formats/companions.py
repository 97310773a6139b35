"""Takes into a model what the files beside it say, so that it travels without them."""

from pathlib import Path

import onnx_ir as ir

from studio.core.data.text import takes_tokens
from studio.core.data.tokenizer import find_tokenizer, has_tokenizer, set_tokenizer
from studio.core.formats.pytorch import hub
from studio.core.formats.pytorch.hub_records import record_folder
from studio.core.jobs import StudioError
from studio.core.model import TensorSpec, real_inputs

_HUB_INPUTS = {"input_ids", "pixel_values", "input_values", "input_features"}
_HUB_ANSWERS = ("logits", "start_logits", "reconstruction")
_EXPORT_FOLDERS = ("onnx", "tflite")  # of a Hugging Face repository, whose settings lie one folder up


def record_companions(model: ir.Model, source: Path) -> list[str]:
    """Add the tokenizer beside `source`, and the settings beside an export of a Hugging Face model. Returns notes."""
    folder = source.absolute() if source.is_dir() else source.absolute().parent
    folders = [folder, folder.parent] if folder.name in _EXPORT_FOLDERS else [folder]
    inputs, notes = [TensorSpec.of(value) for value in real_inputs(model)], []
    try:
        if takes_tokens(inputs) and not has_tokenizer(model) and (tokenizer := find_tokenizer(folders)):
            set_tokenizer(model, tokenizer)
        if not source.is_dir() and _HUB_INPUTS & {spec.name for spec in inputs}:
            settings = next(filter(hub.is_transformers, folders), None)
            answer = next((value.name for value in model.graph.outputs if value.name in _HUB_ANSWERS), None)
            notes += record_folder(model, settings, answer) if settings else []
    except (StudioError, OSError) as error:  # the model itself is sound
        notes.append(f"A file beside the model was passed over. {getattr(error, 'message', error)}")
    return notes

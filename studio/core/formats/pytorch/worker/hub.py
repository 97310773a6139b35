"""Loads a Hugging Face folder with transformers: offline, and with none of the folder's own code."""

import os
from pathlib import Path
from typing import Any

os.environ["HF_HUB_OFFLINE"] = "1"  # read when transformers is imported

import torch
import transformers

from studio.core.formats.pytorch.checkpoint import is_counter
from studio.core.formats.pytorch.hints import read_json
from studio.core.formats.pytorch.hub import CONFIG
from studio.core.formats.pytorch.mismatch import WeightsMismatch, explain_mismatch
from studio.core.formats.pytorch.worker.missing_weights import MissingWeightGuard
from studio.core.formats.pytorch.worker.sentence_embedding import add_sentence_embedding
from studio.core.jobs import StudioError
from studio.core.jobs.errors import first_line
from studio.core.model.formatting import plural


def load_folder(folder: Path, class_name: str) -> Any:
    settings = _without_remote_code(read_json(folder / CONFIG))
    model_class: Any = getattr(transformers, class_name, None) if class_name else transformers.AutoModel
    is_model = model_class is transformers.AutoModel or (
        isinstance(model_class, type) and issubclass(model_class, transformers.PreTrainedModel)
    )
    if not is_model or str(settings["model_type"]) not in transformers.CONFIG_MAPPING:
        raise StudioError(
            f"{folder.name} is a {class_name or settings['model_type']}, which transformers "
            f"{transformers.__version__} does not have. Code in a model's folder is never run unasked.",
            "If you trust it, name the code yourself with --arch FILE.py:CALLABLE.",
        )
    if settings.get("quantization_config"):
        raise StudioError(f"{folder.name} is already quantized.", "Convert the float model, and quantize the result.")
    transformers.logging.disable_progress_bar()
    try:
        config = transformers.CONFIG_MAPPING[settings["model_type"]].from_dict(settings)
        network, loading = model_class.from_pretrained(
            folder,
            config=config,
            dtype=torch.float32,
            attn_implementation="eager",
            local_files_only=True,
            trust_remote_code=False,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
    except Exception as error:
        raise StudioError(
            f"transformers could not load {folder.name}: {first_line(error)}.",
            "Download the whole folder again.",
            str(error),
        ) from error
    if loading["missing_keys"] or loading["mismatched_keys"]:
        saved = {key: tuple(shape) for key, shape, _ in loading["mismatched_keys"]}
        own = network.state_dict(keep_vars=True)
        wanted = {key: tuple(tensor.shape) for key, tensor in own.items()}
        rows = explain_mismatch(saved, wanted, sorted(loading["missing_keys"]), sorted(loading["unexpected_keys"]))
        mismatch = WeightsMismatch(folder.name, type(network).__name__, rows)
        if saved:
            raise mismatch
        network.missing_weights = MissingWeightGuard([own[key] for key in loading["missing_keys"]], mismatch)
    network.notes = list(filter(None, [add_sentence_embedding(network, folder)]))
    if unused := sorted(key for key in loading["unexpected_keys"] if not is_counter(key)):
        network.notes.append(f"The model does not use {plural(len(unused), 'saved tensor')}, such as {unused[0]}.")
    for module in network.modules():
        if hasattr(getattr(module, "config", None), "use_cache"):
            module.config.use_cache = False
    return network.eval()


def _without_remote_code(settings: dict[str, Any]) -> dict[str, Any]:
    """Drop settings such as `attn_implementation`, which can name a repository whose code transformers would run."""
    return {
        name: _without_remote_code(value) if isinstance(value, dict) else value
        for name, value in settings.items()
        if "_implementation" not in name and name != "auto_map"
    }

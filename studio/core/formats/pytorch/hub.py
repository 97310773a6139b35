"""Folders in Hugging Face's layout: what their settings say, read without transformers."""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from studio.core.data import Preprocessing
from studio.core.formats.pytorch.hints import image_size, read_json
from studio.core.formats.pytorch.hub_processors import image_record, processor_settings
from studio.core.model import TensorSpec

CONFIG = "config.json"
_WEIGHT_FILES = ("model.safetensors", "model-*-of-*.safetensors", "pytorch_model.bin", "pytorch_model-*-of-*.bin")


def weight_files(folder: Path) -> list[Path]:
    """Return the weights file, or its shards, of a folder that has a config.json; otherwise nothing."""
    found = (sorted(folder.glob(pattern)) for pattern in _WEIGHT_FILES if (folder / CONFIG).is_file())
    return next(filter(None, found), [])


def is_hub_file(path: Path) -> bool:
    return path.name == CONFIG or any(map(path.match, (*_WEIGHT_FILES, "*.index.json")))


def is_transformers(folder: Path) -> bool:
    """Whether transformers saved the folder. timm's have the same layout, but hold a plain checkpoint."""
    return "model_type" in read_json(folder / CONFIG)


def class_name(folder: Path) -> str:
    """Empty for the bare network. sentence-transformers pools that, whatever head the config still names."""
    listed = read_json(folder / CONFIG).get("architectures")
    name = str(listed[0]) if isinstance(listed, list) and listed else ""
    return "" if re.search("For[A-Z]", name) and "Pooling" in sentence_stages(folder) else name


def sentence_stages(folder: Path) -> dict[str, str]:
    """The subfolder of each stage of a sentence-transformers model, by the stage's kind. Empty for any other model."""
    try:
        modules = json.loads((folder / "modules.json").read_bytes())
        return {module["type"].rpartition(".")[2]: str(module["path"]) for module in modules}
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return {}


def default_inputs(folder: Path) -> list[TensorSpec]:
    config = read_json(folder / CONFIG)
    tokens = ("batch", "sequence")
    inputs = []
    if "num_mel_bins" in config and "max_source_positions" in config:
        inputs.append(TensorSpec("input_features", (1, config["num_mel_bins"], 2 * config["max_source_positions"])))
    elif "num_mel_bins" in config and "max_length" in config:
        inputs.append(TensorSpec("input_values", (1, config["max_length"], config["num_mel_bins"])))
    elif "conv_stride" in config:
        inputs.append(TensorSpec("input_values", (1, "samples")))
    elif "vocab_size" in config or "text_config" in config:
        names = ["input_ids", "attention_mask", *(["token_type_ids"] if config.get("type_vocab_size", 0) > 1 else [])]
        inputs += [TensorSpec(name, tokens, "int64") for name in names]
    if record := preprocessing(folder):
        channels = _vision_settings(config).get("num_channels", 3)
        inputs.append(TensorSpec("pixel_values", (1, channels, *(record.size or ()))))
    if config.get("is_encoder_decoder") and "num_queries" not in config:  # a detector's decoder makes its own queries
        inputs.append(TensorSpec("decoder_input_ids", ("batch", "decoder_sequence"), "int64"))
    if any(not spec.is_static for spec in inputs):  # inputs share their batch
        return [replace(spec, shape=("batch", *(spec.shape or ())[1:])) for spec in inputs]
    return inputs


def preprocessing(folder: Path) -> Preprocessing | None:
    """Read the image preprocessing; None for a model that takes no images."""
    return image_preprocessing(folder)[0]


def image_preprocessing(folder: Path) -> tuple[Preprocessing | None, str]:
    """The image preprocessing, and why it is not exact, if it is not."""
    config, processor = read_json(folder / CONFIG), processor_settings(folder, "image_processor")
    settings = _vision_settings(config)
    is_for_images = {"image_mean", "image_processor_type"} & processor.keys()
    if not is_for_images and not {"num_channels", "image_size"} & settings.keys():
        return None, ""
    record, reason = image_record(processor, str(config.get("model_type")))
    return record.replace(size=record.size or image_size(settings.get("image_size")) or (224, 224)), reason


def _vision_settings(config: dict[str, Any]) -> dict[str, Any]:
    nested = (config.get(key) for key in ("vision_config", "encoder"))
    return next((section for section in nested if isinstance(section, dict)), config)

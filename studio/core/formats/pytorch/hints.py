"""What a checkpoint says about itself: its architecture, its classes and its preprocessing."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from studio.core.formats.pytorch.checkpoint import Checkpoint
from studio.core.formats.pytorch.pickles import fields_of, unwrap
from studio.core.jobs import StudioError
from studio.core.jobs.files import read_text

_SECTIONS = ("args", "config", "cfg", "hyper_parameters", "hparams", "meta", "pretrained_cfg", "data_config")
_CLASS_KEYS = ("class_names", "classes", "CLASSES", "label_names", "class_to_idx", "idx_to_class", "id2label", "names")
# timm's constructor reads files and downloads through these.
_UNSAFE_ARGUMENT = re.compile(r"pretrained.*|.*(path|dir|file|url|hub).*|model_name|device|dtype")


@dataclass(frozen=True)
class Hints:
    names: list[str] = field(default_factory=list)  # that may be the architecture's
    arguments: dict[str, str] = field(default_factory=dict)  # that timm's training script gave the constructor
    class_names: list[str] = field(default_factory=list)
    size: tuple[int, int] | None = None
    preprocessing: dict[str, Any] = field(default_factory=dict)  # fields of the record


def read_json(path: Path) -> dict[str, Any]:
    """Read a settings file beside the weights; empty if there is none."""
    if not path.is_file():
        return {}
    try:
        settings = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise StudioError(
            f"{path.name} in {path.parent.name} is not valid JSON: {error}.",
            "Correct it or download it again.",
        ) from error
    return settings if isinstance(settings, dict) else {}


def hints_of(checkpoint: Checkpoint, hub_config: dict[str, Any]) -> Hints:
    settings: dict[str, Any] = {}
    for section in (*_sections(checkpoint.root), *_sections(hub_config)):
        for name, value in section.items():
            if value is not None:
                settings.setdefault(name, unwrap(value))
    tag = f".{settings['tag']}" if isinstance(settings.get("tag"), str) else ""
    names = [settings.get(key) for key in ("model", "model_name", "arch", "architecture")]
    sizes = (image_size(settings.get(key)) for key in ("input_size", "img_size", "image_size"))
    return Hints(
        [name + tag for name in names if isinstance(name, str)],
        _timm_arguments(settings),
        next(filter(None, (class_names(settings.get(key)) for key in _CLASS_KEYS)), []),
        next(filter(None, sizes), None),
        _preprocessing(settings),
    )


def _sections(root: Any) -> Iterator[dict[Any, Any]]:
    top = fields_of(root)
    yield top
    yield from (fields_of(top.get(name)) for name in _SECTIONS)


def class_names(value: Any) -> list[str]:
    """Read class names from a list, or from a dictionary of index to name or of name to index."""
    if isinstance(value, dict) and all(isinstance(item, str | int) for pair in value.items() for item in pair):
        by_name = all(isinstance(index, int) for index in value.values())
        names = {str(item): key for key, item in value.items()} if by_name else {str(k): v for k, v in value.items()}
        value = [names.get(str(index)) for index in range(len(names))]
    listed = [unwrap(name) for name in value] if isinstance(value, list | tuple) else []
    return listed if all(isinstance(name, str) for name in listed) else []


def image_size(value: Any) -> tuple[int, int] | None:
    sizes = list(value[-2:]) if isinstance(value, list | tuple) else [value, value]
    return (sizes[0], sizes[1]) if len(sizes) == 2 and all(type(n) is int and 0 < n <= 8192 for n in sizes) else None


def finite_numbers(value: Any) -> tuple[float, ...]:
    listed = [unwrap(item) for item in value] if isinstance(value, list | tuple) else [value]
    return tuple(listed) if all(type(n) in (int, float) and math.isfinite(n) for n in listed) else ()


def _preprocessing(settings: dict[str, Any]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    mean, std = finite_numbers(settings.get("mean")), finite_numbers(settings.get("std"))
    if mean and std and min(std) > 0:
        scale = 255 if max(*mean, *std) <= 1 else 1
        found["mean"], found["std"] = (tuple(round(n * scale, 4) for n in values) for values in (mean, std))
    if (crop := finite_numbers(settings.get("crop_pct"))) and 0 < crop[0] <= 1:
        found["crop"] = crop[0]
    if settings.get("interpolation") in ("bilinear", "bicubic", "nearest"):
        found["interpolation"] = settings["interpolation"]
    return found


def _timm_arguments(settings: dict[str, Any]) -> dict[str, str]:
    """Return the saved constructor arguments, which change what the network computes but not its shapes."""
    given = {**fields_of(settings.get("model_kwargs")), **fields_of(settings.get("model_args"))}
    if "model_kwargs" in settings:
        given |= {"global_pool": settings.get("gp"), "bn_eps": settings.get("bn_eps")}
    return {
        name: repr(value)
        for name, value in given.items()
        if isinstance(name, str) and name.isidentifier() and not _UNSAFE_ARGUMENT.fullmatch(name)
        if isinstance(value, bool) or finite_numbers(value) or (isinstance(value, str) and value.isidentifier())
    }

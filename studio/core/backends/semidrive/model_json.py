"""sdnn_build's model JSON. Our further settings go in its "build" object, which that tool ignores."""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from studio.core.backends.library.manifest import is_manifest
from studio.core.backends.semidrive.typed_values import as_option, path_from, plain_key, unknown_key
from studio.core.data import PreprocessingOptions
from studio.core.data.download import is_url
from studio.core.data.means import parse_mean
from studio.core.jobs import StudioError, atomic_write
from studio.core.jobs.files import MAX_JSON_BYTES, read_json
from studio.core.jobs.options import FilePicker, Options, RunsCode, find_marker
from studio.core.model.io.file_checks import check_model_file

FORMAT_VERSION = 1  # of the "build" object
_MAX_DEPTH, _MAX_TEXT_LENGTH = 16, 4096
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")
_MODEL_OPTIONS = ("name", "type", "channel_order", "domain", "mean", "std", "output_layout")
_SECTIONS = ("model", "quant", "cfg", "build", "dataset", "metric")


@dataclass(frozen=True)
class ModelJson:
    paths: list[Path]
    values: dict[str, Any]  # by option
    carried: dict[str, Any] = field(default_factory=dict)  # dataset and metric, for the deploy file
    notes: list[str] = field(default_factory=list)


def is_model_json(path: Path) -> bool:
    """Raises `StudioError` for a .json file that is not JSON at all."""
    if path.suffix.lower() != ".json" or not path.is_file() or not 0 < path.stat().st_size <= MAX_JSON_BYTES:
        return False
    check_model_file(path)
    content = read_json(path)
    keys = set(map(plain_key, content)) if isinstance(content, dict) else set()
    return "model" in keys and "nodes" not in keys and not is_manifest(path)


def read_model_json(path: Path, options: type[Options]) -> ModelJson:
    check_model_file(path)
    content = read_json(path, lambda pairs: _merged(pairs, path))
    _refuse_past_limits(content, path)
    content = _section(content, "The file", path)
    model, quant, build = (_section(content.get(key, {}), f'"{key}"', path) for key in ("model", "quant", "build"))
    if (version := build.pop("version", FORMAT_VERSION)) not in (FORMAT_VERSION, str(FORMAT_VERSION)):
        raise StudioError(
            f"{path.name} gives the version {str(version)[:20]}, and this Model Studio reads version {FORMAT_VERSION}.",
            "Correct that number, or update this program if a newer one wrote the file.",
        )
    named = model.get("path")
    named = [named] if isinstance(named, str) else named
    if not named or not isinstance(named, list) or not all(isinstance(each, str) and each.strip() for each in named):
        raise StudioError(f"{path.name} does not name a model.", 'Write "model": {"path": ["model.onnx"]} in it.')

    allowed = {name for name, entry in options.model_fields.items() if not find_marker(entry, RunsCode)}
    for name, value in build.items():
        if name in options.model_fields.keys() - allowed or ".py:" in f"{value}:".lower():
            raise StudioError(
                f"{path.name} sets {name}, which would run a program or use a device. A settings file may not.",
                "Remove it from the file, and give it on the command line or in the dialog.",
            )
    known = [(content, _SECTIONS), (model, (*_MODEL_OPTIONS, "path")), (quant, ("bit",))]
    notes = [
        unknown_key(key, keys, path) for part, keys in (*known, (build, allowed)) for key in part if key not in keys
    ]
    values = {name: build[name] for name in build if name in allowed}
    values |= {name: model[name] for name in _MODEL_OPTIONS if name in model}
    values |= {
        name: part[key] for name, part, key in (("quant_bit", quant, "bit"), ("cfg", content, "cfg")) if key in part
    }
    for name, value in values.items():
        is_path = isinstance(value, str) and _is_path(options, name, value)
        values[name] = str(path_from(path.parent, value)) if is_path else as_option(options, name, value)
    try:
        PreprocessingOptions.from_options(options(**values)).merged_over(None)
    except StudioError as error:
        raise StudioError(f"In {path.name}: {error.message}", error.advice) from error
    carried: dict[str, Any] = {
        key: _section(content[key], f'"{key}"', path) for key in ("dataset", "metric") if key in content
    }
    return ModelJson([path_from(path.parent, each) for each in named], values, carried, notes)


def write_model_json(path: Path, models: Sequence[Path], options: Options, carried: dict[str, Any]) -> None:
    """Writes what `options` were given, with paths from the file's folder."""
    fields, values = type(options).model_fields, options.model_dump(mode="json", exclude_unset=True, exclude_none=True)
    values = {name: value for name, value in values.items() if not find_marker(fields[name], RunsCode)}
    for name, value in values.items():
        if isinstance(value, str) and _is_path(type(options), name, value):
            values[name] = _relative(Path(value), path.parent)
    if "mean" in values and not _is_path(type(options), "mean", values["mean"]):
        values["mean"] = parse_mean(values["mean"]).ravel().tolist()
    model = {"path": [_relative(each, path.parent) for each in models]}
    model |= {name: values.pop(name) for name in _MODEL_OPTIONS if name in values}
    bits = values.pop("quant_bit", "none")
    content = {"model": model, "quant": bits != "none" and {"bit": bits}, "cfg": values.pop("cfg", None)}
    content |= {"dataset": carried.get("dataset"), "metric": carried.get("metric")}
    content["build"] = values and {"version": FORMAT_VERSION, **values}
    text = json.dumps({key: value for key, value in content.items() if value}, indent=4, ensure_ascii=False)
    with atomic_write(path) as partial:
        partial.write_text(f"{text}\n", encoding="utf-8")


def _section(content: Any, title: str, path: Path) -> dict[str, Any]:
    """With plain keys, and without the entries that are empty."""
    if not isinstance(content, dict):
        raise StudioError(f"{title} in {path.name} should be an object.", 'Write it in braces: {"name": value}.')
    return _merged([(plain_key(key), value) for key, value in content.items() if value not in (None, "")], path)


def _merged(pairs: list[tuple[str, Any]], path: Path) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for key, value in pairs:
        if merged.setdefault(key, value) is not value and merged[key] != value:
            raise StudioError(f"{path.name} gives {key[:80]!r} two different values.", "Remove one of them.")
    return merged


def _refuse_past_limits(content: Any, path: Path, depth: int = 0) -> None:
    if depth > _MAX_DEPTH:
        raise StudioError(f"{path.name} is nested more than {_MAX_DEPTH} deep.", "A model JSON needs three levels.")
    if isinstance(content, str) and (len(content) > _MAX_TEXT_LENGTH or _NOT_TEXT.search(content)):
        raise StudioError(f"{content[:40]!r} in {path.name} is too long, or is not text.", "Type it again.")
    parts = [*content, *content.values()] if isinstance(content, dict) else content if isinstance(content, list) else ()
    for part in parts:
        _refuse_past_limits(part, path, depth + 1)


def _is_path(options: type[Options], name: str, value: str) -> bool:
    if name == "mean":
        return Path(value.strip()).suffix[1:].isalpha()
    return find_marker(options.model_fields[name], FilePicker) is not None and not is_url(value)


def _relative(path: Path, folder: Path) -> str:
    try:
        return Path(os.path.relpath(path.resolve(), folder.resolve())).as_posix()
    except ValueError:  # on another drive
        return path.resolve().as_posix()

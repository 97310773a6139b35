"""Our own records in a model's metadata: carried through artifacts, given to engines, and put into words."""

import contextlib
from collections.abc import Mapping
from typing import Protocol

import onnx_ir as ir

from studio.core.data.audio.record import SOUND_KEY, sound_features_in
from studio.core.data.preprocessing import CLASS_NAMES_KEY, class_names_of, preprocessing_of
from studio.core.data.synthetic import InputHints
from studio.core.data.task_spec import TASK_KEY, TaskSpec
from studio.core.data.text import model_folders
from studio.core.data.tokenizer import TOKENIZER_KEY, has_tokenizer
from studio.core.jobs import StudioError
from studio.core.model.metadata import read_metadata

OWN_PREFIX = "model_studio."


class Described(Protocol):
    """The part of an engine that holds its model's records."""

    task: TaskSpec | None
    class_names: list[str]
    hints: InputHints


def own_records(model: ir.Model) -> dict[str, str]:
    """The task, class names, tokenizer and sound features as they are stored, for an artifact to carry."""
    keys = (TASK_KEY, CLASS_NAMES_KEY, TOKENIZER_KEY, SOUND_KEY)
    return {key: model.metadata_props[key] for key in keys if key in model.metadata_props}


def apply_records(engine: Described, records: Mapping[str, str]) -> None:
    """Tell an engine what `own_records` gave. Where a record is missing or damaged, the engine keeps what it has."""
    engine.task = read_metadata(records, TASK_KEY, TaskSpec, engine.task)
    engine.class_names = read_metadata(records, CLASS_NAMES_KEY, list[str], engine.class_names)
    engine.hints = _hints_in(records).over(engine.hints)


def input_hints(model: ir.Model) -> InputHints:
    """What it takes to make the model's inputs from text and sound, without an engine."""
    return _hints_in(model.metadata_props).over(InputHints(tokenizer_folders=model_folders(model)))


def _hints_in(records: Mapping[str, str]) -> InputHints:
    return InputHints(tokenizer=records.get(TOKENIZER_KEY, ""), sound=sound_features_in(records))


def readable_metadata(model: ir.Model) -> dict[str, str]:
    """The metadata to show. If one of our records is damaged, they are shown as they are stored."""
    with contextlib.suppress(StudioError, ValueError, TypeError):
        entries = {}
        if preprocessing := preprocessing_of(model):
            entries["Pictures"] = preprocessing.sentence() + (" (a guess)" if preprocessing.is_guess else "")
        if sound := sound_features_in(model.metadata_props):
            entries["Sound"] = sound.sentence()
        if has_tokenizer(model):
            entries["Tokenizer"] = "Stored in the model"
        if names := class_names_of(model):
            entries["Classes"] = f"{len(names):,}: {', '.join(names[:4])[:120]}{', …' if len(names) > 4 else ''}"
        return entries | others_metadata(model.metadata_props)
    return {key: text for key, text in model.metadata_props.items() if key != TOKENIZER_KEY}


def others_metadata(entries: dict[str, str]) -> dict[str, str]:
    return {key: text for key, text in entries.items() if not key.startswith(OWN_PREFIX)}

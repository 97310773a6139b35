"""A model's metadata for reading, with our own records put into words."""

import contextlib

import onnx_ir as ir

from studio.core.data.preprocessing import class_names_of, preprocessing_of
from studio.core.jobs import StudioError

OWN_PREFIX = "model_studio."


def readable_metadata(model: ir.Model) -> dict[str, str]:
    """The metadata to show. If one of our records is damaged, everything is shown as it is stored."""
    with contextlib.suppress(StudioError, ValueError, TypeError):
        entries = {}
        if preprocessing := preprocessing_of(model):
            entries["Pictures"] = preprocessing.sentence()
        if names := class_names_of(model):
            entries["Classes"] = f"{len(names):,}: {', '.join(names[:4])[:120]}{', …' if len(names) > 4 else ''}"
        return entries | others_metadata(model.metadata_props)
    return dict(model.metadata_props)


def others_metadata(entries: dict[str, str]) -> dict[str, str]:
    return {key: text for key, text in entries.items() if not key.startswith(OWN_PREFIX)}

"""The notes that Model Studio keeps as JSON in the metadata of a model, a node or a value."""

from collections.abc import Mapping
from functools import cache
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

T = TypeVar("T")

_adapter = cache(TypeAdapter)


def read_metadata(metadata: Mapping[str, str], key: str, kind: Any, otherwise: T) -> T:
    """Any program may have changed it, so a note that is not of its `kind` counts as absent."""
    try:
        return _adapter(kind).validate_json(metadata[key]) if key in metadata else otherwise
    except ValidationError:
        return otherwise

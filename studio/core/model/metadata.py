"""Reads the JSON entries that Model Studio keeps in the metadata of a model, a node or a value."""

from collections.abc import Mapping
from functools import cache
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

T = TypeVar("T")

_adapter = cache(TypeAdapter)


def read_metadata(metadata: Mapping[str, str], key: str, annotation: Any, default: T) -> T:
    """Parse an entry as `annotation`. Any program may have changed it, so an invalid one counts as absent."""
    try:
        return _adapter(annotation).validate_json(metadata[key]) if key in metadata else default
    except ValidationError:
        return default

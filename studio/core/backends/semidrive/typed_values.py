"""Settings as people type them: in any letter case, with stray spaces, and with Windows paths."""

import difflib
import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from studio.core.jobs import StudioError
from studio.core.jobs.options import Options, choices

# JSON reads the single backslash of "models\resnet.onnx" as the start of a control character.
_BACKSLASHES = str.maketrans({"\\": "/", "\b": "/b", "\f": "/f", "\n": "/n", "\r": "/r", "\t": "/t"})


def plain_key(key: str) -> str:
    return re.sub(r"[\s-]+", "_", key.strip().lower())


def path_from(folder: Path, text: object) -> Path:
    return folder / os.path.expanduser(str(text).strip().strip('"').translate(_BACKSLASHES))


def as_option(options: type[Options], name: str, value: Any) -> Any:
    """The option's own spelling of a choice."""
    if not isinstance(value, str):
        return value
    spellings = {str(choice).lower(): choice for choice in choices(options.model_fields[name])}
    return spellings.get("".join(value.lower().split()), value.strip())


def unknown_key(key: str, known: Collection[str], file: Path) -> str:
    """A note that the key is ignored. One that is nearly a known key is an error, since it was meant to count."""
    if near := difflib.get_close_matches(key, known, n=1, cutoff=0.75):
        raise StudioError(f"{file.name} has the unknown setting {key!r}.", f"Did you mean {near[0]}?")
    return f"{file.name}: the setting {key[:80]!r} is not known, and was ignored."

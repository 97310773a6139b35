"""Keeps a build from taking the place of another one unasked."""

import hashlib
import os
from pathlib import Path

from studio.core.backends.library.manifest import SUFFIX, read_manifest
from studio.core.jobs import StudioError


def source_id(file: Path | None) -> str:
    """Tells apart models of one name, without saying where they are."""
    return hashlib.sha256(os.fsencode(file.resolve())).hexdigest()[:16] if file else ""


def other_build(folder: Path, name: str, title: str, file: Path | None, quant_bit: str) -> str:
    """Describe the library of that name, if it has another source or precision. Empty if there is none such."""
    if not (path := folder / f"{name}{SUFFIX}").is_file():
        return ""
    try:
        old = read_manifest(path).build
    except StudioError:
        return f"{folder} holds a library called {name} that this Model Studio did not build."
    has_ids = old.source_id and file
    is_same_source = old.source_id == source_id(file) if has_ids else old.source.startswith(title)
    if is_same_source and old.quant_bit == quant_bit:
        return ""
    source = f"another {old.source}" if old.source == title and not is_same_source else old.source
    precision = "without quantizing" if old.quant_bit == "none" else f"at the precision {old.quant_bit}"
    return f"{folder} holds a library called {name} that was built from {source}, {precision}."

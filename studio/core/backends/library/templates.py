"""Fills in the templates of resources/templates. Names from a model go in only through the filters here."""

import functools
import re
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from studio.core.jobs import RESOURCES

# In the order of their numbers, as in resources/runtime/picture_types.h.
IMAGE_FORMATS = ("RGB", "BGR", "RGBA", "BGRA", "GREY", "NV12", "NV21", "NV12_FULL_RANGE", "NV21_FULL_RANGE")
_C_TYPES = {"float16": "uint16_t", "float32": "float", "float64": "double", "bool": "uint8_t"}
_PLAIN_BYTES = re.compile(rb"[A-Za-z0-9 _.,:;/()+=<>'{}\[\]-]")


def c_string(text: str) -> str:
    """A C string literal of the text's UTF-8 bytes."""
    single_bytes = (bytes([byte]) for byte in text.encode())
    return '"' + "".join(b.decode() if _PLAIN_BYTES.match(b) else f"\\{b[0]:03o}" for b in single_bytes) + '"'


def c_comment(text: object) -> str:
    """Replace the characters that could end a C comment or continue a line."""
    return re.sub(r"[^\w .,:;/()+=<>'\[\]-]", "_", str(text), flags=re.ASCII)


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(RESOURCES / "templates"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        c_string=c_string,
        c_comment=c_comment,
        python=ascii,
        element_bytes=lambda dtype: np.dtype(dtype).itemsize,
        c_type=lambda dtype: _C_TYPES.get(dtype, f"{dtype}_t"),
        sizes=lambda shape: " x ".join(map(str, shape)) or "one value",
        numbers=lambda values: ", ".join(f"{value:g}" for value in values),
    )
    environment.globals["image_formats"] = IMAGE_FORMATS
    return environment


def filled(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


def render(template: str, out: Path, **values: Any) -> Path:
    out.write_text(filled(template, **values), encoding="utf-8", newline="\n")
    return out

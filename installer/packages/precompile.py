"""Compiles every module under a folder: `precompile.py FOLDER CACHE`, run by a Python of the shipped version.

The bytecode is never checked against its source, so that dates lost in packing do not make it stale.
"""

import hashlib
import importlib.util
import os
import py_compile
import sys
import warnings
from pathlib import Path


def precompile(folder: Path, cache: Path) -> None:
    cache.mkdir(exist_ok=True)
    for source in folder.rglob("*.py"):
        cached = (
            cache / hashlib.sha256(importlib.util.MAGIC_NUMBER + source.name.encode() + source.read_bytes()).hexdigest()
        )
        unchecked = py_compile.PycInvalidationMode.UNCHECKED_HASH
        if cached.exists() or py_compile.compile(
            str(source), str(cached), source.name, invalidation_mode=unchecked, quiet=2
        ):
            compiled = Path(importlib.util.cache_from_source(str(source)))
            compiled.parent.mkdir(exist_ok=True)
            os.link(cached, compiled)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    precompile(Path(sys.argv[1]), Path(sys.argv[2]))

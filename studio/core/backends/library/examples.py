"""What a build gives to copy from: a C example with its CMake file, and a Python module."""

from pathlib import Path

from studio.core.backends.library import error_codes
from studio.core.backends.library.android.archive import app_library_name
from studio.core.backends.library.manifest import Manifest
from studio.core.backends.library.templates import render
from studio.core.tasks import SCORE_THRESHOLD


def write_examples(manifest: Manifest, folder: Path) -> list[Path]:
    model = manifest.model
    values = {"manifest": manifest, "model": model, "name": model.name, "least_score": SCORE_THRESHOLD}
    (example := folder / f"{model.name}_example").mkdir()
    render("example.c.j2", example / "main.c", **values)
    library = app_library_name(model.name) if manifest.target.os == "android" else model.path
    render("example.cmake.j2", example / "CMakeLists.txt", library=library, **values)
    # Beside NAME.so, Python would take that for the module NAME.
    return [example, render("module.py.j2", folder / f"{model.name}_model.py", errors=error_codes.MEANINGS, **values)]

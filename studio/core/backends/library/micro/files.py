"""What goes with a microcontroller's library: its header, an example, and all of that as an Arduino library."""

import zipfile
from pathlib import Path

from studio.core.backends.library import error_codes
from studio.core.backends.library.manifest import Manifest
from studio.core.backends.library.templates import filled, render
from studio.core.devices.microcontrollers import CORES

_ERRORS = (1, error_codes.INDEX_OUT_OF_RANGE, error_codes.NOT_ALIGNED)


def write_files(manifest: Manifest, library: Path) -> list[Path]:
    name = manifest.model.name
    values = {"manifest": manifest, "name": name, "errors": {code: error_codes.MEANINGS[code] for code in _ERRORS}}
    header = render("micro/library.h.j2", library.with_name(f"{name}.h"), **values)
    example = render("micro/example.c.j2", library.with_name(f"{name}_example.c"), for_arduino=False, **values)
    with zipfile.ZipFile(packed := library.with_name(f"{name}_arduino.zip"), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(f"{name}/library.properties", filled("micro/library.properties.j2", **values))
        archive.writestr(f"{name}/examples/Run/Run.ino", filled("micro/example.c.j2", for_arduino=True, **values))
        archive.write(header, f"{name}/src/{header.name}")
        for chip in CORES[manifest.target.cpu].arduino_chips:
            archive.write(library, f"{name}/src/{chip}/lib{name}.a")
    return [header, example, packed]

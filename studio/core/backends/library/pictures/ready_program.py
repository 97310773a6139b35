"""The ready program: takes photos, prints the library's answers, and writes the photos with them drawn."""

import functools
import os
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from studio.core.backends.library import error_codes
from studio.core.backends.library.linking import Linker, SharedSource, UnlinkedCode
from studio.core.backends.library.manifest import Manifest
from studio.core.backends.library.templates import render
from studio.core.jobs import RESOURCES
from studio.core.tasks import SCORE_THRESHOLD, ClassNames
from studio.core.tasks.detectors.detections import SEEN_KEYPOINT
from studio.core.tasks.drawing import COLOURS, SKELETON, TINT_ALPHA, one_line
from studio.core.tasks.fonts import font_for
from studio.core.tasks.semantic_segmentation import has_background

STB_VARIABLE = "MODEL_STUDIO_STB"
NO_STB = (
    "The ready program reads only PPM files, since the stb picture library is not on this computer. For JPEG and PNG, "
    f"install it (sudo apt install libstb-dev), or set {STB_VARIABLE} to the folder with stb_image.h, and build again."
)
_STB_HEADERS = ("stb_image.h", "stb_image_write.h")
_FONT_SIZE, _LINE_HEIGHT, _OVERHANG = 22, 28, 3


class Lettering(NamedTuple):
    """As `lettering` in try_program.h."""

    width: int
    advance: int
    pixels: str


def stb_folder() -> Path | None:
    """The installers put it into their Python's own folder."""
    stated = os.environ.get(STB_VARIABLE)
    folders = [Path(stated)] if stated else [Path(top, "include", "stb") for top in (sys.prefix, "/usr", "/usr/local")]
    return next((each.absolute() for each in folders if all((each / name).is_file() for name in _STB_HEADERS)), None)


def link_ready_program(manifest: Manifest, library: Path, linker: Linker, code: UnlinkedCode) -> Path | None:
    """Puts it beside the library. None if the linker cannot make a program."""
    assert manifest.model.pictures
    names = ClassNames.own(manifest.model.class_names, manifest.model.pictures.class_count)
    calls = render(
        "try_program.c.j2",
        code.folder / "try_calls.c",
        model=manifest.model,
        program=manifest.program_name,
        errors=error_codes.MEANINGS,
        has_background=has_background(names),
        least_score=SCORE_THRESHOLD,
        seen_keypoint=SEEN_KEYPOINT,
        drawn_names=[_drawn_name(name) for name in manifest.model.class_names or ()],
        **_drawing_style(),
    )
    main = SharedSource(RESOURCES / "runtime" / "try_program" / "try_program.c")
    if stb := stb_folder():
        main = SharedSource(main.path, ("-DSTUDIO_STB", "-I", str(stb)), tuple(stb / name for name in _STB_HEADERS))
    program = library.with_name(manifest.program_name)
    return program if linker.program(calls, library, program, code, [main]) else None


@functools.cache
def _drawing_style() -> dict[str, Any]:
    """The colours and the font with which Try it draws."""
    return {
        "colours": [colour.replace("#", "0x") for colour in COLOURS],
        "tint_alpha": TINT_ALPHA,
        "limbs": [(*joints, part + 1) for part, limbs in enumerate(SKELETON) for joints in limbs],
        "line_height": _LINE_HEIGHT,
        "letters": [_lettering(chr(code)) for code in range(ord(" "), ord("~") + 1)],
    }


def _drawn_name(name: str) -> Lettering | None:
    """A name that the program cannot spell is drawn whole, since the letters of some scripts join."""
    return None if name.isascii() and name.isprintable() else _lettering(one_line(name))


def _lettering(text: str) -> Lettering | None:
    from PIL import Image, ImageDraw

    if not (font := font_for(text, _FONT_SIZE)):
        return None
    advance = round(font.getlength(text))
    image = Image.new("L", (advance + _OVERHANG, _LINE_HEIGHT))
    ImageDraw.Draw(image).text((0, _FONT_SIZE), text, 255, font, anchor="ls")
    return Lettering(image.width, advance, np.asarray(image).tobytes().hex()[::2])

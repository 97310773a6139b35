"""The ready program: takes photos, prints the library's answers, and writes the photos with them drawn."""

import functools
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np

from studio.core.backends.library import error_codes
from studio.core.backends.library.linking import Linker, SharedSource, UnlinkedCode
from studio.core.backends.library.manifest import Manifest
from studio.core.backends.library.templates import render
from studio.core.jobs import RESOURCES
from studio.core.tasks import SCORE_THRESHOLD, ClassNames
from studio.core.tasks.detectors.detections import SEEN_KEYPOINT
from studio.core.tasks.drawing import COLOURS, SKELETON, TINT_ALPHA
from studio.core.tasks.semantic_segmentation import has_background

STB_VARIABLE = "MODEL_STUDIO_STB"
NO_STB = (
    "The ready program reads only PPM files, since the stb picture library is not on this computer. For JPEG and PNG, "
    f"install it (sudo apt install libstb-dev), or set {STB_VARIABLE} to the folder with stb_image.h, and build again."
)
_STB_HEADERS = ("stb_image.h", "stb_image_write.h")
_FONT_SIZE, _GLYPH_SIZE = 22, (24, 28)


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
    from PIL import Image, ImageDraw, ImageFont

    font, letters, glyphs = ImageFont.load_default(_FONT_SIZE), list(map(chr, range(ord(" "), ord("~") + 1))), []
    for letter in letters:
        glyph = Image.new("L", _GLYPH_SIZE)
        ImageDraw.Draw(glyph).text((0, 0), letter, 255, font)
        glyphs.append(np.asarray(glyph).tobytes().hex()[::2])
    return {
        "colours": [colour.replace("#", "0x") for colour in COLOURS],
        "tint_alpha": TINT_ALPHA,
        "limbs": [(*joints, part + 1) for part, limbs in enumerate(SKELETON) for joints in limbs],
        "glyph_size": _GLYPH_SIZE,
        "glyphs": glyphs,
        "advances": [round(font.getlength(letter)) for letter in letters],
    }

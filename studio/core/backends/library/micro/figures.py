"""What a finished build for a microcontroller takes, for the window and the command."""

from studio.core.backends.library.manifest import Manifest
from studio.core.backends.library.micro.footprint import usage_text
from studio.core.devices.microcontrollers import BOARDS
from studio.core.model.formatting import count_text, size_text


def figures_of(manifest: Manifest) -> dict[str, str]:
    """By caption. Empty for any other target."""
    build, board, count = manifest.build, BOARDS.get(manifest.target.board or ""), manifest.check.count
    if build.flash_bytes is None or build.ram_bytes is None:
        return {}
    figures = {
        "Flash": usage_text(build.flash_bytes, board.flash_bytes if board else None),
        "RAM": usage_text(build.ram_bytes, board.ram_bytes if board else None),
    }
    counted = count and {
        "Stack": size_text(count.stack_bytes),
        "Instructions for a run": count_text(count.instructions),
    }
    return figures | (counted or {})

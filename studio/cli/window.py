"""`model-studio` without a command opens the window."""

import argparse
import difflib
import gc
import os
import sys
from pathlib import Path

from studio import __version__
from studio.cli.commands import COMMANDS


def run_window(words: list[str]) -> int:
    commands = "\n".join(f"  {name:<14}{summary}" for name, summary in COMMANDS.items())
    parser = argparse.ArgumentParser(
        prog="model-studio",
        description="Opens the window, with any models that are named.",
        epilog=f"commands (see model-studio COMMAND --help):\n{commands}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("files", nargs="*", type=Path, metavar="FILE")
    parser.add_argument(
        "--screenshot", type=Path, metavar="OUT.png", help="save the window once it is painted, and quit"
    )
    parser.add_argument("-v", "--version", action="version", version=f"Model Studio {__version__}")
    if words and not Path(words[0]).exists() and (near := difflib.get_close_matches(words[0], COMMANDS, 1, 0.75)):
        parser.exit(2, f"There is no command or file called {words[0]!r}. Did you mean {near[0]}?\n")
    given = parser.parse_args(words)
    if sys.platform == "linux" and not {"DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"} & os.environ.keys():
        if not given.screenshot:
            parser.exit(2, "There is no screen to open the window on. The commands work without one: see --help.\n")
        os.environ["QT_QPA_PLATFORM"] = "offscreen"
    gc.disable()  # starting makes many objects and no garbage; the window collects on a timer of its own
    import studio.core.model  # noqa: F401 - first, so that onnx_ir is imported the quick way
    from studio.gui.application import run

    return run(given.files, given.screenshot)

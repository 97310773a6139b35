"""The `model-studio` command: parse, call a workflow, print."""

import sys
from collections.abc import Sequence

from studio.cli.commands import COMMANDS


def main(arguments: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if arguments is None else arguments)
    command = words[0].replace("_", "-") if words else ""
    if command in COMMANDS:
        from studio.cli.running import run_command

        return run_command(command, words[1:], owns_process=arguments is None)
    from studio.cli.window import run_window

    return run_window(words)

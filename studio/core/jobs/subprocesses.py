"""Running other programs (compilers, the emulator, sdnn_build) so that their output is logged and cancel ends them."""

import collections
import contextlib
import os
import shlex
import subprocess
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from studio.core.jobs.errors import StudioError
from studio.core.jobs.progress import check_cancelled, current_job, log, logger

Command = Sequence[str | Path]

_MAX_OUTPUT_LINES = 2000


@dataclass(frozen=True)
class ProgramResult:
    status: int
    output: str


def run_program(
    command: Command, folder: Path, env: Mapping[str, str] | None = None, on_line: Callable[[str], object] = log
) -> ProgramResult:
    args = [str(arg) for arg in command]
    logger.info("%s", shlex.join(args))
    try:
        process = subprocess.Popen(
            args,
            cwd=folder,
            env={**os.environ, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
    except OSError as error:
        raise StudioError(
            f"{args[0]} could not be started: {error.strerror}.", "Check that it is the program, and may be run."
        ) from error
    lines: collections.deque[str] = collections.deque(maxlen=_MAX_OUTPUT_LINES)
    with process:
        try:
            with current_job().on_cancel(lambda: kill_process_tree(process)):
                for line in process.stdout or ():
                    lines.append(line.rstrip())
                    on_line(lines[-1])
                process.wait()
        finally:
            kill_process_tree(process)
    check_cancelled()
    return ProgramResult(process.returncode, "\n".join(lines))


def kill_process_tree(process: subprocess.Popen) -> None:
    if process.poll() is not None:
        return
    with contextlib.suppress(psutil.Error):
        for child in psutil.Process(process.pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                child.kill()
    process.kill()

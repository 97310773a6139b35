"""Runs one command: shows its progress, and turns its errors into a message and an exit status."""

import contextlib
import gc
import importlib
import io
import os
import signal
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from studio.cli.commands import COMMANDS
from studio.cli.flags import make_parser, parse
from studio.core.jobs import Cancelled, Job, StudioError, as_studio_error
from studio.core.jobs.locks import locked
from studio.core.jobs.logs import record_error, start_log
from studio.core.jobs.options import Options

UNUSABLE, INTERRUPTED, PIPE_CLOSED = 2, 130, 141


def command_module(command: str) -> ModuleType:
    return importlib.import_module(f"studio.cli.commands.{command.replace('-', '_')}")


@contextlib.contextmanager
def _lasting_objects() -> Iterator[None]:
    """What the block makes stays to the end, so the garbage collector never looks at it, not even on exit."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def run_command(command: str, words: list[str], owns_process: bool = False) -> int:
    start_log()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper) and not stream.isatty():
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # Windows' code pages lack most letters
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that partial files are removed
    try:
        with _lasting_objects() if owns_process else contextlib.nullcontext():
            module = command_module(command)
        arguments = parse(make_parser(command, COMMANDS[command], module.Arguments), module.Arguments, words)
        with _watched_job() as job:
            return _run(job, module, arguments)
    except (Cancelled, KeyboardInterrupt):
        print("Stopped.", file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:  # what reads the output, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return PIPE_CLOSED
    except Exception as raised:
        error = as_studio_error(raised)
        log_file = record_error(error)
        print(
            error,
            *([f"(Details are in {log_file})"] if error.details and log_file.exists() else []),
            sep="\n",
            file=sys.stderr,
        )
        return UNUSABLE


def _run(job: Job, module: ModuleType, arguments: Options) -> int:
    try:
        return int(job.run(_run_alone, module, arguments))
    except StudioError as error:
        # The flags describe the Caffe network, but the candidates were tried on the one with its colours exchanged.
        if error.remedy == "set-preprocessing" and getattr(arguments, "take_rgb", False):
            advice = "Run it without --take-rgb to see the candidates, and then give the right one's flags beside it."
            raise StudioError(error.message, advice) from error
        raise


def _run_alone(module: ModuleType, arguments: Options) -> int:
    """Commands that write one file take turns, since each may have read it first."""
    out = getattr(arguments, "out", None)
    with locked(out) if isinstance(out, Path) else contextlib.nullcontext():
        return int(module.run(arguments))


@contextlib.contextmanager
def _watched_job() -> Iterator[Job]:
    if not sys.stderr.isatty():
        yield Job()
        return
    from rich.console import Console
    from rich.live import Live
    from rich.spinner import Spinner
    from rich.text import Text

    from studio.cli.questions import TerminalAsker
    from studio.core.devices.remote import logins

    spinner = Spinner("dots")

    def show(stage: str, fraction: float | None) -> None:
        spinner.update(text=Text(stage if fraction is None else f"{stage} {fraction:.0%}"))

    # On a terminal, results are printed above the progress line; into a pipe, they go untouched.
    with Live(spinner, console=Console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty()) as live:
        if sys.stdin and sys.stdin.isatty():
            logins.asker = TerminalAsker(live)
        yield Job(show)

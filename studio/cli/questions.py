"""Asks at the terminal about a board's host key and password."""

import getpass
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from studio.core.devices.remote import logins

if TYPE_CHECKING:
    from rich.live import Live


class TerminalAsker(logins.Asker):
    def __init__(self, progress: "Live") -> None:
        self._progress = progress

    def trusts(self, question: str, explanation: str) -> bool:
        with self._pausing_progress():
            print(f"{explanation}\n{question} [y/N] ", end="", file=sys.stderr, flush=True)
            return sys.stdin.readline().strip().lower() in ("y", "yes")

    def secret(self, prompt: str) -> str | None:
        with self._pausing_progress():
            return getpass.getpass(f"{prompt}: ") or None

    @contextmanager
    def _pausing_progress(self) -> Iterator[None]:
        self._progress.stop()
        try:
            yield
        finally:
            self._progress.start()

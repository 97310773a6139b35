"""A way to run shell commands on a device. SSH and adb each make one, and all else is built on it."""

import re
import shlex
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import closing, suppress

from studio.core.jobs import StudioError, check_cancelled
from studio.core.jobs.subprocesses import ProgramResult

CONNECT_SECONDS = 10
POLL_SECONDS = 0.1  # how soon a wait notices Cancel
MAX_ERROR_BYTES = 4096
_SCRIPT_SECONDS, _MAX_OUTPUT_BYTES, _MAX_GREETING_BYTES = 30, 8 << 20, 64 << 10
_PARTING_SECONDS = 0.5
_STARTED = re.compile(rb"model-studio-started ([1-9][0-9]{0,11})\n")


class DeviceError(StudioError):
    """A device cannot be reached or used. That says nothing of the model, so it never becomes a verdict."""


class ConnectionLost(DeviceError):
    """The connection is of no more use."""


def plain_text(text: bytes | str, longest: int = 300) -> str:
    """A device's words on one line, without anything that a terminal would obey."""
    text = text.decode(errors="replace") if isinstance(text, bytes) else text
    return " ".join("".join(letter if letter.isprintable() else " " for letter in text[:longest]).split())


class Channel(ABC):
    """The streams of one command. Its methods raise `DeviceError` once the connection is lost."""

    status: int | None = None  # set when the command has ended; 128 + N for the signal N
    errors = b""  # the end of its standard error

    @abstractmethod
    def send(self, data: bytes) -> None:
        """What is sent to a command that has ended is dropped."""

    @abstractmethod
    def end_input(self) -> None: ...

    @abstractmethod
    def receive(self) -> bytes:
        """Its next output. Empty if there was none within `POLL_SECONDS`, or it has ended."""

    @abstractmethod
    def close(self) -> None: ...


class Connection(ABC):
    def __init__(self, name: str) -> None:
        self.name = name  # the device's, for messages

    @abstractmethod
    def open_channel(self, command: str) -> Channel: ...

    @abstractmethod
    def close(self) -> None: ...

    def lost(self, details: str = "") -> ConnectionLost:
        return ConnectionLost(
            f"The connection to {self.name} was lost.", "Check its cable, its network and its power.", details
        )

    def run(self, script: str, parts: Iterable[bytes] = ()) -> ProgramResult:
        """Run a script with `parts` as its input. If it fails, the output is its standard error."""
        with closing(Process(self, script)) as process:
            for part in parts:
                process.channel.send(part)
            process.channel.end_input()
            output, status = process.read_all(), process.channel.status or 0
        return ProgramResult(status, (process.channel.errors if status else output).decode(errors="replace"))


class Process:
    """A script of one line, in sh whatever the user's own shell is. What their profile prints is skipped."""

    def __init__(self, connection: Connection, script: str) -> None:
        self._connection, self._output = connection, bytearray()
        self.channel = connection.open_channel(shlex.join(["sh", "-c", f"echo model-studio-started $$; {script}"]))
        try:
            self.id = self._await_start()
        except BaseException:
            self.channel.close()
            raise

    def read(self, size: int) -> bytearray:
        """Raises EOFError if the process ends first."""
        while len(self._output) < size:
            if not self._receive(None):
                raise EOFError
        data, self._output = self._output[:size], self._output[size:]
        return data

    def read_all(self, max_bytes: int = _MAX_OUTPUT_BYTES, seconds: float | None = _SCRIPT_SECONDS) -> bytes:
        deadline = seconds and time.monotonic() + seconds
        while len(self._output) <= max_bytes:
            if not self._receive(deadline):
                return bytes(self._output)
        raise DeviceError(f"{self._connection.name} sent far more than it was asked for.", "Restart it, and try again.")

    def outlasts_its_input(self) -> bool:
        """End its input, and give it a moment to end by itself. One that has ended may have passed its id on."""
        deadline = time.monotonic() + _PARTING_SECONDS
        with suppress(ConnectionLost):
            self.channel.end_input()
            while self.channel.status is None and time.monotonic() < deadline:
                self.channel.receive()
            return self.channel.status is None
        return False

    def close(self) -> None:
        self.channel.close()

    def _await_start(self) -> int:
        deadline = time.monotonic() + _SCRIPT_SECONDS
        while not (started := _STARTED.search(bytes(self._output))):
            if len(self._output) > _MAX_GREETING_BYTES or not self._receive(deadline):
                said = plain_text(self.channel.errors or bytes(self._output)) or "nothing"
                raise DeviceError(
                    f"{self._connection.name} does not run shell commands for this user. It says: {said}",
                    "Log in to it once yourself, to see what it asks for, or choose another user.",
                )
        del self._output[: started.end()]
        return int(started[1])

    def _receive(self, deadline: float | None) -> bool:
        """False once the process has ended."""
        while self.channel.status is None:
            check_cancelled()
            if deadline and time.monotonic() > deadline:
                raise ConnectionLost(f"{self._connection.name} has stopped answering.", "Restart it, and try again.")
            if data := self.channel.receive():
                self._output += data
                return True
        return False

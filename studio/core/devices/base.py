"""The base class of all devices."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import ClassVar

from studio.core.devices.target import Target
from studio.core.jobs.subprocesses import ProgramResult


class Device(ABC):
    """Runs programs that were built for `target`, in one working folder of its own, which `close` removes."""

    place: str  # completes "run ...", as in "under qemu-user"
    remark = ""  # what every verdict from this device must add
    is_local: ClassVar[bool] = False  # whether a worker can load the target's libraries
    is_emulated: ClassVar[bool] = False  # if so it is slow, and its times say nothing of real hardware

    def __init__(self, target: Target) -> None:
        self.target, self.resources = target, ExitStack()

    @abstractmethod
    def push(self, files: Sequence[Path]) -> None:
        """Copy files into the working folder."""

    @abstractmethod
    def execute(self, program: str, arguments: Sequence[str]) -> ProgramResult:
        """Run a program that was pushed, in the working folder."""

    @abstractmethod
    def pull(self, name: str, destination: Path) -> None:
        """Copy a file out of the working folder."""

    def close(self) -> None:
        self.resources.close()

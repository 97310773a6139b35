"""This computer as a device."""

import shutil
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from studio.core.devices.base import Device
from studio.core.jobs import scratch_folder
from studio.core.jobs.subprocesses import ProgramResult, run_program


class LocalDevice(Device):
    place, is_local = "on the computer that built it", True
    launcher: Sequence[str] = ()  # the words of a command that come before the program

    def push(self, files: Sequence[Path]) -> None:
        for file in files:
            shutil.copy(file, self._folder)

    def execute(self, program: str, arguments: Sequence[str]) -> ProgramResult:
        return run_program([*self.launcher, self._folder / program, *arguments], self._folder, on_line=lambda _: None)

    def pull(self, name: str, destination: Path) -> None:
        shutil.copyfile(self._folder / name, destination)

    @cached_property
    def _folder(self) -> Path:
        return self.resources.enter_context(scratch_folder())

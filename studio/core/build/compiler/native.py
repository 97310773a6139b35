"""Compiled code, linked for this computer and loaded into the worker."""

import uuid

from studio.core.build import codes
from studio.core.build.compiler.result import Compiled
from studio.core.build.linking import linker_for
from studio.core.build.running.loaded import LoadedLibrary
from studio.core.build.target import this_computer
from studio.core.jobs import StudioError


class NativeModel(LoadedLibrary):
    def __init__(self, compiled: Compiled, name: str, threads: int = 1) -> None:
        target = this_computer()
        # A process loads a path only once.
        self.path = compiled.code.folder / f"{uuid.uuid4().hex}{target.library_suffix}"
        linker_for(target).library(compiled.code, self.path)
        super().__init__(self.path, name, [(info.shape, info.dtype) for info in compiled.outputs])
        if failure := self.open(threads):
            raise StudioError(codes.MEANINGS[failure])

    def close(self) -> None:
        self._function("close")(self._handle)

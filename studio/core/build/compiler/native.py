"""Compiled code, linked for this computer and loaded into the worker."""

import uuid

from studio.core.build.compiler.result import OPEN_ERRORS, Compiled
from studio.core.build.linking import Code, linker_for
from studio.core.build.running.loaded import LoadedLibrary
from studio.core.build.target import this_computer
from studio.core.jobs import StudioError


class NativeModel(LoadedLibrary):
    def __init__(self, compiled: Compiled, name: str, threads: int = 1) -> None:
        target = this_computer()
        self.path = compiled.folder / f"{uuid.uuid4().hex}{target.library_suffix}"  # a process loads a path only once
        code = Code(compiled.folder, compiled.sources, compiled.objects, compiled.exports)
        linker_for(target).library(code, self.path)
        super().__init__(self.path, name, [(info.shape, info.dtype) for info in compiled.outputs])
        if failure := self.open(threads):
            raise StudioError(OPEN_ERRORS[failure])

    def close(self) -> None:
        self._function("close")(self._handle)

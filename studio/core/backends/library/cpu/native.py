"""Compiled code, linked for this computer and loaded into the worker."""

import uuid

from studio.core.backends.library import error_codes
from studio.core.backends.library.compiled import CompiledModel
from studio.core.backends.library.linking import linker_for
from studio.core.devices.loaded_library import LoadedLibrary
from studio.core.devices.target import this_computer
from studio.core.jobs import StudioError


class NativeModel(LoadedLibrary):
    def __init__(self, compiled: CompiledModel, name: str, threads: int = 1) -> None:
        target = this_computer()
        # A process loads a path only once.
        self.path = compiled.code.folder / f"{uuid.uuid4().hex}{target.library_suffix}"
        linker_for(target).library(compiled.code, self.path)
        super().__init__(self.path, name, [(info.shape, info.dtype) for info in compiled.outputs])
        if failure := self.open(threads):
            raise StudioError(error_codes.MEANINGS[failure])

    def close(self) -> None:
        self._function("close")(self._handle)

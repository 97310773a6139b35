"""Links compiled code for this computer and calls it, for timing. A crash is the worker's."""

import ctypes
import uuid
from collections.abc import Mapping

import numpy as np

from studio.core.build.compiler.result import OPEN_ERRORS, RUN_ERRORS, Compiled
from studio.core.build.linking import Code, linker_for
from studio.core.build.target import this_computer
from studio.core.jobs import StudioError


class NativeModel:
    def __init__(self, compiled: Compiled, name: str, threads: int = 1) -> None:
        target = this_computer()
        # A process loads each path only once.
        self.path = compiled.folder / f"{uuid.uuid4().hex}{target.library_suffix}"
        linker_for(target).library(
            Code(compiled.folder, compiled.sources, compiled.objects, compiled.exports), self.path
        )
        self.compiled, self._name = compiled, name
        self._library = ctypes.CDLL(str(self.path))
        self._handle = ctypes.c_void_p()
        self.outputs = {info.name: np.zeros(info.shape, info.dtype) for info in compiled.outputs}
        self._output_pointers = _pointers(list(self.outputs.values()))
        self.reopen(threads)

    def reopen(self, threads: int) -> None:
        self.close()
        if failure := self._library[f"{self._name}_open"](threads, ctypes.byref(self._handle)):
            raise StudioError(OPEN_ERRORS[failure])

    def close(self) -> None:
        self._library[f"{self._name}_close"](self._handle)
        self._handle = ctypes.c_void_p()

    def profile(self, feeds: Mapping[str, np.ndarray]) -> np.ndarray:
        """Fills `outputs`, and gives the seconds of each kernel."""
        inputs = [np.ascontiguousarray(feeds[info.name], info.dtype) for info in self.compiled.inputs]
        seconds = np.zeros(len(self.compiled.kernels))
        call = self._library[f"{self._name}_profile"]
        if failure := call(
            self._handle, _pointers(inputs), self._output_pointers, ctypes.c_void_p(seconds.ctypes.data)
        ):
            raise StudioError(RUN_ERRORS[failure])
        return seconds

    def layer(self, index: int) -> np.ndarray:
        info = self.compiled.layers[index]
        array = np.zeros(info.shape, info.dtype)
        self._library[f"{self._name}_layer"](self._handle, index, ctypes.c_void_p(array.ctypes.data))
        return array


def _pointers(arrays: list[np.ndarray]) -> ctypes.Array[ctypes.c_void_p]:
    return (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))

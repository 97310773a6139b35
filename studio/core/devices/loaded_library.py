"""A library called through its C interface. Runs in a new worker each time, so it imports no backend."""

import ctypes
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from studio.core.jobs.stopwatch import time_calls

Shapes = Sequence[tuple[tuple[int, ...], str]]


def _pointers(arrays: Sequence[np.ndarray]) -> Any:
    return (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))


class LoadedLibrary:
    """A method that can fail returns the library's status code first."""

    def __init__(self, path: Path, name: str, outputs: Shapes) -> None:
        self._library, self._name, self._handle = ctypes.CDLL(str(path)), name, ctypes.c_void_p()
        self._outputs = [np.zeros(shape, dtype) for shape, dtype in outputs]

    def open(self, threads: int) -> int:
        return int(self._function("open")(threads, ctypes.byref(self._handle)))

    def device(self) -> str:
        describe = self._function("device")
        describe.restype = ctypes.c_char_p
        return str(describe(self._handle).decode(errors="replace"))

    def run(self, inputs: list[np.ndarray], size: int = 0) -> tuple[int, list[np.ndarray]]:
        run, chosen = (self._function("run_size"), [size]) if size else (self._function("run"), [])
        return run(self._handle, *chosen, _pointers(inputs), _pointers(self._outputs)), self._outputs

    def layer(self, index: int, shape: tuple[int, ...], dtype: str) -> tuple[int, np.ndarray]:
        values = np.zeros(shape, dtype)
        return self._function("layer")(self._handle, index, ctypes.c_void_p(values.ctypes.data)), values

    def time(self, inputs: list[np.ndarray], seconds: float) -> list[float]:
        run, arguments = self._function("run"), (self._handle, _pointers(inputs), _pointers(self._outputs))
        return time_calls(lambda: run(*arguments), seconds)

    def profile(self, inputs: list[np.ndarray], kernels: int, seconds: float) -> list[float]:
        """The median time of each kernel."""
        profile, runs = self._function("profile"), []

        def once() -> None:
            runs.append(np.zeros(kernels))
            profile(self._handle, _pointers(inputs), _pointers(self._outputs), ctypes.c_void_p(runs[-1].ctypes.data))

        time_calls(once, seconds)
        return list(np.median(runs, axis=0))

    def _function(self, verb: str) -> Any:
        return getattr(self._library, f"{self._name}_{verb}")

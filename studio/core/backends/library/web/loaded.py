"""A WebAssembly library, called in Wasmtime. Runs in a worker."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import wasmtime

from studio.core.backends.library import error_codes
from studio.core.jobs import StudioError
from studio.core.jobs.stopwatch import time_calls

Shapes = Sequence[tuple[tuple[int, ...], str]]
_CLASS_BYTES, _BOX_BYTES, _POINT_BYTES = 8, 24, 12


def _imported(name: str) -> Callable[..., float]:
    """The clock, or a function of C's math.h. NumPy has those that JavaScript has, under the same names."""
    if name == "seconds":
        return time.perf_counter
    function = np.errstate(all="ignore")(getattr(np, name.removesuffix("f")))
    return lambda *numbers: float(function(*numbers))


class WasmLibrary:
    """Has the methods of `LoadedLibrary`."""

    def __init__(self, path: Path, name: str, outputs: Shapes) -> None:
        self._store, self._name, self._outputs = wasmtime.Store(), name, outputs
        module = wasmtime.Module(self._store.engine, path.read_bytes())
        wanted: Any = module.imports
        imports = [wasmtime.Func(self._store, each.type, _imported(each.name)) for each in wanted]
        self._exports: Any = wasmtime.Instance(self._store, module, imports).exports(self._store)
        self._blocks: dict[object, tuple[int, int]] = {}
        self._handle = 0

    def open(self, threads: int) -> int:
        status = self._call("open", 1, handle := self._block("handle", 4))
        self._handle = int(self._array(handle, (), "u4"))
        return status

    def run(self, inputs: list[np.ndarray], size: int = 0) -> tuple[int, list[np.ndarray]]:
        run, chosen = ("run_size", [size]) if size else ("run", [])
        status = self._call(run, self._handle, *chosen, *self._pointers(inputs))
        return status, [self._array(self._blocks["out", at][0], *form) for at, form in enumerate(self._outputs)]

    def layer(self, index: int, shape: tuple[int, ...], dtype: str) -> tuple[int, np.ndarray]:
        values = self._block("layer", np.empty(shape, dtype).nbytes)
        return self._call("layer", self._handle, index, values), self._array(values, shape, dtype)

    def time(self, inputs: list[np.ndarray], seconds: float) -> list[float]:
        pointers = self._pointers(inputs)
        return time_calls(lambda: self._call("run", self._handle, *pointers), seconds)

    def profile(self, inputs: list[np.ndarray], kernels: int, seconds: float) -> list[float]:
        pointers, times, runs = self._pointers(inputs), self._block("times", 8 * kernels), []

        def once() -> None:
            self._call("profile", self._handle, *pointers, times)
            runs.append(self._array(times, (kernels,), "f8"))

        time_calls(once, seconds)
        return list(np.median(runs, axis=0))

    def record(
        self, pixels: np.ndarray, functions: list[str], answers: int, keypoints: int, tensor_bytes: list[list[int]]
    ) -> np.ndarray:
        """The bytes that the ready program would record of an RGB image. `tensor_bytes` has a row for each size."""
        (height, width, _), handle = pixels.shape, self._handle
        image = self._put("image", np.array([self._put("pixels", pixels), width, height, 3 * width, 0], "u4"))
        found, parts = self._block("found", max(4 * width * height, _BOX_BYTES * answers, _POINT_BYTES * keypoints)), []

        def ask(function: str, *arguments: float, size: int) -> None:
            if status := self._call(function, handle, *arguments):
                raise StudioError(f"The library gave the error code {status}.", error_codes.MEANINGS.get(status, ""))
            parts.append(self._read(found, size))

        if "classify" in functions:
            ask("classify", image, found, answers, size=_CLASS_BYTES * answers)
        elif "segment" in functions:
            ask("segment", image, found, size=4 * width * height)
        else:
            ask("detect", image, 0.0, found, answers, counter := self._block("count", 4), size=0)
            count = int(self._array(counter, (), "i4"))
            parts += [self._read(counter, 4), self._read(found, _BOX_BYTES * count)]
            for function, size in (("mask", width * height), ("keypoints", _POINT_BYTES * keypoints)):
                for box in range(count * (function in functions)):
                    ask(function, box, found, size=size)
        size = self._call("last_size", handle) if tensor_bytes[1:] else 0
        tensors = [
            self._read(self._call("last_tensor", handle, at), each) for at, each in enumerate(tensor_bytes[size])
        ]
        return np.frombuffer(b"".join([np.int32(size).tobytes(), *tensors, *parts]), "u1")

    def _pointers(self, inputs: list[np.ndarray]) -> tuple[int, int]:
        given = [self._put(("in", at), array) for at, array in enumerate(inputs)]
        results = [self._block(("out", at), np.empty(*form).nbytes) for at, form in enumerate(self._outputs)]
        return self._put("inputs", np.array(given, "u4")), self._put("outputs", np.array(results, "u4"))

    def _block(self, key: object, size: int) -> int:
        """The address of memory that is kept for one purpose."""
        if self._blocks.get(key, (0, -1))[1] < size:
            if not (address := self._exports["malloc"](self._store, max(size, 1)) % 2**32):
                raise StudioError("The model needs more than the 4 GB of memory that WebAssembly has.")
            self._blocks[key] = address, size
        return self._blocks[key][0]

    def _put(self, key: object, array: np.ndarray) -> int:
        address = self._block(key, array.nbytes)
        self._exports["memory"].write(self._store, array.tobytes(), address)
        return address

    def _read(self, address: int, size: int) -> bytes:
        return bytes(self._exports["memory"].read(self._store, address % 2**32, address % 2**32 + size))

    def _array(self, address: int, shape: tuple[int, ...], dtype: str) -> np.ndarray:
        return np.frombuffer(self._read(address, np.empty(shape, dtype).nbytes), dtype).reshape(shape)

    def _call(self, verb: str, *arguments: float) -> int:
        return int(self._exports[f"{self._name}_{verb}"](self._store, *arguments))

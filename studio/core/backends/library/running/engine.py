"""A built library as one side of a comparison."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from studio.core.backends.library import error_codes
from studio.core.backends.library.manifest import Manifest
from studio.core.backends.library.selftest import dense_arrays
from studio.core.jobs import StudioError, WorkerFailure, worker
from studio.core.model import TensorSpec
from studio.core.runtime import Arrays, CannotRun, Engine, Layer, QuantParams


class LibraryEngine(Engine):
    method: str  # how it is run, for the deploy file

    def __init__(self, deploy: Manifest, library: Path, threads: int = 0) -> None:
        inputs = [TensorSpec(entry.name, entry.shape, entry.dtype) for entry in deploy.model.inputs]
        outputs = [entry.name for entry in deploy.model.outputs]
        super().__init__(library.name, inputs, outputs, deploy.model.preprocessing)
        self.deploy, self.library, self.threads = deploy, library, threads
        self.quantized, self.narrowest_float = deploy.build.quantized, deploy.build.narrowest_float
        self.class_names = deploy.model.class_names
        ends = (*deploy.model.inputs, *deploy.model.outputs)
        self.scales = {entry.name: QuantParams(entry.scale, entry.zero_point or 0) for entry in ends if entry.scale}
        self.hints.table_sizes = {entry.name: entry.table_size for entry in deploy.model.inputs if entry.table_size}
        with self.resources:
            self._start()
            self.resources = self.resources.pop_all()

    @abstractmethod
    def _start(self) -> None: ...

    @abstractmethod
    def _layer(self, index: int) -> np.ndarray:
        """Of the last run."""

    def layers(self) -> list[Layer]:
        inner = {
            entry.name: Layer(entry.name, entry.operator, entry.inputs, entry.node, entry.step, entry.origin)
            for entry in self.deploy.build.layers
        }
        ends = [entry for entry in self.deploy.model.outputs if entry.name not in inner]
        return [*inner.values(), *(Layer(entry.name, step=entry.scale or 0.0) for entry in ends)]

    def trace(self, feeds: Arrays, names: Sequence[str]) -> Iterator[tuple[str, np.ndarray]]:
        outputs, wanted = self.run(feeds), set(names)
        for index, entry in enumerate([*self.deploy.build.layers, *self.deploy.model.outputs]):
            if entry.name in wanted:
                wanted.remove(entry.name)
                values = outputs[entry.name] if entry.name in outputs else self._layer(index)
                yield (
                    entry.name,
                    (values.astype("f4") - (entry.zero_point or 0)) * entry.scale if entry.scale else values,
                )


class NativeEngine(LibraryEngine):
    method = "run on the computer that built it"

    def _start(self) -> None:
        # A process keeps a library once it has loaded it, and would not see it being built anew.
        process = self.resources.enter_context(worker(self.title, reuse=False))
        outputs = [(entry.shape, entry.dtype) for entry in self.deploy.model.outputs]
        try:
            self._loaded = process.create(
                "studio.core.backends.library.running.loaded:LoadedLibrary",
                self.library,
                self.deploy.model.name,
                outputs,
            )
        except StudioError as error:
            raise WorkerFailure(f"{self.library} could not be loaded.", "Build it again.", str(error)) from error
        self._check(self._loaded.call("open", self.threads))
        if self.deploy.target.accelerator == "gpu":
            device = self._loaded.call("device")
            self.method, self.remark = f"run on the OpenCL device {device}", f"It ran on the OpenCL device {device}."

    def run(self, feeds: Arrays) -> Arrays:
        status, outputs = self._loaded.call("run", dense_arrays(self.deploy.model.inputs, feeds))
        self._check(status)
        return dict(zip(self.outputs, outputs, strict=True))

    def time(self, feeds: Arrays, seconds: float) -> list[float]:
        return list(self._loaded.call("time", dense_arrays(self.deploy.model.inputs, feeds), seconds))

    def profile(self, feeds: Arrays, seconds: float) -> list[float]:
        inputs = dense_arrays(self.deploy.model.inputs, feeds)
        return list(self._loaded.call("profile", inputs, len(self.deploy.build.kernels), seconds))

    def _layer(self, index: int) -> np.ndarray:
        layer = self.deploy.build.layers[index]
        status, values = self._loaded.call("layer", index, layer.shape, layer.dtype)
        self._check(status)
        return np.asarray(values)

    def _check(self, status: int) -> None:
        if status == error_codes.LACKS_INSTRUCTIONS:
            raise CannotRun(f"this computer's processor lacks instructions of {self.deploy.build.processor}.")
        if status == error_codes.NO_OPENCL:
            raise CannotRun("this computer has no OpenCL device.", "Install your graphics card's OpenCL driver.")
        if status:
            raise StudioError(f"{self.title} gave the error code {status}.", error_codes.MEANINGS.get(status, ""))

"""A library on the user's board or phone. Each sample is sent as it is run, so no data set is stored there."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from studio.core.backends.library.counts import without_padding
from studio.core.backends.library.running.engine import LibraryEngine
from studio.core.backends.library.running.runner import Interface, Runner
from studio.core.backends.library.selftest import dense_arrays
from studio.core.devices.remote.connection import DeviceError
from studio.core.devices.remote.device import RemoteDevice
from studio.core.runtime import Arrays
from studio.core.runtime.profile import Profile


class RemoteEngine(LibraryEngine):
    """A comparison takes an engine's errors for the model's faults. So the device's are raised again as it ends."""

    device: RemoteDevice

    def _start(self) -> None:
        model, self.device_name = self.manifest.model, self.device.saved.name
        inputs, outputs = ([(each.shape, each.dtype) for each in side] for side in (model.inputs, model.outputs))
        self.interface = Interface(
            self.library, model.name, inputs, outputs, len(self.manifest.build.kernels), model.size
        )
        self._runner = Runner(self.device, self.interface, self.threads)
        self.resources.callback(self._runner.close)
        self._inputs: list[np.ndarray] = []
        self._failure: DeviceError | None = None

    @property
    def runs_programs(self) -> bool:
        return self.device.facts.c_library not in ("musl", "uClibc")

    def run(self, feeds: Arrays) -> Arrays:
        model = self.manifest.model
        self._inputs = dense_arrays(model.inputs, feeds)
        with self._using_runner() as runner:
            outputs = runner.run(self._inputs)
        return without_padding(model, {entry.name: array for entry, array in zip(model.outputs, outputs, strict=True)})

    def seconds_per_sample(self) -> float:
        """With the way there and back."""
        inputs = [np.zeros(*buffer) for buffer in self.interface.inputs]
        with self._using_runner() as runner:
            runner.start()
            started = time.monotonic()
            runner.run(inputs)
        return time.monotonic() - started

    def time(self, feeds: Arrays, seconds: float) -> list[float]:
        with self._using_runner() as runner:
            return list(runner.time(dense_arrays(self.manifest.model.inputs, feeds), seconds)[0][:, 0])

    def profile(self, feeds: Arrays, seconds: float) -> Profile:
        with self._using_runner() as runner:
            rows, _ = runner.time(dense_arrays(self.manifest.model.inputs, feeds), seconds, each_kernel=True)
        return self._profile_of(np.median(rows, axis=0))

    def _layer(self, index: int) -> np.ndarray:
        layer = self.manifest.build.layers[index]
        with self._using_runner() as runner:
            return runner.layer(self._inputs, index, layer.shape, layer.dtype)

    @contextmanager
    def _using_runner(self) -> Iterator[Runner]:
        if self._failure:
            raise self._failure
        try:
            yield self._runner
        except DeviceError as error:
            self._failure = error
            raise
        if opencl := self._runner.opencl_device:
            place = f"on the OpenCL device {opencl} of {self.device_name}"
            self.method, self.remark = f"run {place}", f"It ran {place}."

    def __exit__(self, *error: object) -> None:
        self.close()
        if self._failure and not isinstance(error[1], DeviceError | KeyboardInterrupt):
            raise self._failure

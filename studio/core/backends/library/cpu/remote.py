"""Compiled code, linked for the user's board or phone and run there."""

import uuid
from contextlib import closing

import numpy as np

from studio.core.backends.library.compiled import CompiledModel
from studio.core.backends.library.linking import linker_for
from studio.core.backends.library.running.runner import Interface, Runner
from studio.core.devices.remote.device import RemoteDevice


class RemoteModel:
    """It is loaded only while it is timed, since a board has little memory."""

    def __init__(self, device: RemoteDevice, compiled: CompiledModel, name: str) -> None:
        path = compiled.code.folder / f"{uuid.uuid4().hex}{device.target.library_suffix}"
        linker_for(device.target).library(compiled.code, path)
        inputs, outputs = ([(info.shape, info.dtype) for info in side] for side in (compiled.inputs, compiled.outputs))
        self._device, self._interface = device, Interface(path, name, inputs, outputs, len(compiled.kernels))

    def profile(self, inputs: list[np.ndarray], kernels: int, seconds: float) -> list[float]:
        """The median time of each kernel, after one run to warm up."""
        with closing(Runner(self._device, self._interface, 1)) as runner:
            return list(np.median(runner.time(inputs, seconds, each_kernel=True)[0], axis=0))

    def close(self) -> None:
        """Nothing stays open between timings."""

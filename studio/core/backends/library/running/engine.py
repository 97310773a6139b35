"""A built library as an engine."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from studio.core.backends.library import error_codes
from studio.core.backends.library.counts import without_padding
from studio.core.backends.library.manifest import LayerEntry, Manifest
from studio.core.backends.library.selftest import dense_arrays
from studio.core.data.metadata import apply_records
from studio.core.devices.base import Device
from studio.core.jobs import StudioError, WorkerFailure, warm_up, worker
from studio.core.model import TensorSpec
from studio.core.runtime import Arrays, CannotRun, Engine, Layer, QuantParams
from studio.core.runtime.profile import NodeTime, Profile
from studio.core.tasks.detectors.alignment import lists_detections

_LOADED_LIBRARY = "studio.core.devices.loaded_library:LoadedLibrary"
_SPARE_WORKER = "A library"  # which has loaded none yet


def kernel_profile(manifest: Manifest, kernel_seconds: Iterable[float], place: str) -> Profile:
    timed = zip(manifest.build.kernels, kernel_seconds, strict=True)
    nodes = [NodeTime(", ".join(each.nodes), each.description, float(time), fused=each.nodes) for each, time in timed]
    return Profile(nodes, place=place)


class LibraryEngine(Engine):
    device_name: str | None = None  # of the user's board or phone, if it runs on one

    def __init__(self, manifest: Manifest, library: Path, device: Device, threads: int = 0) -> None:
        inputs = [TensorSpec(entry.name, entry.shape, entry.dtype) for entry in manifest.model.inputs]
        outputs = [entry.name for entry in manifest.model.own_outputs]
        super().__init__(library.name, inputs, outputs, manifest.model.preprocessing)
        self.manifest, self.library, self.device, self.threads = manifest, library, device, threads
        self.method, self.remark = f"run {device.place}", device.remark  # `method` goes into the manifest
        self.quantized, self.narrowest_float = manifest.build.quantized, manifest.build.narrowest_float
        self.class_names = manifest.model.class_names
        apply_records(self, manifest.model.records)
        ends = (*manifest.model.inputs, *manifest.model.outputs)
        self.scales = {entry.name: QuantParams(entry.scale, entry.zero_point or 0) for entry in ends if entry.scale}
        self.hints.table_sizes = {entry.name: entry.table_size for entry in manifest.model.inputs if entry.table_size}
        with self.resources:
            self.resources.callback(device.close)
            self._start()
            self.resources = self.resources.pop_all()

    @property
    def runs_programs(self) -> bool:
        """Whether the programs that are built beside the library run where it does."""
        return True

    @abstractmethod
    def _start(self) -> None: ...

    @abstractmethod
    def _layer(self, index: int) -> np.ndarray:
        """The values of a layer in the last run."""

    def _profile_of(self, kernel_seconds: Iterable[float]) -> Profile:
        return kernel_profile(self.manifest, kernel_seconds, self.device.place)

    def layers(self) -> list[Layer]:
        inner = {
            entry.name: Layer(entry.name, entry.operator, entry.inputs, entry.node, entry.step, entry.origin)
            for entry in self.manifest.build.layers
        }
        # Layers are compared in order, and rounding may swap two of a detector's boxes. As outputs, they are aligned.
        outputs = [] if lists_detections(self.task) else self.manifest.model.own_outputs
        ends = [entry for entry in outputs if entry.name not in inner]
        return [*inner.values(), *(Layer(entry.name, step=entry.scale or 0.0) for entry in ends)]

    def trace(self, feeds: Arrays, names: Sequence[str]) -> Iterator[tuple[str, np.ndarray]]:
        outputs, wanted = self.run(feeds), set(names)
        for index, entry in enumerate([*self.manifest.build.layers, *self.manifest.model.outputs]):
            if entry.name in wanted:
                wanted.remove(entry.name)
                values = outputs[entry.name] if entry.name in outputs else self._layer(index)
                values = QuantParams(entry.scale, entry.zero_point or 0).real(values) if entry.scale else values
                scales = entry.channel_scales if isinstance(entry, LayerEntry) else None
                yield entry.name, values * scales.factors_for(values) if scales else values


class NativeEngine(LibraryEngine):
    """Calls the library in a worker."""

    _last_feeds: Arrays | None = None

    @staticmethod
    def warm_up() -> None:
        warm_up(_SPARE_WORKER, _LOADED_LIBRARY.partition(":")[0])

    def _start(self) -> None:
        process = self.resources.enter_context(worker(_SPARE_WORKER, reuse=not self.manifest.target.uses_opencl))
        process.engine = self.title
        # A process keeps a library once it has loaded it, and would not see it being built anew.
        self.resources.callback(process.close)
        outputs = [(entry.shape, entry.dtype) for entry in self.manifest.model.outputs]
        try:
            self._loaded = process.create(_LOADED_LIBRARY, self.library, self.manifest.model.name, outputs)
        except StudioError as error:
            raise WorkerFailure(f"{self.library} could not be loaded.", "Build it again.", str(error)) from error
        self._check(self._loaded.call("open", self.threads))
        if self.manifest.target.uses_opencl:
            device = self._loaded.call("device")
            self.method, self.remark = f"run on the OpenCL device {device}", f"It ran on the OpenCL device {device}."

    def run(self, feeds: Arrays) -> Arrays:
        status, outputs = self._loaded.call(
            "run", dense_arrays(self.manifest.model.inputs, feeds), self.manifest.model.size
        )
        self._check(status)
        self._last_feeds = feeds
        model = self.manifest.model
        return without_padding(model, {entry.name: array for entry, array in zip(model.outputs, outputs, strict=True)})

    def time(self, feeds: Arrays, seconds: float) -> list[float]:
        if feeds is not self._last_feeds:
            self.run(feeds)  # only this call reports the library's errors
        return list(self._loaded.call("time", dense_arrays(self.manifest.model.inputs, feeds), seconds))

    def profile(self, feeds: Arrays, seconds: float) -> Profile:
        inputs, count = dense_arrays(self.manifest.model.inputs, feeds), len(self.manifest.build.kernels)
        return self._profile_of(self._loaded.call("profile", inputs, count, seconds))

    def _layer(self, index: int) -> np.ndarray:
        layer = self.manifest.build.layers[index]
        status, values = self._loaded.call("layer", index, layer.shape, layer.dtype)
        self._check(status)
        return np.asarray(values)

    def _check(self, status: int) -> None:
        if status == error_codes.LACKS_INSTRUCTIONS:
            raise CannotRun(f"this computer's processor lacks instructions of {self.manifest.build.processor}.")
        if status == error_codes.NO_OPENCL:
            raise CannotRun("this computer has no OpenCL device.", "Install your graphics card's OpenCL driver.")
        if status:
            raise StudioError(f"{self.title} gave the error code {status}.", error_codes.MEANINGS.get(status, ""))

"""A web library as an engine."""

import numpy as np

from studio.core.backends.library.running.engine import NativeEngine
from studio.core.jobs import StudioError, WorkerFailure, worker

_WASM_LIBRARY = "studio.core.backends.library.web.loaded:WasmLibrary"


class WebEngine(NativeEngine):
    def _start(self) -> None:
        self.threads, model = 1, self.manifest.model
        process = self.resources.enter_context(worker("Wasmtime"))
        outputs = [(entry.shape, entry.dtype) for entry in model.outputs]
        try:
            self._loaded = process.create(_WASM_LIBRARY, self.library, model.name, outputs)
        except StudioError as error:
            raise WorkerFailure(f"{self.library} could not be loaded.", "Build it again.", str(error)) from error
        self._check(self._loaded.call("open", self.threads))

    def record_pictures(self, pixels: np.ndarray, answers: int) -> bytes:
        model = self.manifest.model
        assert model.pictures
        sizes = [[tensor.bytes for tensor in (*each.inputs, *each.outputs)] for each in model.at_each_size]
        arguments = pixels, model.pictures.functions, answers, model.pictures.keypoint_count or 0, sizes
        return bytes(self._loaded.call("record", *arguments).tobytes())

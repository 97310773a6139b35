"""OpenVINO as an engine."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from studio.core.backends.maker import MakerEngine
from studio.core.backends.records import describe
from studio.core.jobs.extras import OPENVINO
from studio.core.runtime import Arrays, Layer

WORKER = "studio.core.backends.openvino.worker"


class OpenVinoEngine(MakerEngine):
    def __init__(self, path: Path) -> None:
        super().__init__(path.name, OPENVINO, f"{WORKER}:Runner", path)
        self.inputs, self.outputs, records, kinds = self.runner.call("interface")
        self.quantized = bool({"FakeQuantize", "i8", "u8"} & kinds)
        self.narrowest_float = "float16" if "f16" in kinds else "float32"
        describe(self, records)

    def layers(self) -> list[Layer]:
        """Quantizing has rescaled the channels of inner tensors, by factors that the file does not keep."""
        return super().layers() if self.quantized else list(self.runner.call("layers"))

    def trace(self, feeds: Arrays, names: Sequence[str]) -> Iterator[tuple[str, np.ndarray]]:
        return super().trace(feeds, names) if self.quantized else self.runner.iterate("trace", feeds, list(names))

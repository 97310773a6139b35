"""ncnn as an engine."""

from pathlib import Path

from studio.core.backends.maker import MakerEngine
from studio.core.backends.ncnn.description import read_description
from studio.core.backends.records import describe
from studio.core.jobs.extras import NCNN
from studio.core.model import TensorSpec

WORKER = "studio.core.backends.ncnn.worker"


class NcnnEngine(MakerEngine):
    def __init__(self, graph: Path) -> None:
        description = read_description(graph)
        super().__init__(graph.name, NCNN, f"{WORKER}:Runner", graph, description)
        self.inputs = [TensorSpec(blob.name, blob.shape, blob.dtype) for blob in description.inputs]
        self.outputs = [blob.name for blob in description.outputs]
        self.narrowest_float = "float16" if description.has_float16_weights else "float32"
        describe(self, description.records)

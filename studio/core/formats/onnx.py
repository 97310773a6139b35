"""ONNX, which is the model form itself."""

from studio.core.compare import Engine, OnnxEngine
from studio.core.formats.base import Format, Reading, ReadOptions, Source
from studio.core.model import open_model


class Onnx(Format):
    name = "onnx"
    title = "ONNX"
    suffixes = (".onnx",)

    def read(self, source: Source, options: ReadOptions) -> Reading:
        return Reading(open_model(source.path), options)

    def engine(self, source: Source, reading: Reading) -> Engine:
        return OnnxEngine(open_model(source.path), source.title)

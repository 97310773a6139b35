"""TFLite as a format."""

from collections.abc import Sequence
from pathlib import Path

from studio.core.data import expected_preprocessing
from studio.core.formats.base import Format, Proposal, ReadResult, Source
from studio.core.formats.channels_last import specs_of
from studio.core.formats.tflite import LITERT
from studio.core.formats.tflite.options import TFLiteOptions
from studio.core.jobs import warm_up
from studio.core.runtime import Engine


class TFLite(Format):
    """The reader is imported when it is needed, so that other formats open without waiting for it."""

    name = "tflite"
    title = "TFLite"
    suffixes = (".tflite", ".lite", ".tfl")
    options = TFLiteOptions
    is_timed = True

    def recognise(self, paths: Sequence[Path]) -> Source | None:
        if len(paths) != 1 or not paths[0].is_file():
            return None
        with paths[0].open("rb") as file:
            is_marked = file.read(8)[4:] == b"TFL3"
        return Source(self, (paths[0],)) if is_marked or self.has_suffix(paths[0]) else None

    def operators(self) -> list[str]:
        from studio.core.formats.tflite.operators import CONVERTERS

        return sorted(CONVERTERS)

    def inspect(self, source: Source, options: TFLiteOptions) -> Proposal:
        from studio.core.formats.tflite.reading import propose

        return propose(source.path, options)

    def read(self, source: Source, options: TFLiteOptions) -> ReadResult:
        from studio.core.formats.tflite.reading import read

        return read(source.path, options)

    def warm_up(self) -> None:
        warm_up(LITERT, "flatbuffers", "ai_edge_litert.schema_py_generated", "ai_edge_litert.interpreter")

    def engine(self, source: Source, reading: ReadResult) -> Engine:
        from studio.core.formats.tflite.engine import LiteRtEngine
        from studio.core.formats.tflite.reading import TFLiteReadResult

        assert isinstance(reading, TFLiteReadResult)
        inputs, record = specs_of(reading.model), expected_preprocessing(reading.model)
        return LiteRtEngine(source.path, reading.part, inputs, record, reading.stateless and reading.stateless())

import re
from pathlib import Path

from studio.core.backends.base import ConvertBackend
from studio.core.formats import Source, format_named
from studio.core.formats.mxnet.options import MxnetOptions, RealMxnetOptions
from studio.core.jobs import store_path
from studio.core.model import InputShape, TensorSpec, real_inputs
from studio.core.runtime import Engine


class MxnetBackend(ConvertBackend):
    """The writer is imported on use, since every conversion imports this class for its options."""

    title, suffix, patterns, options = "MXNet", "", "*.json *.params", RealMxnetOptions

    @classmethod
    def files_for(cls, out: Path) -> list[Path]:
        """The symbol and the weights. `out` is the start of their names, or either name."""
        start = re.sub(r"(?i)(-symbol)?\.json$|(-\d{4})?\.params$|\.onnx$", "", out.name) or "model"
        return [out.with_name(f"{start}-symbol.json"), out.with_name(f"{start}-0000.params")]

    @classmethod
    def operators(cls) -> list[str]:
        from studio.core.backends.mxnet.exporter import MxnetExporter

        return sorted(MxnetExporter.converters)

    def lower(self) -> None:
        from studio.core.backends.mxnet.exporter import MxnetExporter
        from studio.core.formats.mxnet.engines import require_mxnet

        self._python = RealMxnetOptions.from_options(self.settings).mxnet_python
        if self._python:
            require_mxnet(self._python)
        self._exporter = MxnetExporter(self.model)

    def emit(self, folder: Path) -> list[Path]:
        return self._exporter.write(*(folder / file.name for file in self.targets))

    def engine(self) -> Engine:
        """Files that were rejected are written again, into the store."""
        symbol, params = self.files if self.files[0].exists() else self._exporter.write(*self.files_for(store_path("")))
        specs = [TensorSpec.of(value) for value in real_inputs(self.model)]
        shapes = [InputShape(spec.name, tuple(size or "size" for size in spec.shape or ())) for spec in specs]
        source = Source(reader := format_named("mxnet"), (params, symbol))
        reading = reader.read(source, MxnetOptions(input_shapes=shapes, mxnet_python=self._python))
        return reader.engine(source, reading) if self._python else reader.fallback_engine(source, reading)

"""MXNet, read by this package."""

import re
from pathlib import Path

from studio.core.formats.base import ReadOptions, ReadResult, Source
from studio.core.formats.caffe_mxnet.format import TwoFileFormat, TwoFileReadResult
from studio.core.formats.caffe_mxnet.network import NetworkReader
from studio.core.formats.caffe_mxnet.paired_files import Fit
from studio.core.formats.mxnet.options import MxnetOptions, RealMxnetOptions
from studio.core.model.io.file_checks import read_head
from studio.core.runtime import CannotRun, Engine

_SYMBOL = re.compile(rb'"arg_nodes"\s*:|"op"\s*:\s*"null"')


class Mxnet(TwoFileFormat):
    name = "mxnet"
    title = "MXNet"
    suffixes = (".params", "-symbol.json")
    options = MxnetOptions
    description_kind, weights_suffix = "-symbol.json", ".params"

    def is_description(self, path: Path) -> bool:
        name = path.name.lower()
        return name.endswith("symbol.json") or (
            name.endswith(".json") and bool(_SYMBOL.search(read_head(path, 1 << 16)))
        )

    def fit(self, description: Path, weights: Path) -> Fit:
        from studio.core.formats.mxnet.params import read_params
        from studio.core.formats.mxnet.reader import weight_names
        from studio.core.formats.mxnet.symbol import read_symbol

        needed = weight_names(read_symbol(description))
        return len(needed.intersection(read_params(weights))) / max(len(needed), 1), int("deploy" in description.name)

    def reader(self, description: Path, weights: Path | None, options: MxnetOptions) -> NetworkReader:
        from studio.core.formats.mxnet.reader import MxnetReader

        return MxnetReader(description, weights, options)

    def read(self, source: Source, options: ReadOptions) -> TwoFileReadResult:
        if python := RealMxnetOptions.from_options(options).mxnet_python:
            from studio.core.formats.mxnet.engines import require_mxnet

            require_mxnet(python)
        return super().read(source, options)

    def engine(self, source: Source, reading: ReadResult) -> Engine:
        from studio.core.formats.mxnet.engines import MxnetEngine

        reader = self.runnable_reader(reading)
        if python := reader.options.mxnet_python:
            return MxnetEngine(source.title, reader, reading.model, python)
        raise CannotRun(
            "there is no MXNet here to run the source.", "To check it, name a Python that has MXNet (--mxnet-python)."
        )

    def fallback_engine(self, source: Source, reading: ReadResult) -> Engine:
        from studio.core.formats.mxnet.engines import ReadBackEngine

        return ReadBackEngine(source.title, self.runnable_reader(reading), reading.model)

    def operators(self) -> list[str]:
        from studio.core.formats.mxnet.operators import OPERATORS

        return sorted(OPERATORS, key=lambda name: name.lstrip("_").lower())

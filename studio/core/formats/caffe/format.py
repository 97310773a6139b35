"""Caffe, read by this package and run by OpenCV."""

import dataclasses
import re
from pathlib import Path
from typing import Any

from studio.core.formats.base import Proposal, ReadOptions, ReadResult, Source
from studio.core.formats.caffe.options import CaffeOptions
from studio.core.formats.caffe.running import OPENCV
from studio.core.formats.caffe_mxnet.format import TwoFileFormat
from studio.core.formats.caffe_mxnet.network import NetworkReader
from studio.core.formats.caffe_mxnet.paired_files import Fit
from studio.core.jobs import warm_up
from studio.core.model.io.file_checks import read_head
from studio.core.runtime import CannotRun, Engine

_TENSORFLOW_NODE = re.compile(rb"^\s*node\s*\{", re.MULTILINE)
_LAYER = re.compile(rb"^\s*layers?\s*:?\s*\{", re.MULTILINE)


def mean_files(source: Source) -> list[str]:
    return sorted(str(path) for path in source.path.parent.iterdir() if path.suffix.lower() == ".binaryproto")


class Caffe(TwoFileFormat):
    name = "caffe"
    title = "Caffe"
    suffixes = (".caffemodel", ".prototxt", ".prototxt.txt")
    options = CaffeOptions
    description_kind, weights_suffix = ".prototxt", ".caffemodel"

    def default_options(self, source: Source) -> dict[str, Any]:
        return {"mean": means[0]} if len(means := mean_files(source)) == 1 else {}

    def is_description(self, path: Path) -> bool:
        if path.name.lower().endswith(self.suffixes[1:]):
            return not _TENSORFLOW_NODE.search(read_head(path))
        if path.suffix.lower() not in (".txt", ".pt", ".pbtxt", ".proto"):
            return False
        head = read_head(path)
        return b"\0" not in head and bool(_LAYER.search(head))

    def fit(self, description: Path, weights: Path) -> Fit:
        from studio.core.formats.caffe.caffemodel import Caffemodel
        from studio.core.formats.caffe.dialects import needs_weights
        from studio.core.formats.caffe.network import read_network

        network, caffemodel = read_network(description), Caffemodel(weights)
        matches = [layer.name in caffemodel for layer in network.layers if needs_weights(layer)]
        return sum(matches) / max(len(matches), 1), int(not network.is_training)

    def reader(self, description: Path, weights: Path | None, options: CaffeOptions) -> NetworkReader:
        from studio.core.formats.caffe.reader import CaffeReader

        return CaffeReader(description, weights, options)

    def inspect(self, source: Source, options: ReadOptions) -> Proposal:
        proposal = super().inspect(source, options)
        means = mean_files(source)
        values = {**proposal.values, **({"mean": means[0]} if len(means) == 1 else {})}
        return dataclasses.replace(proposal, values=values, choices={**proposal.choices, "mean": means})

    def warm_up(self) -> None:
        warm_up(OPENCV, "studio.core.formats.caffe.running.opencv")

    def engine(self, source: Source, reading: ReadResult) -> Engine:
        from studio.core.formats.caffe.running.engine import CaffeEngine

        reader = self.runnable_reader(reading)
        if ignored := reader.ignored_settings():  # OpenCV would ignore them too, and so agree
            raise CannotRun(
                f"nothing here knows what {', '.join(sorted(ignored))} does in the fork of Caffe that it is from.",
                "Compare the result with outputs saved from that fork, or delete the setting if it changes nothing.",
            )
        return CaffeEngine(source.title, reader, reading.model)

    def operators(self) -> list[str]:
        from studio.core.formats.caffe.layers import LAYERS

        return sorted(LAYERS, key=str.lower)

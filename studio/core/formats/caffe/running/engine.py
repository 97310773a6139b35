"""A Caffe network as an engine. OpenCV computes it, in a worker."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import onnx_ir as ir

from studio.core.data import preprocessing_of
from studio.core.formats.caffe.dialects import CaffeLayer
from studio.core.formats.caffe.reader import CaffeReader
from studio.core.formats.caffe.running import OPENCV
from studio.core.formats.caffe.running.numpy_reference import numpy_reference
from studio.core.formats.caffe_mxnet.weights import as_parameters
from studio.core.jobs import RemoteObject, worker
from studio.core.model import TensorSpec, real_inputs
from studio.core.runtime import Arrays, Engine, Layer, Parameter


class CaffeEngine(Engine):
    """Takes the converted model's inputs, and applies its channel swap and built-in mean before running Caffe."""

    def __init__(self, title: str, reader: CaffeReader, model: ir.Model) -> None:
        inputs = [TensorSpec.of(value) for value in real_inputs(model)]
        super().__init__(title, inputs, reader.outputs, preprocessing_of(model))
        self._reader = reader
        self._layers: list[CaffeLayer] = reader.network.layers
        if types := sorted({layer.type for layer in self._layers if numpy_reference(layer)}):
            self.remark = (
                f"OpenCV cannot run this model's {', '.join(types)} layers, so Model Studio computed those itself."
            )

    def run(self, feeds: Arrays) -> Arrays:
        computed = dict(self.trace(feeds, self.outputs))
        return {name: computed[name] if name in computed else feeds[name] for name in self.outputs}

    def layers(self) -> list[Layer]:
        return self._reader.layers

    def trace(self, feeds: Arrays, names: Sequence[str]) -> Iterator[tuple[str, np.ndarray]]:
        return self._runner.iterate("trace", self._for_network(feeds), list(names))

    def run_layer(self, name: str, values: Arrays) -> np.ndarray | None:
        result: np.ndarray = self._runner.call("run_layer", name, self._for_network(values))
        return result

    def parameters(self) -> Iterator[Parameter]:
        return as_parameters(self._reader.parameters)

    @cached_property
    def _runner(self) -> RemoteObject:
        opencv = self.resources.enter_context(worker(OPENCV))
        return opencv.create("studio.core.formats.caffe.running.opencv:Runner", self._layers)

    def _for_network(self, values: Arrays) -> Arrays:
        transform = self._reader.input_transform
        if transform is None or transform.name not in values:
            return values
        return {**values, transform.name: transform.for_network(values[transform.name])}

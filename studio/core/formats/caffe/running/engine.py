"""A Caffe network as an engine. OpenCV computes it, in a worker."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import onnx_ir as ir

from studio.core.data import preprocessing_of
from studio.core.formats.caffe.dialects import CaffeLayer
from studio.core.formats.caffe.reader import CaffeBlueprint
from studio.core.formats.caffe.running import OPENCV
from studio.core.formats.caffe.running.numpy_reference import by_hand
from studio.core.formats.caffe_mxnet.weights import as_parameters
from studio.core.jobs import RemoteObject, worker
from studio.core.model import TensorSpec, real_inputs
from studio.core.runtime import Arrays, Engine, Layer, Parameter


class CaffeEngine(Engine):
    """Takes what the converted model takes: an exchange of colours or a built-in mean is done before Caffe's input."""

    def __init__(self, title: str, blueprint: CaffeBlueprint, model: ir.Model) -> None:
        inputs = [TensorSpec.of(value) for value in real_inputs(model)]
        super().__init__(title, inputs, blueprint.outputs, preprocessing_of(model))
        self._blueprint = blueprint
        self._layers: list[CaffeLayer] = blueprint.network.layers
        if types := sorted({layer.type for layer in self._layers if by_hand(layer)}):
            self.remark = (
                f"OpenCV cannot run this model's {', '.join(types)} layers, so Model Studio computed those itself."
            )

    def run(self, feeds: Arrays) -> Arrays:
        computed = dict(self.trace(feeds, self.outputs))
        return {name: computed[name] if name in computed else feeds[name] for name in self.outputs}

    def layers(self) -> list[Layer]:
        return self._blueprint.layers

    def trace(self, feeds: Arrays, names: Sequence[str]) -> Iterator[tuple[str, np.ndarray]]:
        return self._runner.iterate("trace", self._for_network(feeds), list(names))

    def run_layer(self, name: str, values: Arrays) -> np.ndarray | None:
        result: np.ndarray = self._runner.call("run_layer", name, self._for_network(values))
        return result

    def parameters(self) -> Iterator[Parameter]:
        return as_parameters(self._blueprint.parameters)

    @cached_property
    def _runner(self) -> RemoteObject:
        opencv = self.resources.enter_context(worker(OPENCV))
        return opencv.create("studio.core.formats.caffe.running.opencv:Runner", self._layers)

    def _for_network(self, values: Arrays) -> Arrays:
        intake = self._blueprint.intake
        if intake is None or intake.name not in values:
            return values
        return {**values, intake.name: intake.for_network(values[intake.name])}

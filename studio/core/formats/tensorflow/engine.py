"""TensorFlow as an engine. It runs the frozen graph of the part that was converted."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from studio.core.data import expected_preprocessing
from studio.core.formats.channels_last import feeds_to_nhwc, specs_of
from studio.core.formats.tensorflow.worker_messages import WORKER, Converted
from studio.core.jobs import worker
from studio.core.runtime import Arrays, Engine, Layer, Parameter


class TensorFlowEngine(Engine):
    def __init__(self, title: str, converted: Converted, model: ir.Model, nchw_inputs: Collection[str]) -> None:
        super().__init__(title, specs_of(model), converted.plan.outputs, expected_preprocessing(model))
        self._layers, self._tensors, self._nchw_inputs = converted.layers, converted.plan.tensors, nchw_inputs
        self.quantized = any(layer.step for layer in self._layers)
        self.loop_settings = converted.loop_settings
        for spec in self.inputs:
            if spec.name in converted.plan.training_flags:
                self.hints.values[spec.name] = np.asarray(converted.plan.training_flags[spec.name], spec.dtype)
        with self.resources:
            process = self.resources.enter_context(worker(WORKER))
            self._runner = process.create("studio.core.formats.tensorflow.worker.running:Runner", converted.reference)
            self.resources = self.resources.pop_all()

    def run(self, feeds: Arrays) -> Arrays:
        values = self._runner.call("run", self._source_feeds(feeds), [self._tensors[name] for name in self.outputs])
        return dict(zip(self.outputs, values, strict=True))

    def layers(self) -> list[Layer]:
        return list(self._layers)

    def trace(self, feeds: Arrays, names: Sequence[str]) -> Iterator[tuple[str, np.ndarray]]:
        asked = set(names)
        ordered = [layer.name for layer in self._layers if layer.name in asked]
        return zip(ordered, self._runner.iterate("run", self._source_feeds(feeds), ordered), strict=True)

    def run_layer(self, name: str, values: Arrays) -> np.ndarray | None:
        found: np.ndarray | None = self._runner.call("run_layer", self._source_feeds(values), name)
        return found

    def parameters(self) -> Iterator[Parameter]:
        return self._runner.iterate("parameters", [layer.name for layer in self._layers])

    def _source_feeds(self, feeds: Arrays) -> dict[str, Any]:
        feeds = feeds_to_nhwc(feeds, self._nchw_inputs)
        return {self._tensors.get(name, name): array for name, array in feeds.items()}

"""ONNX Runtime as an engine."""

import onnx_ir as ir

from studio.core.compare.engine import Arrays, Engine
from studio.core.jobs import worker
from studio.core.model import TensorSpec, real_inputs
from studio.core.samples import preprocessing_of

ONNX_RUNTIME = "ONNX Runtime"


class OnnxEngine(Engine):
    def __init__(self, model: ir.Model, title: str) -> None:
        inputs = [TensorSpec.of(value) for value in real_inputs(model)]
        super().__init__(title, inputs, [value.name or "" for value in model.graph.outputs], preprocessing_of(model))
        self.model = model
        with self.resources:
            runtime = self.resources.enter_context(worker(ONNX_RUNTIME))
            self._runner = runtime.create("studio.core.compare.runtime:Runner", model)
            self.resources = self.resources.pop_all()

    def run(self, feeds: Arrays) -> Arrays:
        return dict(self._runner.call("run", feeds))

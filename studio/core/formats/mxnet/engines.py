"""An MXNet model as an engine: in MXNet itself, or as this package reads it."""

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir

from studio.core.compare import Arrays, Engine, Layer, OnnxEngine, Parameter
from studio.core.formats.layered.weights import as_parameters
from studio.core.formats.mxnet.reader import MxnetBlueprint
from studio.core.jobs import Remote, StudioError, WorkerFailure, worker
from studio.core.model import TensorSpec, real_inputs
from studio.core.samples import preprocessing_of

_SCRIPT = Path(__file__).with_name("in_mxnet.py")
# MXNet's fusion of operators has given wrong results, and hides the layers that it fuses.
_ENVIRONMENT = {
    "MXNET_SUBGRAPH_BACKEND": "NONE",
    "MXNET_ENGINE_TYPE": "NaiveEngine",
    "PYTHONPATH": "",
    "PYTHONHOME": "",
}
_INSTALL = "Make one with: python -m venv FOLDER, then FOLDER/bin/pip install mxnet==1.9.1 numpy==1.23.5"


class MxnetEngine(Engine):
    def __init__(self, title: str, blueprint: MxnetBlueprint, model: ir.Model, python: Path) -> None:
        inputs = [TensorSpec.of(value) for value in real_inputs(model)]
        super().__init__(title, inputs, blueprint.outputs, preprocessing_of(model))
        self._blueprint = blueprint
        with self.resources:
            self._runner = self._start(_program(python))
            self.resources = self.resources.pop_all()

    def run(self, feeds: Arrays) -> Arrays:
        return self._compute(feeds, self.outputs)

    def layers(self) -> list[Layer]:
        return self._blueprint.layers

    def trace(self, feeds: Arrays, names: Sequence[str]) -> Iterator[tuple[str, np.ndarray]]:
        wanted = set(names)
        return iter(self._compute(feeds, [layer.name for layer in self.layers() if layer.name in wanted]).items())

    def parameters(self) -> Iterator[Parameter]:
        return as_parameters(self._blueprint.parameters)

    def _compute(self, feeds: Arrays, names: list[str]) -> Arrays:
        entries = [self._blueprint.entries[name] for name in names]
        return dict(zip(names, self._runner.call("run", feeds, entries), strict=True)) if names else {}

    def _start(self, python: Path) -> Remote:
        symbol, params = json.dumps(self._blueprint.symbol.document), self._blueprint.weights_path
        try:
            mxnet = self.resources.enter_context(worker("MXNet", python=python, env=_ENVIRONMENT))
            self.remark = f"MXNet {mxnet.call(f'{_SCRIPT}:version')} ran {self.title}."
        except (OSError, WorkerFailure) as error:
            details = getattr(error, "details", "")
            reason = details.strip().rpartition("\n")[2][:200] or str(error)
            raise StudioError(
                f"{python} is not a Python that can import MXNet ({reason.rstrip('.')}).", _INSTALL, details
            ) from error
        return mxnet.create(f"{_SCRIPT}:Runner", symbol, os.fspath(params.absolute() if params else ""))


class ReadBackEngine(OnnxEngine):
    """Where there is no MXNet: the files as this package reads them, in ONNX Runtime."""

    def __init__(self, title: str, blueprint: MxnetBlueprint, model: ir.Model) -> None:
        super().__init__(model, title)
        self._blueprint = blueprint
        self.remark = f"MXNet itself did not run: {title} was read by Model Studio and run in ONNX Runtime."

    def layers(self) -> list[Layer]:
        return self._blueprint.layers

    def parameters(self) -> Iterator[Parameter]:
        return as_parameters(self._blueprint.parameters)


def _program(python: Path) -> Path:
    """The folder of an environment stands for its Python."""
    inside = [python / name for name in ("bin/python", "Scripts/python.exe", "python.exe")]
    return next((program for program in inside if program.is_file()), python)

"""An MXNet model as an engine: in MXNet itself, or as this package reads it."""

import json
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np
import onnx_ir as ir

from studio.core.data import expected_preprocessing
from studio.core.formats.caffe_mxnet.weights import as_parameters
from studio.core.formats.mxnet.reader import MxnetReader
from studio.core.jobs import RemoteObject, StudioError, Worker, WorkerFailure, worker
from studio.core.model import TensorSpec, real_inputs
from studio.core.runtime import Arrays, CannotRun, Engine, Layer, OnnxEngine, Parameter

SCRIPT = Path(__file__).with_name("worker_script.py")
# MXNet's own kernels, not Intel's: those give wrong results for some models, and hide the layers that they fuse.
_ENVIRONMENT = {
    "MXNET_SUBGRAPH_BACKEND": "NONE",
    "MXNET_MKLDNN_ENABLED": "0",
    "MXNET_ENGINE_TYPE": "NaiveEngine",
    "PYTHONPATH": "",
    "PYTHONHOME": "",
}
_INSTALL = "Name a Python, version 3.8 to 3.11, after running in it: pip install mxnet==1.9.1 numpy==1.23.5"


class MxnetEngine(Engine):
    def __init__(self, title: str, reader: MxnetReader, model: ir.Model, python: Path) -> None:
        inputs = [TensorSpec.of(value) for value in real_inputs(model)]
        super().__init__(title, inputs, reader.outputs, expected_preprocessing(model))
        self._reader = reader
        with self.resources:
            self._runner = self._start(python)
            self.resources = self.resources.pop_all()

    def run(self, feeds: Arrays) -> Arrays:
        return self._compute(feeds, self.outputs)

    def layers(self) -> list[Layer]:
        return self._reader.layers

    def trace(self, feeds: Arrays, names: Sequence[str]) -> Iterator[tuple[str, np.ndarray]]:
        wanted = set(names)
        return iter(self._compute(feeds, [layer.name for layer in self.layers() if layer.name in wanted]).items())

    def parameters(self) -> Iterator[Parameter]:
        return as_parameters(self._reader.parameters)

    def _compute(self, feeds: Arrays, names: list[str]) -> Arrays:
        entries = [self._reader.entries[name] for name in names]
        return dict(zip(names, self._runner.call("run", feeds, entries), strict=True)) if names else {}

    def _start(self, python: Path) -> RemoteObject:
        try:
            mxnet = self.resources.enter_context(mxnet_worker(python))
            self.remark = f"MXNet {mxnet.call(f'{SCRIPT}:version')} ran {self.title}."
        except WorkerFailure as error:
            raise CannotRun(f"{python} cannot import MXNet. {error.message}", _INSTALL, error.details) from error
        symbol = json.dumps(self._reader.symbol.document)
        return mxnet.create(f"{SCRIPT}:Runner", symbol, self._reader.weights_path)


class ReadBackEngine(OnnxEngine):
    """Where there is no MXNet: the files as this package reads them, in ONNX Runtime."""

    def __init__(self, title: str, reader: MxnetReader, model: ir.Model) -> None:
        super().__init__(model, title)
        self._reader = reader
        self.remark = f"MXNet itself did not run: {title} was read by Model Studio and run in ONNX Runtime."

    def layers(self) -> list[Layer]:
        return self._reader.layers

    def parameters(self) -> Iterator[Parameter]:
        return as_parameters(self._reader.parameters)

    def parameters_of(self, layer: str) -> list[Parameter]:
        return Engine.parameters_of(self, layer)


def mxnet_worker(python: Path) -> AbstractContextManager[Worker]:
    return worker("MXNet", python=_program(python), env=_ENVIRONMENT)


def require_mxnet(python: Path) -> None:
    """Refuse a Python that lacks MXNet before any work, without the cost of importing it."""
    lookup = "import importlib.util as u; print(bool(u.find_spec('mxnet')))"
    try:
        answer = subprocess.run(
            [_program(python), "-E", "-c", lookup],
            capture_output=True,
            stdin=subprocess.DEVNULL,
            timeout=60,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        ).stdout.strip()
    except (OSError, subprocess.TimeoutExpired):
        answer = b""
    if answer != b"True":
        lack = "has no MXNet" if answer == b"False" else "is not a Python that can be started"
        raise StudioError(f"{python} {lack}.", _INSTALL)


def _program(python: Path) -> Path:
    """The folder of an environment stands for its Python."""
    python = python.expanduser().absolute()  # not resolved: an environment's Python is a link to the system's
    inside = [python / name for name in ("bin/python", "Scripts/python.exe", "python.exe")]
    return next((program for program in inside if program.is_file()), python)

"""Converts and runs with OpenVINO. Runs in a worker."""

import functools
import json
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from studio.core.jobs.stopwatch import time_calls
from studio.core.model import TensorSpec
from studio.core.runtime import Arrays, Layer

# Importing the converter reports to Intel, unless it is kept from being found. Reading ONNX does not need it.
sys.modules.update(dict.fromkeys(("openvino_telemetry", "openvino.tools.ovc"), None))  # type: ignore[arg-type]

import openvino  # noqa: E402

_RECORDS = "model_studio"


def convert(source: Path, out: Path, halves: bool, records: dict[str, str]) -> str:
    """Return why it could not be converted, or nothing."""
    try:
        model = openvino.Core().read_model(source)
    except RuntimeError as error:
        return str(error)
    model.set_rt_info(json.dumps(records), _RECORDS)
    openvino.save_model(model, out, compress_to_fp16=halves)
    return ""


class Runner:
    """It computes in float32, and not in the bfloat16 that OpenVINO would choose on some processors."""

    def __init__(self, path: Path) -> None:
        self._core = openvino.Core()
        self._model = self._core.read_model(path)
        self._request = functools.cache(self._new_request)

    def interface(self) -> tuple[list[TensorSpec], list[str], dict[str, str], set[str]]:
        """The inputs, the outputs, our records, and the types of its operators and constants."""
        model = self._model
        records = json.loads(model.get_rt_info(_RECORDS).astype(str)) if model.has_rt_info(_RECORDS) else {}
        kinds = {op.get_type_name() for op in model.get_ops()}
        kinds |= {op.get_element_type().get_type_name() for op in model.get_ops() if op.get_type_name() == "Constant"}
        return list(map(_spec, model.inputs)), list(map(_name, model.outputs)), records, kinds

    def run(self, feeds: Arrays) -> Arrays:
        return self._infer(self._request(0), feeds, self._model.outputs)

    def time(self, feeds: Arrays, seconds: float, threads: int) -> list[float]:
        request = self._request(threads)
        self._infer(request, feeds, [])
        return time_calls(request.infer, seconds)

    def layers(self) -> list[Layer]:
        ends = {_name(port.node.input_value(0)): _name(port) for port in self._model.outputs}
        known, layers = {_name(port) for port in self._model.inputs}, []
        nearest: dict[Any, list[str]] = {}  # for each tensor, the named ones that it is computed from
        for op in self._model.get_ordered_ops():
            sources = list(dict.fromkeys(name for port in op.input_values() for name in nearest[_key(port)]))
            for port in op.outputs():
                name = ends.get(_name(port), _name(port))
                is_layer = bool(sources and port.names) and name not in known and op.get_type_name() != "Result"
                if is_layer:
                    layers.append(Layer(name, op.get_type_name(), tuple(sources), op.get_friendly_name()))
                    known.add(name)
                nearest[_key(port)] = [name] if is_layer or op.get_type_name() == "Parameter" else sources
        return layers

    def trace(self, feeds: Arrays, names: Sequence[str]) -> Iterator[tuple[str, np.ndarray]]:
        model, wanted = self._model.clone(), set(names)
        ordered = [layer.name for layer in self.layers() if layer.name in wanted]
        model.add_outputs(ordered)
        request = self._compiled(model, 0).create_infer_request()
        self._infer(request, feeds, [])
        return ((name, request.get_tensor(name).data.copy()) for name in ordered)

    def _infer(self, request: Any, feeds: Arrays, outputs: Sequence[Any]) -> Arrays:
        request.infer([feeds[_name(port)] for port in self._model.inputs], share_outputs=True)
        return {_name(port): request.get_output_tensor(index).data.copy() for index, port in enumerate(outputs)}

    def _new_request(self, threads: int) -> Any:
        return self._compiled(self._model, threads).create_infer_request()

    def _compiled(self, model: Any, threads: int) -> Any:
        settings = {
            "INFERENCE_PRECISION_HINT": "f32",
            "INFERENCE_NUM_THREADS": threads or os.cpu_count(),
            "ENABLE_CPU_PINNING": False,
        }
        return self._core.compile_model(model, "CPU", settings)


def _key(port: Any) -> tuple[str, int]:
    return port.node.name, port.index


def _name(port: Any) -> str:
    return str(port.any_name if port.names else port.node.get_friendly_name())


def _spec(port: Any) -> TensorSpec:
    shape = port.partial_shape
    sizes = tuple(size.get_length() if size.is_static else None for size in shape) if shape.rank.is_static else None
    return TensorSpec(_name(port), sizes, port.element_type.to_dtype().name)

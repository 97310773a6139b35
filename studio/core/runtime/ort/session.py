"""ONNX Runtime sessions on a model whose weights stay where they are. Runs in a worker."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort

from studio.core.jobs import StudioError, WorkerFailure
from studio.core.model import WeightFile, all_nodes, pack
from studio.core.model.io.skeleton import external_tensors
from studio.core.model.io.tensors import stored_tensors
from studio.core.model.io.weight_files import paths_on_one_drive
from studio.core.runtime.ort.layers import STAND_IN_KEY

# TF32 would add an error of 1e-3 to every product.
_GPU_PROVIDERS = {"CUDAExecutionProvider": {"use_tf32": 0}, "MIGraphXExecutionProvider": {}, "DmlExecutionProvider": {}}
_MAX_PREPACKED_BYTES = 1 << 30
_CPP_LOCATIONS = re.compile(r"\[ONNXRuntimeError\] : \d+ : \w+ : |\S+\.(cc|h|cpp):\d+ .*?\)( const)?( \[with .*?\])? ")


def open_session(model: ir.Model, optimize: bool = True, threads: int = 0) -> ort.InferenceSession:
    return session_for(model, session_options(optimize, threads))


def session_options(optimize: bool = True, threads: int = 0) -> ort.SessionOptions:
    """Nothing here may change a result: a file is checked as its user's own session will run it."""
    options = ort.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return options


def spare_memory(options: ort.SessionOptions, model: ir.Model) -> ort.SessionOptions:
    """For models that run side by side: large weights stay mapped from their file, and get no faster copy."""
    # Packing also chooses the kernels for integer weights, and with them the results.
    is_quantized = any(node.op_type.endswith(("izeLinear", "Integer", "NBits")) for node in all_nodes(model))
    if not is_quantized and sum(tensor.nbytes for tensor in stored_tensors(model)) > _MAX_PREPACKED_BYTES:
        options.add_session_config_entry("session.disable_prepacking", "1")
    return options


def session_for(model: ir.Model, options: ort.SessionOptions, gpu: int | None = None) -> ort.InferenceSession:
    if STAND_IN_KEY in model.metadata_props:  # its own integer kernels follow other rules, and may overflow
        options.add_session_config_entry("session.disable_quant_qdq", "1")
    skeleton = pack(model)
    return session_for_proto(onnx.ModelProto.FromString(skeleton.proto), skeleton.files, options, gpu)


def session_for_proto(
    proto: onnx.ModelProto, files: dict[str, WeightFile], options: ort.SessionOptions, gpu: int | None = None
) -> ort.InferenceSession:
    if files:
        paths = paths_on_one_drive(files)
        root = os.path.commonpath([path.parent for path in paths.values()])
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", root)
        for tensor in external_tensors(proto):
            location = next(entry for entry in tensor.external_data if entry.key == "location")
            location.value = paths[location.value].relative_to(Path(root)).as_posix()
    return ort.InferenceSession(proto.SerializeToString(), options, providers=providers_for(gpu))


def providers_for(gpu: int | None) -> list[Any]:
    available = [] if gpu is None else [name for name in _GPU_PROVIDERS if name in ort.get_available_providers()]
    return [*((name, {"device_id": gpu, **_GPU_PROVIDERS[name]}) for name in available[:1]), "CPUExecutionProvider"]


def gpu_works(index: int) -> bool:
    """A provider can be installed and still lack its driver or that device."""
    if len(providers_for(index)) == 1:
        return False
    probe = onnx.parser.parse_model('<ir_version: 8, opset_import: ["": 17]> g (float x) => (float y) {y = Relu(x)}')
    try:
        with reported():
            return len(session_for_proto(probe, {}, session_options(), index).get_providers()) > 1
    except WorkerFailure:
        return False


@contextmanager
def reported() -> Iterator[None]:
    """Turns the runtime's exceptions, which share no base, into a message without its C++ names."""
    try:
        yield
    except (StudioError, MemoryError):
        raise
    except Exception as error:
        reason = _CPP_LOCATIONS.sub("", " ".join(str(error).split()))[:400].rstrip(". ")
        advice = ""
        if "Unsupported model IR version" in reason or "under development" in reason:
            advice = "The model is in a newer version of ONNX than can be run here. Export it with an older opset."
        raise WorkerFailure(f"ONNX Runtime reported: {reason}.", advice, str(error)) from error


def as_array(value: Any) -> np.ndarray:
    """A sequence, a list of maps or an absent optional, as plain values."""
    if isinstance(value, np.ndarray):
        return value
    parts = [np.array(list(part.values())) if isinstance(part, dict) else np.asarray(part) for part in value or ()]
    if len({part.shape for part in parts}) == 1:
        return np.stack(parts)
    return np.concatenate([part.ravel() for part in parts]) if parts else np.zeros(0, np.float32)

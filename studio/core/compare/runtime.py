"""ONNX Runtime sessions on a model whose weights stay where they are. Runs in a worker."""

import os
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort

from studio.core.model import pack
from studio.core.model.skeleton import external_tensors


def open_session(model: ir.Model, optimize: bool = True, threads: int = 0) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    skeleton = pack(model)
    proto = onnx.ModelProto.FromString(skeleton.proto)
    if skeleton.files:
        for file in skeleton.files.values():
            file.verify()
        root = os.path.commonpath([file.path.parent for file in skeleton.files.values()])
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", root)
        for tensor in external_tensors(proto):
            location = next(entry for entry in tensor.external_data if entry.key == "location")
            location.value = skeleton.files[location.value].path.relative_to(Path(root)).as_posix()
    return ort.InferenceSession(proto.SerializeToString(), options, providers=["CPUExecutionProvider"])


class Runner:
    def __init__(self, model: ir.Model) -> None:
        self._session = open_session(model)

    def run(self, feeds: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        names = [output.name for output in self._session.get_outputs()]
        return dict(zip(names, self._session.run(None, feeds), strict=True))

"""Compiles and runs with the Hexagon back end, which simulates the NPU where there is none. Runs in a worker."""

import functools
from pathlib import Path
from typing import Any

import onnxruntime as ort
import onnxruntime_qnn as qnn

from studio.core.runtime import Arrays
from studio.core.runtime.ort.session import reported, session_options

_PROVIDER = "QNNExecutionProvider"


@functools.cache
def _devices() -> list[Any]:
    ort.register_execution_provider_library(_PROVIDER, qnn.get_library_path())
    return [device for device in ort.get_ep_devices() if device.ep_name == _PROVIDER]


def _session(path: Path, hexagon: str, settings: dict[str, str]) -> ort.InferenceSession:
    options = session_options()
    for key, setting in settings.items():
        options.add_session_config_entry(key, setting)
    backend = {"backend_path": qnn.get_qnn_htp_path(), "htp_arch": hexagon, "offload_graph_io_quantization": "0"}
    options.add_provider_for_devices(_devices(), backend)
    with reported():
        return ort.InferenceSession(path, options, enable_fallback=0)


def compile_context(path: Path, hexagon: str, context: Path) -> list[str]:
    """Write the context beside the model. Return the names of the nodes that the NPU does not take."""
    settings = {
        "ep.context_enable": "1",
        "ep.context_file_path": str(context),
        "session.record_ep_graph_assignment_info": "1",
    }
    parts = _session(path, hexagon, settings).get_provider_graph_assignment_info()
    return [node.name for part in parts if part.ep_name != _PROVIDER for node in part.get_nodes()]


class Runner:
    def __init__(self, path: Path, hexagon: str) -> None:
        self._session = _session(path, hexagon, {"session.disable_cpu_ep_fallback": "1"})

    def run(self, feeds: Arrays) -> Arrays:
        with reported():
            return dict(
                zip((each.name for each in self._session.get_outputs()), self._session.run(None, feeds), strict=True)
            )

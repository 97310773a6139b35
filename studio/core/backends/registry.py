"""The table of backends. Each is imported when it is first needed."""

from typing import Any

from studio.core.jobs.wire import resolve

_CPU, _OPENCL = "studio.core.backends.library.cpu.entry", "studio.core.backends.library.opencl.entry"
# By accelerator, the entry points of the compilers whose code `LibraryBackend` links and checks.
COMPILERS = {
    "cpu": {"compile": f"{_CPU}:compile_model", "find_unsupported": f"{_CPU}:unsupported_nodes"},
    "gpu": {"compile": f"{_OPENCL}:compile_model", "find_unsupported": f"{_OPENCL}:unsupported_nodes"},
}
# By workflow, and then by the name that users choose: a value of --to, of --accelerator or of --os.
BACKENDS = {
    "convert": {
        "onnx": "studio.core.backends.onnx:OnnxBackend",
        "tflite": "studio.core.backends.tflite.backend:TFLiteBackend",
        "openvino": "studio.core.backends.openvino.backend:OpenVinoBackend",
        "tensorrt": "studio.core.backends.tensorrt.backend:TensorRtBackend",
        "qualcomm": "studio.core.backends.qualcomm.backend:QualcommBackend",
        "ncnn": "studio.core.backends.ncnn.backend:NcnnBackend",
        "mxnet": "studio.core.backends.mxnet.backend:MxnetBackend",
    },
    "build": {
        **dict.fromkeys(COMPILERS, "studio.core.backends.library.backend:LibraryBackend"),
        "web": "studio.core.backends.library.web.backend:WebBackend",
        "none": "studio.core.backends.library.micro.backend:MicroBackend",
        "slimai": "studio.core.backends.semidrive.backend:SemiDriveBackend",
    },
    "export-fixed": {"athos": "studio.core.backends.athos.backend:AthosBackend"},
}
# By system, the engines of the libraries that have no self-test to run them.
ENGINES = {
    "web": "studio.core.backends.library.web.engine:WebEngine",
    "none": "studio.core.backends.library.micro.engine:MicroEngine",
}


def backend_named(name: str) -> Any:
    return resolve(next(rows[name] for rows in BACKENDS.values() if name in rows))

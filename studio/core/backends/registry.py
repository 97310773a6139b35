"""The table of backends. Each is imported when it is first needed."""

from typing import Any

from studio.core.jobs.wire import resolve

# By workflow, and then by the name that users choose: a value of --to, or of --accelerator.
BACKENDS = {
    "convert": {
        "onnx": "studio.core.backends.onnx:OnnxBackend",
        "mxnet": "studio.core.backends.mxnet.backend:MxnetBackend",
    },
    "build": {
        "cpu": "studio.core.backends.library.backend:LibraryBackend",
        "gpu": "studio.core.backends.library.backend:LibraryBackend",
        "slimai": "studio.core.backends.semidrive.backend:SemiDriveBackend",
    },
    "export-fixed": {"athos": "studio.core.backends.athos.backend:AthosBackend"},
}


def backend_named(name: str) -> Any:
    return resolve(next(rows[name] for rows in BACKENDS.values() if name in rows))

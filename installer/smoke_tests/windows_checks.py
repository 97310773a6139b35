"""Checks for faults that occur only on Windows: `windows_checks.py FOLDER`, run by the installed Python.

FOLDER must be on another drive than the user's own folders.
"""

import subprocess
import sys
import threading
import traceback
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import psutil

from studio.core.jobs import Cancelled, Job, worker
from studio.core.model import open_model, save_model, store_array
from studio.core.runtime.ort.session import session_for

_SUM = '<ir_version: 10, opset_import: ["": 17]> sum (float[1] x) => (float[{0}] y) {{ t = Add(x, a)  y = Add(t, b) }}'


def weights_on_two_drives(folder: Path) -> None:
    model = open_model(_saved(folder / "modèle 模型.onnx", 2000))
    model.graph.initializers["b"].const_value = store_array(np.full(2000, 5, np.float32), "b")
    assert (session_for(model, ort.SessionOptions()).run(None, {"x": np.ones(1, np.float32)})[0] == 7).all()


def saving_over_memory_mapped_weights(folder: Path) -> None:
    path = _saved(folder / "large.onnx", 17 << 20)
    model = open_model(path)
    mapped = np.asarray(model.graph.initializers["a"].const_value)
    save_model(model, path)
    assert mapped[-1] == 1 and np.asarray(open_model(path).graph.initializers["b"].const_value)[-1] == 1
    path.unlink()


def names_outside_the_code_page(folder: Path) -> None:
    command = [str(Path(sys.prefix).parent / "bin" / "model-studio.exe"), "info", str(_saved(folder / "模型.onnx", 1))]
    done = subprocess.run(command, capture_output=True)
    assert done.returncode == 0 and "模型".encode() in done.stdout, done


def cancelling_ends_what_a_worker_started(folder: Path) -> None:
    job = Job()
    with worker("Smoke test", reuse=False) as started:
        started.create("subprocess:Popen", [sys.executable, "-I", "-c", "import time; time.sleep(600)"])
        children = psutil.Process(started.pid).children(recursive=True)
        threading.Timer(1, job.cancel).start()
        try:
            job.run(started.call, "time:sleep", 600)
        except Cancelled:
            assert children and not psutil.wait_procs(children, 20)[1] and not started.alive


def _saved(path: Path, count: int) -> Path:
    model = onnx.parser.parse_model(_SUM.format(count))
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.ones(count, np.float32), name) for name in "ab")
    path.write_bytes(model.SerializeToString())
    return path


if __name__ == "__main__":
    failures = 0
    for check in (
        weights_on_two_drives,
        saving_over_memory_mapped_weights,
        names_outside_the_code_page,
        cancelling_ends_what_a_worker_started,
    ):
        try:
            check(Path(sys.argv[1]))
            print(f"ok: {check.__name__.replace('_', ' ')}", flush=True)
        except Exception:
            failures += 1
            traceback.print_exc()
    sys.exit(failures)

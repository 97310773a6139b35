"""`apply --step simplify --no-check` beside onnxslim, onnxsim and onnxscript, each as a whole process.

python -m tests.benchmarks.bench_simplify PEERS_PYTHON MODEL.onnx...

PEERS_PYTHON is a Python that has the three peers.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from studio.core import open_model
from studio.core.model import all_nodes

PEERS = {
    "onnxslim": "import onnxslim; onnxslim.slim(source, out)",
    "onnxsim": "import onnx, onnxsim; onnx.save(onnxsim.simplify(source)[0], out)",
    "onnxscript": "import onnx_ir as ir, onnxscript.optimizer as o; ir.save(o.optimize(ir.load(source)), out)",
}


def measure(name, command, out):
    out.unlink(missing_ok=True)
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds, megabytes = time.perf_counter() - start, usage.ru_maxrss / 1024
    nodes = "failed" if status else sum(node.op_type != "Constant" for node in all_nodes(open_model(out)))
    busy = usage.ru_utime + usage.ru_stime
    print(f"  {name:12} {nodes:>6} nodes {seconds:6.2f} s {busy:6.2f} s CPU {megabytes:6.0f} MB")
    return (float("inf"), 0) if status else (seconds, megabytes)


def main(python, *models):
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "out.onnx")
        for model in models:
            print(Path(model).name)
            command = [sys.executable, "-m", "studio", "apply", model, "-o", out, "--step", "simplify", "--no-check"]
            seconds, megabytes = measure("ours", command, out)
            fastest = min(
                measure(name, [python, "-c", f"import sys; source, out = sys.argv[1:]; {code}", model, out], out)
                for name, code in PEERS.items()
            )
            print(
                f"  ours over the fastest peer's: time {seconds / fastest[0]:.2f}, memory {megabytes / fastest[1]:.2f}"
            )


if __name__ == "__main__":
    main(*sys.argv[1:])

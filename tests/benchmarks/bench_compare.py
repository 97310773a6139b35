"""Comparing every layer of two ONNX models, beside Polygraphy.

    python tests/benchmarks/bench_compare.py MODEL.onnx INPUTS.npz [--peer "PYTHON polygraphy_compare.py"]

B is MODEL with one weight in the middle rounded through float16. With --everywhere every weight is, so that no
part of the two is identical. Times and memory are those of the whole command with its workers.
"""

import argparse
import contextlib
import resource
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from studio.core.model import open_model, save_model, store_array


def write_rounded(source, target, everywhere):
    model = open_model(source)
    read = [value for node in model.graph if node.op_type in ("Conv", "MatMul", "Gemm") for value in node.inputs[1:2]]
    weights = [value for value in read if value.is_initializer()]
    for value in weights if everywhere else [weights[len(weights) // 2]]:
        value.const_value = store_array(value.const_value.numpy().astype(np.float16).astype(np.float32), value.name)
    save_model(model, target)


def measure(command):
    """Wall seconds, processor seconds, and the highest sum of the processes' resident memory in MB."""
    before, start, peak = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter(), 0
    with tempfile.TemporaryFile("w+") as output:
        process = psutil.Popen(command, stdout=output, stderr=subprocess.STDOUT)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, sum(each.memory_info().rss for each in [process, *process.children(recursive=True)]))
            time.sleep(0.03)
        wall, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
        output.seek(0)
        print(f"  {output.read().strip().splitlines()[-1][:150]}")
    return wall, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, peak / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("inputs", type=Path)
    parser.add_argument("--peer", help="a command that takes A.onnx B.onnx INPUTS.npz")
    parser.add_argument("--everywhere", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        other = Path(folder, "rounded.onnx")
        write_rounded(arguments.model, other, arguments.everywhere)
        ours = measure(
            [sys.executable, "-m", "studio", "compare", arguments.model, other, "--inputs", arguments.inputs]
        )
        print("Model Studio: {:.1f} s wall, {:.1f} s processor, {:.0f} MB".format(*ours))
        if arguments.peer:
            theirs = measure([*shlex.split(arguments.peer), arguments.model, other, arguments.inputs])
            print("Peer: {:.1f} s wall, {:.1f} s processor, {:.0f} MB".format(*theirs))
            print("Ratios: {:.1f}x, {:.1f}x, {:.1f}x".format(*np.divide(theirs, ours)))


if __name__ == "__main__":
    main()

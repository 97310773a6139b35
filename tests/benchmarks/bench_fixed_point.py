"""Writing 5 million weights as integers, beside a loop over the elements such as Athos' own script has.

python -m tests.benchmarks.bench_fixed_point
"""

import tempfile
import time
from pathlib import Path

import numpy as np

from studio.core.backends.athos.dumps import require_fit, write_dump

SCALE, COUNT = 12, 5_000_000


def ours(weights, path):
    require_fit([("weights", weights)], SCALE, 64)
    with path.open("wb") as stream:
        write_dump(stream, [("weights", weights)], SCALE)


def by_element(weights, path):
    with path.open("w", newline="") as stream:
        for value in np.nditer(weights, order="C"):
            stream.write(f"{int(value * 2**SCALE)} ")
        stream.write("\n\n")


def cpu_seconds(write, weights, path):
    start = time.process_time()
    write(weights, path)
    return time.process_time() - start


def main():
    weights = np.random.default_rng(0).normal(0, 0.1, COUNT).astype("f4")
    with tempfile.TemporaryDirectory() as folder:
        mine, theirs = Path(folder, "ours.txt"), Path(folder, "loop.txt")
        fast = min(cpu_seconds(ours, weights, mine) for _ in range(3))
        slow = cpu_seconds(by_element, weights, theirs)
        assert mine.read_bytes() == theirs.read_bytes()
        print(f"{mine.stat().st_size / 1e6:.1f} MB, the same bytes: {fast:.3f} s against {slow:.2f} s of CPU")
        print(f"{slow / fast:.0f} times as fast")


if __name__ == "__main__":
    main()

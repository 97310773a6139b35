"""A 3 GB model through open, edit, optimize, compare and save, with the time and memory of each.

    python -m tests.benchmarks.bench_large_model FOLDER [api|window|cancel]

FOLDER needs 12 GB of room. Memory is that of this process and its workers, without pages mapped from the files.
`window` does it by clicks, and gives the window's longest pause too. `cancel` stops each job once in each of its
stages, and says how long that took. Run those two on a screen, or under `xvfb-run -s "-screen 0 1280x720x24"`.
"""

import contextlib
import os
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import psutil

from studio.core import CompareOptions, Document, compare_models, optimize, save_model, step_named
from studio.core.model import store_array
from tests.support import parse_model, random_array

WIDTH, LAYERS = 5120, 29


def write(path):
    blocks = [
        f"[dense{n}] m{n} = MatMul(x{n}, w{n})\ni{n} = Identity(m{n})\nx{n + 1} = Tanh(i{n})" for n in range(LAYERS)
    ]
    head = f"large (float[1,{WIDTH}] x0) => (float[1,{WIDTH}] x{LAYERS})"
    model = parse_model(f"{head} {{ {' '.join(blocks)} }}", **{f"w{n}": np.float32(0) for n in range(LAYERS)})
    weight = random_array(WIDTH, WIDTH) * np.float32(1.2 / WIDTH**0.5)
    for shift, value in enumerate(model.graph.initializers.values()):
        value.const_value = store_array(np.roll(weight, shift), value.name)
        value.shape = value.const_value.shape
    save_model(model, path)


@contextlib.contextmanager
def measured(title, more=lambda: ""):
    peak, done, me = [0], threading.Event(), psutil.Process()

    def watch():
        while not done.wait(0.02):
            with contextlib.suppress(psutil.Error):
                held = [each.memory_info() for each in (me, *me.children(recursive=True))]
                peak.append(sum(each.rss - getattr(each, "shared", 0) for each in held))

    start = time.perf_counter()
    threading.Thread(target=watch).start()
    yield
    seconds = time.perf_counter() - start
    time.sleep(0.05)
    done.set()
    print(f"{title:14} {seconds:6.2f} s {max(peak) / 1e6:6.0f} MB {more()}", flush=True)


def through_the_api(source, out):
    with measured("open"):
        document = Document.open(source)
    with measured("edit"):
        document.apply(step_named("rename-value")(value="m3", to="renamed"))
    with measured("optimize"):
        result = optimize(document, [step_named("simplify")()])
        result.commit(document)
    with measured("save"):
        document.save(out)
    with measured("compare"):
        found = compare_models(CompareOptions(models=[source, out]))
    print(result.comparison.verdict, found.verdict, sep="\n")


def main(folder, way="api"):
    source = Path(folder, "large.onnx")
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        os.environ["MODEL_STUDIO_HOME"] = scratch
        if not source.exists():
            write(source)
        if way == "api":
            through_the_api(source, Path(scratch, "edited.onnx"))
            return
        from tests.benchmarks.large_model_clicks import through_the_window

        for file in Path(folder).glob("large.onnx*"):  # saving over a second name leaves the first as it is
            os.link(file, Path(scratch, file.name))
        through_the_window(source, Path(scratch, source.name), measured, cancelling=way == "cancel")


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Times the viewer, and a peer beside it.

    python -m tests.benchmarks.bench_viewer MODEL.onnx... [--peer "COMMAND"] [--three-gigabytes]

The peer's command is given a model's path, and prints JSON with `startup_seconds` and `seconds`. Run this on a screen,
or under `xvfb-run -s "-screen 0 1600x1000x24"`. Each figure is the best of --runs, for the peer too.
"""

import argparse
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ZOOMS = (1.0, 0.6, 0.46, 0.3, 0.21, 0.1, 0.01, None)  # None fits the graph
FRAMES = 20


def launch_seconds(model, folder):
    """From starting the command until its screenshot of the painted graph exists."""
    picture = folder / "window.png"
    picture.unlink(missing_ok=True)
    command = [str(Path(sys.executable).with_name("model-studio")), str(model), "--screenshot", str(picture)]
    started = time.time()
    subprocess.run(command, check=True)
    return picture.stat().st_mtime - started


def peer_seconds(command, model):
    result = json.loads(subprocess.run([*shlex.split(command), str(model)], capture_output=True, check=True).stdout)
    return result["startup_seconds"] + result["seconds"], result["seconds"]


class Session:
    """A running window, with a timer that notices whenever it stops answering."""

    def __init__(self, width=1600, height=1000):
        import studio.core.model  # noqa: F401, I001 - first, as in the program
        from PySide6.QtCore import Qt, QTimer
        from PySide6.QtWidgets import QApplication
        from studio.gui import application

        self.application = QApplication([])
        application.set_up(self.application)
        self.window = application.MainWindow()
        application.keep_responsive(self.window)
        self.window.resize(width, height)
        self.window.show()
        application.extend(self.window)
        self.paints, self.longest_block, self._beat = [], 0.0, time.perf_counter()
        self.window.tab_added.connect(lambda tab: tab.canvas.painted.connect(self._note_paint))
        self._timer = QTimer(interval=2, timerType=Qt.TimerType.PreciseTimer, timeout=self._note_beat)
        self._timer.start()
        self.rest()

    def _note_paint(self):
        self.paints.append(time.perf_counter())
        self.paint_cpu_time = time.process_time()

    def _note_beat(self):
        now = time.perf_counter()
        self.longest_block, self._beat = max(self.longest_block, now - self._beat), now

    def wait(self, condition):
        from PySide6.QtCore import QEventLoop, QTimer

        loop = QEventLoop()
        poll = QTimer(interval=5, timeout=lambda: condition() and loop.quit())
        poll.start()
        loop.exec()
        poll.stop()

    def rest(self, seconds=0.3):
        from studio.gui.background.jobs import running_jobs

        end, tab = time.perf_counter() + seconds, self.window.tab
        self.wait(lambda: time.perf_counter() > end and not running_jobs() and (not tab or tab.canvas.analysis.current))

    def until_painted(self, action):
        self.paints.clear()
        started = self._beat = time.perf_counter()
        action()
        self.wait(lambda: self.paints)
        seconds = self.paints[0] - started
        self.rest()
        self.rest(0.05)
        return seconds

    def slowest_frames(self):
        """The median time of a frame while panning and while zooming, at whichever zoom is slowest."""
        from PySide6.QtCore import QPointF

        canvas, medians = self.window.tab.canvas, []
        for zoom in ZOOMS:
            for is_zooming in (False, True):
                canvas.fit()
                canvas.zoom_by(zoom / canvas.camera.zoom if zoom else 1)
                cards = canvas.scene.rects[~canvas.scene.is_frame]
                canvas.camera.look_at(*cards[len(cards) // 2, :2])
                times = []
                for _ in range(FRAMES):
                    started = time.perf_counter()
                    canvas.zoom_by(1.004) if is_zooming else canvas.pan(QPointF(3, -17))
                    canvas.repaint()
                    times.append(time.perf_counter() - started)
                medians.append(statistics.median(times))
        return max(medians)


def measure_window(model):
    import psutil

    session = Session()
    from studio.core.steps import step_named
    from studio.gui.editing.context import EditContext

    window = session.window
    session.longest_block = 0.0
    figures = {"open": session.until_painted(lambda: window.open_paths([model]))}
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    figures["memory"] = sum(process.memory_info().rss for process in processes) / 1e6
    figures["block"] = session.longest_block
    canvas = window.tab.canvas
    figures["nodes"] = len(canvas.model.graph)
    figures["frame"] = session.slowest_frames()

    canvas.actual_size()
    tensor = canvas.model.graph[figures["nodes"] // 2].outputs[0].name
    canvas.select_tensor(tensor)
    step = step_named("rename-value")(value=tensor, to="renamed")
    session.rest()
    figures["edit"] = session.until_painted(lambda: EditContext(window).apply(step))
    figures["undo"] = session.until_painted(window.tab.document.undo)
    session.longest_block = 0.0
    figures["expand"] = session.until_painted(canvas.expand_all)
    figures["block"] = max(figures["block"], session.longest_block)
    figures["frame"] = max(figures["frame"], session.slowest_frames())
    print(json.dumps(figures), flush=True)
    os._exit(0)


def write_three_gigabytes(folder):
    """180 layers whose weights lie in a sparse data file."""
    import onnx
    from onnx import TensorProto, helper

    side, layers = 2048, 180
    weights = [TensorProto(name=f"w{n}", data_type=TensorProto.FLOAT, dims=[side, side]) for n in range(layers)]
    for number, tensor in enumerate(weights):
        tensor.data_location = TensorProto.EXTERNAL
        for key, value in (("location", "large.data"), ("offset", number * side * side * 4)):
            tensor.external_data.add(key=key, value=str(value))
    nodes = [helper.make_node("MatMul", [f"x{n}", f"w{n}"], [f"x{n + 1}"], f"dense{n}") for n in range(layers)]
    first, last = ([helper.make_tensor_value_info(f"x{n}", TensorProto.FLOAT, [1, side])] for n in (0, layers))
    graph = helper.make_graph(nodes, "large", first, last, weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), folder / "3GB.onnx")
    with (folder / "large.data").open("wb") as data:
        data.truncate(layers * side * side * 4)
    return folder / "3GB.onnx"


def report(model, folder, given):
    command = [sys.executable, __file__, "--inside", str(model)]
    runs = [json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout) for _ in range(given.runs)]
    best = {name: min(run[name] for run in runs) for name in runs[0]}
    launch = min(launch_seconds(model, folder) for _ in range(given.runs))
    print(f"{model.name}: {best['nodes']:,} nodes, launch {launch:.2f} s, {best['memory']:.0f} MB with its worker")
    print("  ms:", ", ".join(f"{n} {best[n] * 1e3:.0f}" for n in ("open", "expand", "edit", "undo", "frame", "block")))
    if given.peer:
        whole, draw = map(min, zip(*(peer_seconds(given.peer, model) for _ in range(given.runs)), strict=True))
        print(f"  peer: launch {whole:.2f} s ({whole / launch:.1f}x), draw {draw:.2f} s ({draw / best['open']:.0f}x)")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--peer")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--three-gigabytes", action="store_true")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.inside:
        measure_window(given.models[0])
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed program has its bytecode
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["MODEL_STUDIO_HOME"] = str(folder / "home")
        for model in [*given.models, *([write_three_gigabytes(folder)] if given.three_gigabytes else [])]:
            report(model, folder, given)


if __name__ == "__main__":
    main()

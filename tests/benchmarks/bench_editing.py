"""Times edits and undos in the real window, from the command to the painted graph.

    python -m tests.benchmarks.bench_editing MODEL.onnx... [--edits 12] [--expanded]

Run this on a screen, or under `xvfb-run -s "-screen 0 1600x1000x24"`. The window rests between commands, as it does
under a person's hands, so that shapes are inferred and unsaved work is written in between.
"""

import argparse
import gc
import os
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import psutil

from tests.benchmarks.bench_viewer import Session


def edits(kind, nodes):
    from studio.core.steps import edit

    if kind == "insert":
        return [edit.InsertNode(after=node, operator="Relu") for node in nodes]
    if kind == "rename":
        return [edit.RenameNode(node=node, to=f"{node}-renamed") for node in nodes]
    return [edit.RemoveNode(node=f"{node}-renamed") for node in nodes]


def measure(session, path, count, expanded):
    from studio.gui.editing.context import EditContext

    window = session.window
    window.open_paths([path])
    session.wait(lambda: window.tab and window.tab.canvas.analysis.current)
    window.show_panel("history")
    canvas, document = window.tab.canvas, window.tab.document
    if expanded:
        canvas.expand_all()

    def timed(command):
        session.wait(lambda: canvas.analysis.current and canvas.scene is not None)
        session.rest(0.15)
        paints, started, cpu_started = len(session.paints), time.perf_counter(), time.process_time()
        command()
        session.wait(lambda: len(session.paints) > paints)
        return (session.paints[paints] - started) * 1000, (session.paint_cpu_time - cpu_started) * 1000

    names = [node.name for node in document.model.graph if node.op_type == "Softmax" and node.name][:count]
    canvas.select([document.model.graph.node(names[0])])
    session.rest()
    memory, session.longest_block = psutil.Process().memory_info().rss, 0.0
    times = {
        kind: [timed(lambda step=step: EditContext(window).apply(step, select=True)) for step in edits(kind, names)]
        for kind in ("insert", "rename", "delete")
    }
    times["undo"] = [timed(window.action("undo").trigger) for _ in range(document.position)]
    times["redo"] = [timed(window.action("redo").trigger) for _ in names]
    history = window.panel("history").list
    times["jump"] = [timed(partial(history.setCurrentRow, row)) for row in (3 * len(names), 1, 2 * len(names) - 1)]
    grown = (psutil.Process().memory_info().rss - memory) / 1e6
    print(f"{path.name}: {len(document.model.graph):,} nodes, {grown:.0f} MB more after {3 * len(names)} edits")
    for kind, each in times.items():
        clock, cpu = (
            f"median {statistics.median(ms):4.0f}, slowest {max(ms):4.0f} ms" for ms in zip(*each, strict=True)
        )
        print(f"  {kind:<7} {clock}; processor time: {cpu}")
    session.rest(3)
    print(f"  longest block {session.longest_block * 1000:.0f} ms")
    started = time.perf_counter()
    gc.collect()
    print(f"  a full collection, as after closing a tab, takes {(time.perf_counter() - started) * 1000:.0f} ms")
    window.remove_tab(window.tab)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--edits", type=int, default=12, help="of each kind, each at another Softmax")
    parser.add_argument("--expanded", action="store_true", help="open every group first")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        os.environ["MODEL_STUDIO_HOME"] = home
        session = Session()
        for path in given.models:
            measure(session, path, given.edits, given.expanded)


if __name__ == "__main__":
    main()

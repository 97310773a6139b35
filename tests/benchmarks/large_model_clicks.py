"""The clicks with which `bench_large_model` takes its model through the window."""

import os
import time
from functools import partial

import numpy as np
from PySide6.QtCore import QPoint, QPointF
from PySide6.QtGui import QContextMenuEvent
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication

from studio.gui.widgets import pickers
from tests.benchmarks.bench_viewer import Session
from tests.gui.canvas.places import rect_of
from tests.gui.support import LEFT, click, top_dialog

FACTOR = 1.01
_INTO_A_STAGE = 0.3  # seconds; a stage that ends sooner is not cancelled


class Clicks(Session):
    def __init__(self, measured, cancelling):
        super().__init__(1280, 720)
        self._measured, self._cancelling = measured, cancelling
        self.window.failed.connect(lambda error: (print(error, flush=True), os._exit(1)))

    def stage(self, title, start, stop=None):
        """`start` makes the last click before a job, and `stop` the one that cancels it."""
        if self._cancelling and stop:
            self._cancel_each_stage(start, stop)
            self.rest()
            return
        self.longest_block, self._beat = 0.0, time.perf_counter()
        with self._measured(title, lambda: f"{self.longest_block * 1000:4.0f} ms"):
            start()
            self.rest(0.01)

    def _cancel_each_stage(self, start, stop):
        """Until a run meets no new stage, and ends."""
        document, seen = self.window.tab.document, set()

        def state():
            return document.version, document.modified, sorted(os.listdir(document.path.parent))

        def is_well_into_a_new_stage():
            began = entered.setdefault(job.stage, time.perf_counter())
            return job.state != "running" or (job.stage not in seen and time.perf_counter() > began + _INTO_A_STAGE)

        while True:
            before, entered = state(), {}
            start()
            job = self.window.jobs[-1]
            self.wait(is_well_into_a_new_stage)
            if job.state != "running":
                return
            seen.add(job.stage)
            stage, asked = job.stage, time.perf_counter()
            stop()
            self.wait(lambda job=job: job.state != "running")
            print(f"  {stage}: {job.state} after {time.perf_counter() - asked:.2f} s", flush=True)
            if job.state == "done":  # it was past the point of no return
                return
            self.rest()
            assert state() == before

    def toolbar(self, action_id):
        QTest.mouseClick(self.window.menus.toolbar.widgetForAction(self.window.action(action_id)), LEFT)

    def button(self, text):
        click(QTest, top_dialog(self.window), text)

    def choose(self, node, *texts):
        """Right-clicks a node, and clicks through the menu."""
        canvas = self.window.tab.canvas
        box = rect_of(canvas, node)
        point = QPointF(box.center().x(), box.top() + 13).toPoint()
        QApplication.sendEvent(
            canvas, QContextMenuEvent(QContextMenuEvent.Reason.Mouse, point, canvas.mapToGlobal(point))
        )
        menu = QApplication.activePopupWidget()
        for text in texts:
            action = next(action for action in menu.actions() if action.text().startswith(text))
            QTest.mouseClick(menu, LEFT, pos=menu.actionGeometry(action).center())
            if menu := action.menu():
                self.wait(menu.isVisible)

    def optimize(self, title, tick=None):
        self.stage("list rewrites", partial(self.toolbar, "optimize"))
        if tick:
            self.rest()
            QTest.mouseClick(top_dialog(self.window).rows[tick].check, LEFT, pos=QPoint(8, 8))
        self.stage(title, partial(self.button, "Optimize"), partial(self.button, "Cancel"))
        dialog = top_dialog(self.window)
        print(f"  {dialog.problem.text() or dialog.verdict.text()}")
        self.button("Done")

    def compare(self, title):
        self.toolbar("compare")
        self.stage(title, partial(self.button, "Compare"), partial(self.button, "Cancel"))
        print(f"  {self.window.panel('comparison').view.banner.text()}")

    def save(self, title, action_id):
        start = partial(self.toolbar, action_id) if action_id == "save" else self.window.action(action_id).trigger
        self.stage(title, start, partial(QTest.mouseClick, self.window.status.stop_button, LEFT))


def through_the_window(original, path, measured, cancelling):
    clicks, half = Clicks(measured, cancelling), path.with_name("half.onnx")
    pickers.pick_many, pickers.pick_save = lambda *_: [path], lambda *_: half
    clicks.stage("open", partial(clicks.toolbar, "open"))
    document = clicks.window.tab.document
    clicks.stage("delete a node", lambda: clicks.choose(document.model.graph[1], "Delete"))
    clicks.choose(document.model.graph[0], "Edit the weight", "Scale")
    QTest.keyClicks(top_dialog(clicks.window).focusWidget(), str(FACTOR))
    clicks.stage("scale a weight", partial(clicks.button, "Apply"))
    for action_id in ("undo", "redo"):
        clicks.stage(action_id, partial(clicks.toolbar, action_id))
    clicks.optimize("simplify")
    clicks.compare("compare")
    clicks.save("save over", "save")
    clicks.optimize("float16", "float16")
    clicks.compare("compare half")
    clicks.save("save half", "save-as")

    # The first layer is linear, so the edited model on x must give what the original gives on x times the factor.
    x = np.random.default_rng(0).standard_normal(document.model.graph.inputs[0].shape.numpy(), np.float32)
    wanted = _run(original, x * np.float32(FACTOR))
    for saved, limit in ((path, 1e-4), (half, 3e-3)):
        error = np.linalg.norm(_run(saved, x) - wanted) / np.linalg.norm(wanted)
        print(f"{saved.name} in ONNX Runtime: relative error {error:.1e}")
        assert error < limit


def _run(path, x):
    import onnxruntime

    return onnxruntime.InferenceSession(path).run(None, {"x0": x})[0]

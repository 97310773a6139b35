"""The panel beside the graph that shows what the selected node makes of Try it's current sample."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QHBoxLayout, QVBoxLayout, QWidget

from studio.core.data.array_summary import tensor_text
from studio.core.model.analysis.feature_maps import feature_maps
from studio.gui.app.tab import Tab
from studio.gui.background.latest import LatestJob
from studio.gui.inspector.parts import paragraph
from studio.gui.panels.try_it.answer_picture import AnswerPicture
from studio.gui.panels.try_it.ranking import Ranking
from studio.gui.panels.try_it.side import Answer
from studio.gui.widgets.basic import ElidedLabel, button, icon_button, without_flags
from studio.gui.widgets.image_views import MapView, color_limit

if TYPE_CHECKING:
    from studio.gui.app.window import MainWindow
    from studio.gui.panels.try_it.hosts import TabTryView


class ActivationsPanel(QWidget):
    def __init__(self, window: "MainWindow") -> None:
        super().__init__()
        self._tab: Tab | None = None
        self._view: TabTryView | None = None  # of that tab, once this panel has been in sight
        self._looked: tuple[Answer | None, str] = (None, "")
        self._name, self._guess = ElidedLabel(role="muted"), paragraph("The preprocessing is a guess.", "muted")
        self.picture, self.ranking = AnswerPicture(), Ranking()
        self.title, self.map = paragraph("", "muted"), MapView("Activations")
        self._steps = [
            icon_button("mdi6.chevron-left", "Previous sample", partial(self._step, -1)),
            icon_button("mdi6.chevron-right", "Next sample", partial(self._step, 1)),
        ]
        top = QHBoxLayout()
        for part in (self._name, *self._steps, button("Change…", window.action("try-it").trigger)):
            top.addWidget(part, part is self._name)
        column = QVBoxLayout(self)
        column.addLayout(top)
        for shown, stretch in ((self._guess, 0), (self.picture, 2), (self.ranking, 0), (self.title, 0), (self.map, 3)):
            column.addWidget(shown, stretch)
        self._job = LatestJob(self, interrupts=False)
        self._job.failed.connect(lambda error: self._show((error.message, None)))

    def set_tab(self, tab: Tab | None) -> None:
        if self._tab and self._view:
            self._tab.state_changed.disconnect(self._refresh)
            self._view.trial.changed.disconnect(self._refresh)
            self._view.trial.watchers.remove(self)
        self._tab, self._view, self._looked = tab, None, (None, "")
        self._job.drop()
        self.picture.show_answer(None, None)
        if self.isVisible():
            self._watch()

    def showEvent(self, event: QShowEvent) -> None:
        self._watch()

    def _watch(self) -> None:
        if self._tab and not self._view:
            view = self._view = self._tab.view("try-it")
            view.trial.watchers.append(self)
            view.trial.changed.connect(self._refresh)
            self._tab.state_changed.connect(self._refresh)
        if self._view:
            self._view.begin()

    def _step(self, by: int) -> None:
        if self._view:
            self._view.step(by)

    def _refresh(self) -> None:
        if not (self._tab and self._view and self.isVisible()):
            return
        trial, canvas = self._view.trial, self._tab.canvas
        side, answer = trial.first, trial.first.answer
        self._name.setText(self._view.caption())
        for step in self._steps:
            step.setVisible(self._view.strip.frames.count > 1)
        self._guess.setVisible(bool(answer and answer.result.guesses))
        self.picture.setVisible(bool(answer and answer.image))
        self.picture.show_answer(answer, trial.min_score)
        self.ranking.show_entries(
            answer.result.answer.ranking(answer.result.names, trial.min_score)[:3] if answer else []
        )
        nodes = canvas.selected_nodes()
        value = nodes[-1].outputs[0] if nodes and nodes[-1].outputs else canvas.selected_value()
        name = value.name or "" if value and not value.is_initializer() else ""
        if not (answer and name):
            self._job.drop()
            waiting = "Running…" if trial.busy else "Choose a sample in Try it, or drop one on the graph."
            self._show(("Click a node to see its activations." if answer else str(side.error or waiting), None))
        elif answer is not self._looked[0] or name != self._looked[1]:
            self._job.run(partial(_activation, side.tracer(answer, name), name), self._show)
        self._looked = answer, name

    def _show(self, found: tuple[str, np.ndarray | None]) -> None:
        text, plane = found
        self.title.setText(without_flags(text))
        self.map.show_plane(plane, 0 if plane is None else color_limit(plane))


def _activation(trace: Callable[[], np.ndarray], name: str) -> tuple[str, np.ndarray | None]:
    array = trace()
    return f"{name}\n{tensor_text(array)}", None if array.dtype.kind in "OUSc" else feature_maps(array)

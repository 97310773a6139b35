"""Where Try it is shown: as a view of an open model's tab, and in a window of its own for any other file."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QVBoxLayout

from studio.core.data.images import image_input_of
from studio.core.jobs import RESOURCES
from studio.core.steps.edit.task import SetTask
from studio.core.workflows.runnables import Runnable, is_result, runnable, runnable_of_document
from studio.gui.app.tab import Tab
from studio.gui.editing import task_dialogs
from studio.gui.editing.context import EditContext
from studio.gui.panels.try_it.dialogs import ModelChoice
from studio.gui.panels.try_it.pane import Remedies
from studio.gui.panels.try_it.side import Side
from studio.gui.panels.try_it.view import TryView
from studio.gui.widgets.basic import button, large_window

if TYPE_CHECKING:
    from studio.gui.app.window import MainWindow

_SAMPLE = RESOURCES / "sample"


class TabTryView(TryView):
    """It follows the edits of its model, and of a second model that is open in another tab."""

    def __init__(self, window: "MainWindow", tab: Tab) -> None:
        super().__init__(window, runnable_of_document(tab.document))
        self._tab, self._followed = tab, [(tab, tab.document.version)]  # for each side that is an open model
        inside = button("Activations", lambda: window.show_panel("activations"))
        inside.setToolTip("See beside the graph what each node makes of this sample")
        self.bar.insertWidget(self.bar.count() - 1, inside)
        tab.state_changed.connect(self._follow_models)
        window.tab_changed.connect(self._rest_if_left)

    def begin(self) -> None:
        """A model with nothing to try gets the pictures of another tab, or those of the bundled sample."""
        if self.trial.source is None and image_input_of(self._tab.document.model):
            others = [view.trial for view in self.main_window.findChildren(TabTryView)]
            pictured = [trial for trial in others if trial.first.answer and trial.first.answer.result.sample.picture]
            if self._tab.document.loaded.source.path.resolve().is_relative_to(_SAMPLE):
                self.trial.try_on([_SAMPLE / "pictures"])
            elif pictured:
                self.trial.take_samples_of(max(pictured, key=lambda trial: trial.used_at))
        self._follow_models()
        self.trial.refresh()

    def remedies(self, side: Side) -> Remedies:
        remedies = super().remedies(side)
        if side is not self.trial.first:
            return remedies
        return replace(
            remedies,
            set_preprocessing=partial(task_dialogs.set_preprocessing, self.main_window),
            set_task=partial(task_dialogs.set_task, self.main_window),
            take_as_classifier=lambda: EditContext(self.main_window, self._tab).apply(SetTask(task="classification")),
        )

    def choose_second_model(self) -> ModelChoice:
        dialog, document = super().choose_second_model(), self._tab.document
        if others := [tab for tab in self.main_window.tabs if tab is not self._tab]:
            dialog.chooser.choose(others[-1])
        elif document.can_undo or not document.loaded.source.format.is_native:
            dialog.chooser.choose(self._tab, original=True)
        dialog.accepted.connect(lambda: self._note_second_tab(dialog.chooser.tab()))
        return dialog

    def showEvent(self, event: QShowEvent) -> None:
        self.begin()

    def _note_second_tab(self, tab: Tab | None) -> None:
        self._followed[1:] = [(tab, tab.document.version)] if tab and tab is not self._tab else []

    def _follow_models(self) -> None:
        for number, (side, (tab, version)) in enumerate(zip(self.trial.sides, self._followed, strict=False)):
            if tab.document.version is not version:
                self._followed[number] = tab, tab.document.version
                side.set_subject(runnable_of_document(tab.document))
                self.trial.refresh()

    def _rest_if_left(self) -> None:
        if self.main_window.tab is not self._tab:
            for side in self.trial.sides:
                side.close_engine()


def open_for_file(window: "MainWindow", path: Path | None, device: str | None = None) -> None:
    if path and is_result(path):
        show_in_window(window, runnable(path), device)
    else:
        intro = "Runs a model in its own format, or a library that was built."
        ModelChoice(window, "Try a file", intro, partial(show_in_window, window)).open()


def show_in_window(window: "MainWindow", subject: Runnable, device: str | None = None) -> None:
    dialog = large_window(window, f"Try {subject.title}")
    column = QVBoxLayout(dialog)
    column.setContentsMargins(0, 0, 0, 0)
    column.addWidget(TryView(window, subject, device))
    dialog.show()

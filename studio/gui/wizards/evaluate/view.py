"""An evaluation: its figures, then its classes and its gallery."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFrame, QHBoxLayout, QPushButton, QTabWidget, QVBoxLayout, QWidget

from studio.core.steps.edit.task import SetPreprocessing, SetTask
from studio.core.workflows.evaluate import Evaluation, summary
from studio.core.workflows.evaluate.options import REPORT_FILTER
from studio.core.workflows.evaluate.report import write_report
from studio.core.workflows.evaluate.result import ModelScore
from studio.gui.app.window import MainWindow
from studio.gui.editing.context import EditContext
from studio.gui.widgets import messages, pickers
from studio.gui.widgets.basic import Banner, Collapsible, ElidedLabel, button, label, large_window, note_label
from studio.gui.wizards.evaluate.classes import ClassesPage
from studio.gui.wizards.evaluate.gallery import GalleryPage

_OPEN_NOTES = 2  # more would crowd out the chart


def show_evaluation(
    window: MainWindow, evaluation: Evaluation, contexts: Sequence[EditContext | None]
) -> "EvaluationView":
    """In a window of its own, so that several can stand side by side. `contexts` are of the models that are open."""
    dialog, view = large_window(window, summary.heading(evaluation)), EvaluationView(window, evaluation, contexts)
    QVBoxLayout(dialog).addWidget(view)
    view.buttons.addWidget(button("Close", dialog.close))
    dialog.show()
    return view


class EvaluationView(QWidget):
    def __init__(self, window: MainWindow, evaluation: Evaluation, contexts: Sequence[EditContext | None]) -> None:
        super().__init__()
        self._window, self.evaluation = window, evaluation
        column, cards = QVBoxLayout(self), QHBoxLayout()
        column.setContentsMargins(8, 4, 8, 2)
        for figure in summary.figures(evaluation):
            cards.addWidget(_card(figure), 3 if figure.details else 2)
        column.addLayout(cards)
        self.sentence = label(summary.sentence(evaluation))
        column.addWidget(self.sentence)
        self._add_notes(column, summary.all_notes(evaluation))

        self.pages = QTabWidget()
        self.classes = ClassesPage(evaluation) if evaluation.score.classes else None
        self.gallery = (
            GalleryPage(evaluation.gallery, summary.gallery_caption(evaluation)) if evaluation.gallery else None
        )
        for page, title in ((self.classes, "Classes"), (self.gallery, summary.gallery_title(evaluation))):
            if page:
                self.pages.addTab(page, title)
        column.addWidget(self.pages, 1)

        self.buttons = QHBoxLayout()
        self.keep_buttons: list[QPushButton] = []
        for model, context in zip(evaluation.models, contexts, strict=False):
            if context and (model.found_preprocessing or model.found_task):
                self._add_keep_button(model, context)
        self._status = ElidedLabel(role="muted")
        self.save_button = button("Save a report…", self._save_report, icon="mdi6.file-chart-outline")
        self.buttons.addWidget(self._status, 1)
        self.buttons.addWidget(self.save_button)
        column.addLayout(self.buttons)

    def _add_notes(self, column: QVBoxLayout, notes: list[str]) -> None:
        if notes:
            column.addWidget(Banner("\n".join(notes[:_OPEN_NOTES])))
        if more := notes[_OPEN_NOTES:]:
            column.addWidget(Collapsible(f"More notes ({len(more)})", note_label("\n".join(more))))

    def _add_keep_button(self, model: ModelScore, context: EditContext) -> None:
        found = ["preprocessing"] * bool(model.found_preprocessing) + ["task"] * model.found_task
        owner = "the model" if self.evaluation.difference is None else "AB"[self.evaluation.models[0] is not model]
        keep = button(f"Keep this {' and '.join(found)} in {owner}", primary=True)
        keep.clicked.connect(lambda: self._keep(keep, model, context))
        self.keep_buttons.append(keep)
        self.buttons.addWidget(keep)

    def _keep(self, pressed: QPushButton, model: ModelScore, context: EditContext) -> None:
        pressed.setEnabled(False)
        if not context.is_current:
            self._status.setText("The model has been changed or closed since. Evaluate it again.")
            return
        steps = [SetPreprocessing(**model.found_preprocessing)] * bool(model.found_preprocessing)
        for step in [*steps, *[SetTask(task=model.task.kind)] * model.found_task]:
            EditContext(self._window, context.tab).apply(step)
        self._status.setText("It is in the model's history now. Save the model to keep it in its file.")

    def _save_report(self) -> None:
        name = f"{Path(self.evaluation.models[0].title).stem}-evaluation.html"
        if path := pickers.pick_save(self, "Save a report", REPORT_FILTER, name):
            write = partial(write_report, self.evaluation, path)
            done = partial(self._status.setText, f"Saved {path}")
            job = self._window.run_job("Saving the report", write, lambda _: done(), partial(messages.show_error, self))
            self.destroyed.connect(job.abandon)


def _card(figure: summary.Figure) -> QFrame:
    card = QFrame()
    card.setProperty("role", "banner")
    card.setAccessibleName(f"{figure.title}: {figure.value}")
    column, value = QVBoxLayout(card), label(figure.value, "hero")
    value.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    column.setContentsMargins(14, 6, 8, 6)
    column.setSpacing(0)
    for part in (ElidedLabel(figure.title, "heading"), value, *(ElidedLabel(line, "muted") for line in figure.details)):
        column.addWidget(part)
    column.addStretch()
    return card

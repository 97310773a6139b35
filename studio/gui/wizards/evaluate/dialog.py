"""Asks which model to score, against which other, and on what data."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from PySide6.QtWidgets import QCheckBox, QHBoxLayout, QWidget

from studio.core.compare.preprocessing import UnknownPreprocessing
from studio.core.data import FeedOptions, SampleOptions
from studio.core.formats import Source
from studio.core.jobs import StudioError
from studio.core.workflows.compare import read_both
from studio.core.workflows.evaluate import Evaluation, ScoringOptions, evaluate_runnables
from studio.core.workflows.evaluate.workflow import prepare_for
from studio.core.workflows.runnables import Runnable, runnable
from studio.gui.app.window import MainWindow
from studio.gui.devices.picker import DevicePicker
from studio.gui.editing.context import EditContext
from studio.gui.forms import OptionsForm
from studio.gui.forms.form import TITLE_WIDTH, titled
from studio.gui.forms.sample_picker import TestDataBox
from studio.gui.panels.comparison.side_chooser import SideChooser
from studio.gui.panels.variants.scores import keep_scores
from studio.gui.wizards.convert_first import ReadingDialog
from studio.gui.wizards.evaluate.view import show_evaluation

_INTRO = "Runs a model on labelled data, and shows how often it is right and where it goes wrong."
_DATA_HINT = (
    "Folders named after their classes, a YOLO data.yaml, a COCO .json, masks, a table of texts, or a zip file."
)


def open_evaluate(window: MainWindow) -> "EvaluateDialog":
    dialog = EvaluateDialog(window)
    dialog.open()
    return dialog


class EvaluateDialog(ReadingDialog):
    def __init__(self, window: MainWindow) -> None:
        super().__init__(window, "Evaluate", _INTRO, "Evaluate")
        self.model, self.second = SideChooser(window, "Model"), SideChooser(window, "Second model")
        self.has_second = QCheckBox("Score a second model beside it")
        self.data = TestDataBox(title="Data set", hint=_DATA_HINT)
        self.form = OptionsForm(ScoringOptions, only=["labels", "task", "max_samples", "gallery", "gpu"])
        indented = QWidget()
        QHBoxLayout(indented).addWidget(self.has_second)
        indented.setContentsMargins(TITLE_WIDTH - 3, 0, 0, 0)
        for part in (self.model, indented, self.second, self.data, self.form):
            self.body.addWidget(part)
        self.device = DevicePicker(window)
        self.body.insertLayout(1, titled("Run on", self.device))
        for chooser in (self.model, self.second):
            chooser.path.line.setPlaceholderText("Any model, or a built library")
        self.second.hide()
        self.has_second.toggled.connect(self.second.setVisible)
        self._propose()
        self.model.changed.connect(self._preview_for_the_model)
        self._preview_for_the_model()
        self._contexts: list[EditContext | None] = []

    def work(self) -> Callable[[], Evaluation] | None:
        samples = self.data.options()
        if not samples.inputs:
            raise StudioError("No data set was chosen.", "Choose its folder or its file, or drop it on the box.")
        dataset = Path(samples.inputs.strip().strip('"'))
        options = self.form.options(
            dataset=dataset, device=self.device.value(), **FeedOptions.from_options(samples).given()
        )
        choosers = [self.model, self.second] if self.has_second.isChecked() else [self.model]
        sides = [chooser.chosen() for chooser in choosers]
        if not all(chooser.is_allowed(samples) for chooser in choosers):
            return None
        reading = [chooser.reading_options(samples) for chooser in choosers]
        self._contexts = [EditContext(self.main_window, tab) if (tab := each.tab()) else None for each in choosers]
        if tab := self.model.tab() or self.model.original_of():
            tab.test_data = samples

        def evaluate() -> Evaluation:
            prepare_for(options)
            if len(sides) == 2:
                return evaluate_runnables(read_both(sides[0], sides[1], *reading), options)
            model = sides[0] if isinstance(sides[0], Runnable) else runnable(sides[0], reading[0])
            return evaluate_runnables([model], options)

        return evaluate

    def show_result(self, result: Evaluation) -> None:
        self.accept()
        keep_scores(result, self._contexts)
        show_evaluation(self.main_window, result, self._contexts)

    def use_preprocessing(self, question: UnknownPreprocessing, settings: dict[str, Any]) -> None:
        if tab := (self.second if question.subject else self.model).tab():
            self.keep_preprocessing(tab.document, settings)
        else:
            super().use_preprocessing(question, settings)

    def unread_source(self) -> Source | None:
        return None if self.has_second.isChecked() else self.model.source

    def resumption(self) -> Callable[[], object]:
        window, data = self.main_window, self.data.options()
        return lambda: open_evaluate(window).data.set_options(data)

    def _propose(self) -> None:
        tab = self.main_window.tab
        self.model.choose(tab)
        if tab and (tab.document.can_undo or not tab.document.loaded.source.format.is_native):
            self.second.choose(tab, original=True)
        else:
            self.second.choose(next((other for other in reversed(self.main_window.tabs) if other is not tab), None))
        if tab:
            self.data.set_options(SampleOptions.from_options(tab.test_data).replace(text=None))

    def _preview_for_the_model(self) -> None:
        if tab := self.model.tab() or self.model.original_of():
            self.data.set_model(tab.document.model, [str(tab.document.loaded.source.path.parent)])
        else:
            self.data.set_inputs([], None)

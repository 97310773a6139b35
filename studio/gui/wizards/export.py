"""Writes the open model, with its edits, for the runtime that will run it."""

from collections.abc import Callable
from typing import Any

from studio.core.backends.outcome import Outcome
from studio.core.backends.unsupported import UnsupportedModel
from studio.core.compare.preprocessing import UnknownPreprocessing
from studio.core.jobs import StudioError
from studio.core.workflows.convert import export_document
from studio.gui.app.task_dialog import TaskDialog
from studio.gui.app.window import MainWindow
from studio.gui.widgets import pickers
from studio.gui.wizards.delivery import DeliveryForm, fault_banner, ring_refused, show_outcome


def open_dialog(window: MainWindow) -> None:
    ExportDialog(window).open()


class ExportDialog(TaskDialog):
    def __init__(self, window: MainWindow) -> None:
        assert window.tab
        self._tab, self._document = window.tab, window.tab.document
        intro = "Writes the model for a phone, a board or a PC, and checks the file in the runtime that will run it."
        super().__init__(window, f"Export {self._document.title}", intro, "Export")
        self._source = self._document.path or self._document.loaded.source.path
        self.delivery = DeliveryForm(pickers.unused_path(self._source, "-export.onnx"), set())
        self.delivery.place.combo.setCurrentIndex(1)
        self.delivery.set_values({"inputs": self._tab.test_data.inputs})
        self.body.addWidget(self.delivery)

    def work(self) -> Callable[[], Outcome] | None:
        options, document = self.delivery.options(), self._document
        if options.out is None:
            raise StudioError("No file to write was named.", "Give a name under “Save as”.")
        ring_refused(self._tab, None)
        return (lambda: export_document(document, options)) if self.delivery.confirm(options) else None

    def use_preprocessing(self, question: UnknownPreprocessing, settings: dict[str, Any]) -> None:
        self.keep_preprocessing(self._document, settings)

    def show_result(self, outcome: Outcome) -> None:
        self.result_body.addWidget(fault_banner(self._tab))
        self.verdict = show_outcome(self, outcome)
        if outcome.files:
            self._document.record_export("convert", self.delivery.written_options(self._source), outcome)

    def show_problem(self, error: StudioError) -> None:
        super().show_problem(error)
        if isinstance(error, UnsupportedModel):
            ring_refused(self._tab, error)

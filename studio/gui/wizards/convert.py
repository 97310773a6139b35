"""The convert wizard."""

from collections.abc import Callable
from typing import Any

from studio.core.backends.outcome import Outcome
from studio.core.backends.unsupported import UnsupportedModel
from studio.core.compare.preprocessing import UnknownPreprocessing
from studio.core.data import SampleOptions, class_names_of
from studio.core.formats import Source
from studio.core.formats.base import CONVERT_FIRST
from studio.core.formats.loading import LoadedModel, load
from studio.core.jobs import StudioError
from studio.core.jobs.wire import resolve
from studio.core.project.document import Document
from studio.core.steps.edit.task import SetTask
from studio.core.workflows.convert import WRITERS, ConvertOptions, export_model
from studio.gui.app import files
from studio.gui.app.tab import Tab
from studio.gui.app.task_dialog import TaskDialog
from studio.gui.app.window import MainWindow
from studio.gui.settings import remember_file
from studio.gui.widgets import pickers
from studio.gui.widgets.basic import label
from studio.gui.wizards import SOURCE_PAGES
from studio.gui.wizards.delivery import DeliveryForm, ring_refused, show_outcome
from studio.gui.wizards.source_page import SourcePage


def open_wizard(window: MainWindow) -> None:
    if paths := pickers.pick_many(window, "Choose a model to convert", files.model_filter()):
        files.with_source(window, paths, lambda source: ConvertWizard(window, source).open())


class ConvertWizard(TaskDialog):
    def __init__(self, window: MainWindow, source: Source) -> None:
        super().__init__(window, f"Convert {source.title}", verb="Finish")
        self.source = source
        self._tab: Tab | None = None
        page = resolve(SOURCE_PAGES[source.format.name]) if source.format.name in SOURCE_PAGES else SourcePage
        self._preprocessing: dict[str, Any] = {}  # as the user chose it, when asked
        self._loaded: LoadedModel | None = None  # by the last attempt
        self.delivery = DeliveryForm(pickers.unused_path(source.path, ".onnx"), {*source.format.options.model_fields})
        self.page: SourcePage = page(self, source)
        self.page.ready_changed.connect(self._follow_page)
        self.body.addWidget(self.page)
        self.body.addWidget(self.delivery)
        self.page.inspect()

    def work(self) -> Callable[[], tuple[LoadedModel, Outcome]] | None:
        values = {**self.page.values(), **self.delivery.values(), **self._preprocessing}
        options = ConvertOptions(source=list(self.source.paths), **values)
        if not self.page.confirm() or not self.delivery.confirm(options):
            return None

        def convert() -> tuple[LoadedModel, Outcome]:
            self._loaded = load(options.source, options)
            return self._loaded, export_model(self._loaded, options)

        return convert

    def use_preprocessing(self, question: UnknownPreprocessing, settings: dict[str, Any]) -> None:
        self._preprocessing = settings
        self.start()

    def show_result(self, result: tuple[LoadedModel, Outcome]) -> None:
        loaded, outcome = result
        self.verdict = show_outcome(self, outcome)
        if outcome.verdict.kind == "different" and not outcome.files:
            self.result_body.addWidget(label("Nothing was saved. The result is open, for you to look into.", "muted"))
        else:
            self.page.converted()
        to = self.delivery.editor("to").value()
        as_onnx = outcome.files[0] if outcome.files and WRITERS[to].is_native else None
        remember_file(as_onnx or self.source.path)
        is_as_read = "quant_bit" not in self.delivery.values()  # otherwise the verdict is not of the model that opens
        document = Document(loaded, as_onnx, outcome.comparison if is_as_read else None)
        if outcome.files and not as_onnx:
            document.record_export("convert", self.delivery.written_options(self.source.path), outcome)
            # After the export, which for a new checkpoint must try the data set's names again.
            if (names := class_names_of(outcome.model)) != class_names_of(loaded.model):
                named = document.prepare(SetTask(task="classification", class_names=names))
                named.comparison = document.version.comparison  # the graph is the same
                document.commit(named)
            document.mark_saved(document.version, None)
        self._open(document)

    def show_problem(self, error: StudioError) -> None:
        error.remedy = "" if error.remedy == CONVERT_FIRST else error.remedy  # this is where it leads
        super().show_problem(self.page.explained(error))
        if isinstance(error, UnsupportedModel) and self._loaded:
            ring_refused(self._open(Document(self._loaded)), error)

    def _open(self, document: Document) -> Tab:
        if self._tab and self._tab.document.path == document.path:  # after Back; its file has just been replaced
            self.main_window.remove_tab(self._tab)
        self._tab = self.main_window.add_document(document)
        self._tab.test_data = SampleOptions(
            inputs=self.delivery.editor("inputs").value() or self.delivery.values().get("samples")
        )
        return self._tab

    def _follow_page(self) -> None:
        self.run_button.setEnabled(self.page.ready)
        if self.close_button.hasFocus():  # it gets there when what had it goes, and Enter would then cancel
            self.run_button.setFocus()

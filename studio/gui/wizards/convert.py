"""The convert wizard."""

from collections.abc import Callable
from pathlib import Path

from studio.core.backends.outcome import Outcome
from studio.core.compare import Comparison
from studio.core.data import SampleOptions
from studio.core.formats import Source
from studio.core.formats.loading import LoadedModel, load
from studio.core.jobs import StudioError
from studio.core.jobs.files import check_writable
from studio.core.jobs.options import RunsCode, find_marker
from studio.core.jobs.wire import resolve
from studio.core.project.document import Document
from studio.core.workflows.convert import WRITERS, ConvertOptions, ExportOptions, export_model
from studio.gui.app import files
from studio.gui.app.tab import Tab
from studio.gui.app.task_dialog import TaskDialog
from studio.gui.app.window import MainWindow
from studio.gui.forms import OptionsForm
from studio.gui.panels.comparison import show_comparison
from studio.gui.settings import remember_file, settings
from studio.gui.widgets import messages, pickers
from studio.gui.widgets.basic import Banner, label, note_label
from studio.gui.wizards import SOURCE_PAGES
from studio.gui.wizards.source_page import SourcePage

_WRITER_FIELDS = {name: field for writer in WRITERS.values() for name, field in writer.options.model_fields.items()}
_REMEMBERED = [name for name, field in _WRITER_FIELDS.items() if find_marker(field, RunsCode)]  # the user's programs


def open_wizard(window: MainWindow) -> None:
    if paths := pickers.pick_many(window, "Choose a model to convert", files.model_filter()):
        files.with_source(window, paths, lambda source: ConvertWizard(window, source).open())


class ConvertWizard(TaskDialog):
    def __init__(self, window: MainWindow, source: Source) -> None:
        super().__init__(window, f"Convert {source.title}", verb="Finish")
        self.source = source
        self._tab: Tab | None = None
        page = resolve(SOURCE_PAGES[source.format.name]) if source.format.name in SOURCE_PAGES else SourcePage
        self.delivery = OptionsForm(
            ExportOptions,
            {
                "out": pickers.unused_path(source.path, ".onnx"),
                **{name: settings().value(name) for name in _REMEMBERED},
            },
            only=["to", "out", "inputs", *_WRITER_FIELDS, "no_check", "keep"],
            fold_title="More about the check",
        )
        self.delivery.editor("to").changed.connect(self._format_changed)
        self.page: SourcePage = page(self, source)
        self.page.ready_changed.connect(self._follow_page)
        self.body.addWidget(self.page)
        self.body.addWidget(self.delivery)
        self._update_fields()
        self.page.inspect()

    def work(self) -> Callable[[], tuple[LoadedModel, Outcome]] | None:
        options = ConvertOptions(source=list(self.source.paths), **{**self.page.values(), **self.delivery.values()})
        if not self.page.confirm() or not all(map(self._may_write, options.files_written())):
            return None
        for name in _REMEMBERED:
            settings().setValue(name, str(getattr(options, name) or ""))

        def convert() -> tuple[LoadedModel, Outcome]:
            loaded = load(options.source, options)
            return loaded, export_model(loaded, options)

        return convert

    def show_result(self, result: tuple[LoadedModel, Outcome]) -> None:
        loaded, outcome = result
        self.verdict = Banner()
        self.result_body.addWidget(self.verdict)
        self.verdict.show_verdict(outcome.verdict)
        for note in outcome.notes:
            self.result_body.addWidget(note_label(note))
        if outcome.files:
            self.result_body.addWidget(label("\n".join(f"Saved as {file}" for file in outcome.files), "muted"))
        if (comparison := outcome.comparison) and comparison.sides:
            self.add_result_button("Compare layers", lambda: self._compare_layers(comparison))
        if outcome.files:
            self.add_result_button("Open folder", lambda: pickers.reveal(outcome.files[0]))
        if outcome.verdict.kind == "different" and not outcome.files:
            self.result_body.addWidget(label("Nothing was saved. The result is open, for you to look into.", "muted"))
        else:
            self.page.converted()
        to = self.delivery.editor("to").value()
        as_onnx = outcome.files[0] if outcome.files and WRITERS[to].is_native else None
        remember_file(as_onnx or self.source.path)
        document = Document(loaded, as_onnx, outcome.comparison)
        if outcome.files and not as_onnx:
            document.record_export("convert", ConvertOptions(source=[self.source.path], to=to))
            document.mark_saved(document.version, None)
        if self._tab and self._tab.document.path == document.path:  # after Back; its file has just been replaced
            self.main_window.remove_tab(self._tab)
        self._tab = self.main_window.add_document(document)
        self._tab.test_data = SampleOptions(inputs=self.delivery.editor("inputs").value())

    def show_problem(self, error: StudioError) -> None:
        super().show_problem(self.page.explained(error))

    def _follow_page(self) -> None:
        self.run_button.setEnabled(self.page.ready)
        if self.close_button.hasFocus():  # it gets there when what had it goes, and Enter would then cancel
            self.run_button.setFocus()

    def _compare_layers(self, comparison: Comparison) -> None:
        self.accept()
        show_comparison(self.main_window, comparison)

    def _may_write(self, out: Path) -> bool:
        check_writable(out)
        if not out.exists():
            return True
        return bool(messages.ask(self, f"Replace {out.name}?", f"It already exists in {out.parent}.", ["Replace"]))

    def _update_fields(self) -> None:
        """Show a writer's options if it is chosen, or if the source's format takes them too."""
        used = (
            WRITERS[self.delivery.editor("to").value()].options.model_fields | self.source.format.options.model_fields
        )
        for name in _WRITER_FIELDS:
            self.delivery.show_field(name, name in used)

    def _format_changed(self) -> None:
        self._update_fields()
        if out := self.delivery.editor("out").value():
            for writer in WRITERS.values():
                out = out.removesuffix(writer.suffix)
            self.delivery.editor("out").set_value(out + WRITERS[self.delivery.editor("to").value()].suffix)

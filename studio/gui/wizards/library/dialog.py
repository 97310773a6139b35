"""Builds the open model, or a queue of models and targets."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import onnx_ir as ir
from PySide6.QtCore import QTimer
from PySide6.QtGui import QDragEnterEvent, QDropEvent
from PySide6.QtWidgets import QPushButton, QWidget

from studio.core.backends.library.build_input import BuildInput, BuildResult
from studio.core.backends.library.manifest import is_manifest
from studio.core.backends.library.running.engine import kernel_profile
from studio.core.backends.semidrive.model_json import is_model_json, write_model_json
from studio.core.backends.unsupported import UnsupportedModel
from studio.core.compare.preprocessing import UnknownPreprocessing
from studio.core.data import SampleOptions
from studio.core.formats import Source
from studio.core.jobs import StudioError, as_studio_error, report
from studio.core.jobs.progress import current_job
from studio.core.model import UniqueNames
from studio.core.runtime.profile import Profile
from studio.core.workflows.build import find_unsupported
from studio.core.workflows.build_plan import BuildRequest, models_among, refuse_clashes, source_of
from studio.gui.app.tab import Tab
from studio.gui.app.window import MainWindow
from studio.gui.background.jobs import RunningJob, in_background
from studio.gui.editing.layouts import hbox
from studio.gui.panels.comparison import show_comparison
from studio.gui.panels.try_it import try_a_file
from studio.gui.widgets import messages, pickers
from studio.gui.widgets.basic import Banner, button
from studio.gui.wizards.convert_first import ReadingDialog
from studio.gui.wizards.delivery import fault_banner
from studio.gui.wizards.evaluate.dialog import EvaluateDialog
from studio.gui.wizards.library.card import ResultCard
from studio.gui.wizards.library.form import BuildForm
from studio.gui.wizards.library.queue import Entry, QueueView

_SETTINGS_FILTER = "Model JSON (*.json)"
_REPLACE = "Replace"
_ANSWERS = ("Keep both", _REPLACE)
_MARKS = "build"
_RESUMED = ("quant_bit", "samples", "name", "save")
_DEBOUNCE = 400  # milliseconds


def open_build(window: MainWindow, settings_files: Sequence[Path] = ()) -> None:
    dialog = BuildDialog(window)
    dialog.open()
    if settings_files:
        dialog.load_settings(settings_files)


class BuildDialog(ReadingDialog):
    def __init__(self, window: MainWindow) -> None:
        self._settings_buttons: list[QPushButton] = []
        super().__init__(window, "Build a library", verb="Build")
        self.cards: list[ResultCard] = []
        self._results: list[Entry] = []
        self._built_before: list[Entry] = []  # a question interrupted the builds; these are shown with the rest
        self._search: RunningJob | None = None
        self._is_search_stale = False
        self.form, self.notice, self.obstacles = BuildForm(window), Banner(), Banner()
        self.queue, self._running = QueueView(removable=True), QueueView(removable=False)
        self._show_on_graph = button("Show on the graph", self.reject)
        self.obstacles.row.addWidget(self._show_on_graph)
        for part in (self.obstacles, self.notice, self.queue, self.form):
            self.body.addWidget(part)
        self.progress_body.insertWidget(0, self._running)
        self._settings_buttons = [
            button("Load settings…", self._pick_settings),
            button("Save settings…", self._showing_errors()(self._save_settings)),
            button("Add to queue", self._showing_errors()(self._add_to_queue), icon="mdi6.playlist-plus"),
        ]
        self._settings_buttons[2].setToolTip(
            "Keep these settings as a build, and go on to choose another model or device"
        )
        for place, made in zip((0, 1, 5), self._settings_buttons, strict=True):
            self.button_row.insertWidget(place, made)
        self.queue.removed.connect(lambda gone: self._show_queue([e for e in self.queue.entries if e is not gone]))
        self._debounce = QTimer(self, singleShot=True, interval=_DEBOUNCE)
        self._debounce.timeout.connect(self._find_unsupported)
        self.form.changed.connect(self._debounce.start)
        self.form.picked.connect(self.take_files)
        self.form.models.changed.connect(self._update_run_button)
        self.setAcceptDrops(True)
        self.resize(820, 300)
        self._find_unsupported()

    def load_settings(self, paths: Sequence[Path]) -> None:
        """One file fills the form, and several the queue."""
        with self._showing_errors():
            if other := next((path for path in paths if not is_model_json(path)), None):
                raise StudioError(f"{other.name} is not a model JSON.", 'One holds "model": {"path": [...]}.')
            notes = []
            for path in paths:
                notes += self.form.load(path)
                if len(paths) > 1:
                    self._add_to_queue()
            self.notice.show_message(" ".join(notes), "warning")

    def take_files(self, paths: Sequence[Path], adding: bool) -> None:
        with self._showing_errors():
            if paths and all(map(is_model_json, paths)):
                self.load_settings(paths)
            else:
                self.form.models.choose([source_of(own, None) for own in models_among(paths)], adding)

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        event.setAccepted(self.run_button.isVisible() and any(url.isLocalFile() for url in event.mimeData().urls()))

    def dropEvent(self, event: QDropEvent) -> None:
        self.take_files([Path(url.toLocalFile()) for url in event.mimeData().urls() if url.isLocalFile()], adding=True)

    def work(self) -> Callable[[], list[Entry]] | None:
        entries = self.queue.entries or self._entries_from_form()
        refuse_clashes([entry.request for entry in entries])
        if not entries or not self._may_replace(entries):
            return None
        tools, search = self.form.tools.options(), self._search
        self._results = []
        self._debounce.stop()
        self.form.remember()
        self._running.show_entries([Entry(entry.request, entry.tab) for entry in entries])
        self._running.setVisible(len(entries) > 1)

        def build() -> list[Entry]:
            if search and search.state == "running":  # its compiler is loading; a second would be no quicker
                report("Starting the compiler")
                with current_job().on_cancel(search.cancel):
                    search.wait()
            results = self._running.build_all(tools)
            if len(results) == 1 and isinstance(results[0].result, StudioError):
                raise results[0].result
            return results

        return build

    def show_result(self, result: list[Entry]) -> None:
        result = self._results = [*self._built_before, *result]
        self.cards, self._built_before = [], []
        for entry in result:
            assert entry.result is not None
            title = f"{entry.request.name}, for {entry.request.given.target.title}"
            self.cards.append(ResultCard(title, entry.result, partial(self._select_nodes, entry.tab), len(result) == 1))
            self.result_body.addWidget(self.cards[-1])
            if entry.tab in self.main_window.tabs and _built_from_tab(entry):
                self.cards[-1].column.insertWidget(1, fault_banner(entry.tab))
            if isinstance(entry.result, UnsupportedModel):
                self._mark(entry.tab, entry.result)
            elif isinstance(entry.result, UnknownPreprocessing):
                choose = button("Show the choices…", partial(self.ask_preprocessing, entry.result))
                self.cards[-1].verdict.row.addWidget(choose)
            elif isinstance(entry.result, BuildResult):
                self._add_result_buttons(self.cards[-1], entry.result, entry)
        if questions := [entry.result for entry in result if isinstance(entry.result, UnknownPreprocessing)]:
            self.ask_preprocessing(questions[0])

    def use_preprocessing(self, question: UnknownPreprocessing, settings: dict[str, Any]) -> None:
        """Of several builds, those that are still to do wait in the queue, so that none is built twice."""
        ran = self._running.entries
        asked = next(entry for entry in ran if entry.result is question and entry.request.name == question.subject)
        model = _model_of(asked)
        self._built_before += [entry for entry in self._results if isinstance(entry.result, BuildResult)]
        if self.queue.entries or len(ran) > 1:
            waiting = [entry for entry in ran if isinstance(entry.result, StudioError)]
            self._show_queue([_to_build_again(each, settings if _model_of(each) == model else {}) for each in waiting])
        if asked.tab in self.main_window.tabs and asked.tab.document.model is model:
            self.keep_preprocessing(asked.tab.document, settings)
        else:
            self.form.set_preprocessing(model, settings)
            self.start()

    def unread_source(self) -> Source | None:
        models = [entry.request.model for entry in self._running.entries]
        return models[0] if len(models) == 1 and isinstance(models[0], Source) else None

    def resumption(self) -> Callable[[], object]:
        """The device is remembered anyway."""
        window, values = self.main_window, self.form.fields.values()

        def resume() -> None:
            (dialog := BuildDialog(window)).open()
            dialog.form.fields.set_values({name: values[name] for name in _RESUMED if name in values})

        return resume

    def _add_result_buttons(self, card: ResultCard, built: BuildResult, entry: Entry) -> None:
        if not (built.comparison and built.files):
            return
        if built.manifest is None or built.manifest.build.layers:
            card.top.insertWidget(
                1, button("Compare layers", partial(show_comparison, self.main_window, built.comparison))
            )
        if manifest_file := next(filter(is_manifest, built.files), None):
            settings = entry.request.given
            evaluate = partial(self._evaluate, manifest_file, settings.device, settings.samples)
            card.top.insertWidget(1, button("Evaluate…", evaluate))
            try_it = partial(try_a_file, self.main_window, manifest_file, settings.device)
            card.top.insertWidget(1, button("Try it", try_it))
        if entry.tab and built.manifest and (timing := built.manifest.check.timing):
            place = f"on {timing.device.name}" if timing.device else "in the library"
            profile = kernel_profile(built.manifest, timing.kernel_seconds, place)
            show = partial(self._show_times, entry.tab, profile, entry.request.given.device)
            card.column.addLayout(hbox(button("Show the times on the graph", show), (QWidget(), 1)))

    def _evaluate(self, deploy_file: Path, device: str | None, samples: str | None) -> None:
        dialog = EvaluateDialog(self.main_window)
        dialog.model.choose(deploy_file)
        dialog.device.set_value(device)
        if samples:
            dialog.data.set_options(SampleOptions(inputs=samples))
        dialog.setParent(self, dialog.windowFlags())
        dialog.open()

    def _show_times(self, tab: Tab, profile: Profile, device: str | None) -> None:
        if tab in self.main_window.tabs:
            self.accept()
            self.main_window.show_tab(tab)
            panel = self.main_window.show_panel("profile")
            panel.device.set_value(device)
            panel.show_profile(tab, tab.document.model, profile)

    def show_problem(self, error: StudioError) -> None:
        if isinstance(error, UnsupportedModel) and not self.queue.entries:
            self._show_unsupported(error)
        else:
            super().show_problem(error)

    def _show_page(self, page: int) -> None:
        super()._show_page(page)
        for made in self._settings_buttons:
            made.setVisible(page == 0)

    def _job_finished(self) -> None:
        """Whether the queue ended or was cancelled, what was built leaves it."""
        super()._job_finished()
        built = [
            entry for entry in self._running.entries if isinstance(entry.result, BuildResult) and entry.result.files
        ]
        for entry in built:
            if entry.tab in self.main_window.tabs:
                entry.tab.document.record_export("build", entry.request.given, _built_from_tab(entry))
                if samples := entry.request.given.samples:
                    entry.tab.test_data = entry.tab.test_data.replace(inputs=samples)
        self._show_queue([e for e in self.queue.entries if not any(e.request is done.request for done in built)])

    @contextlib.contextmanager
    def _showing_errors(self) -> Iterator[None]:
        self.problem.show_message("")
        try:
            yield
        except (StudioError, OSError) as error:
            self.show_problem(as_studio_error(error))

    def _entries_from_form(self) -> list[Entry]:
        self.form.models.required()
        entries = [Entry(self.form.request(choice), choice.tab) for choice in self.form.models.chosen]
        return [entry for entry in entries if self._may_read(entry.request)]

    def _may_read(self, request: BuildRequest) -> bool:
        if not isinstance(source := request.model, Source):
            return True
        question = source.format.consent(source, source.format.options.from_options(request.given))
        return not question or bool(messages.ask(self, question, "", ["Run it"]))

    def _may_replace(self, entries: list[Entry]) -> bool:
        """Ask about the different builds that are in the way, and name or mark the entries as the user answers."""
        others = {entry: other for entry in entries if (other := entry.request.would_replace())}
        answer = others and messages.ask(self, "Replace what was built before?", "\n".join(others.values()), _ANSWERS)
        for entry in others if answer else ():
            taken = {each.request.name.lower() for each in entries}
            entry.request = (
                entry.request.changed(overwrite=True) if answer == _REPLACE else entry.request.renamed(taken)
            )
        return bool(answer) or not others

    def _add_to_queue(self) -> None:
        entries = [*self.queue.entries, *self._entries_from_form()]
        refuse_clashes([entry.request for entry in entries])
        self._show_queue(entries)

    def _show_queue(self, entries: list[Entry]) -> None:
        self.queue.show_entries(entries)
        self._update_run_button()

    def _update_run_button(self) -> None:
        queued, chosen = len(self.queue.entries), len(self.form.models.chosen)
        self.run_button.setText(
            f"Build the queue ({queued})" if queued else f"Build {chosen} models" if chosen > 1 else "Build"
        )

    def _pick_settings(self) -> None:
        if paths := pickers.pick_many(self, "Load settings", _SETTINGS_FILTER):
            self.load_settings(paths)

    def _save_settings(self) -> None:
        if self.queue.entries or len(self.form.models.chosen) > 1:
            self._save_each(self.queue.entries or self._entries_from_form())
            return
        suggestion = pickers.output_folder(self.form.models.required().place) / f"{self.form.request().name}.json"
        if path := pickers.pick_save(self, "Save settings", _SETTINGS_FILTER, suggestion):
            self.form.save(path)
            self.notice.show_message(f"Saved the settings as {path}.", "good")

    def _save_each(self, entries: list[Entry]) -> None:
        """A model JSON holds one build."""
        models = [entry.files() for entry in entries]
        if not entries or not (folder := pickers.pick_folder(self, "Save a settings file for each build in")):
            return
        names = UniqueNames()
        paths = [
            folder / f"{names.new(f'{e.request.name}-{e.request.given.target.folder_name}')}.json" for e in entries
        ]
        taken = ", ".join(path.name for path in paths if path.exists())
        if taken and not messages.ask(self, f"Replace {taken}?", "", [_REPLACE]):
            return
        for path, files, entry in zip(paths, models, entries, strict=True):
            write_model_json(path, files, entry.request.given, entry.request.carried)
        saved = ", ".join(path.name for path in paths)
        self.notice.show_message(f"Saved in {folder}: {saved}. Load them together to get the queue back.", "good")

    def _find_unsupported(self) -> None:
        """For an open model, the nodes that cannot be built are found while the user is still choosing."""
        self._is_search_stale = self._search is not None and self._search.state == "running"
        choice = self.form.models.choice
        if self._is_search_stale:
            return
        self._show_unsupported(None)
        with contextlib.suppress(StudioError):  # settings that are half typed; Build reports them
            if choice and choice.tab:
                request = self.form.request()
                self._search = in_background(self, lambda: find_unsupported(request), self._search_ended)
                self._search.finished.connect(self._search_again_if_stale)

    def _search_ended(self, refusal: UnsupportedModel | None) -> None:
        if not self._is_search_stale:
            self._show_unsupported(refusal)

    def _search_again_if_stale(self) -> None:
        if self._is_search_stale and self.run_button.isVisible():
            self._find_unsupported()

    def _show_unsupported(self, refusal: UnsupportedModel | None) -> None:
        tab = self.form.models.choice.tab if self.form.models.choice else None
        self.obstacles.show_message(f"{refusal.message}{refusal.advice}" if refusal else "", "bad")
        self._show_on_graph.setVisible(tab is not None)
        if refusal and any(node.deciding_inputs for node in refusal.nodes):
            self.form.fields.more.set_open(True)
        self._mark(tab, refusal)

    def _mark(self, tab: Tab | None, refusal: UnsupportedModel | None) -> None:
        if tab is None or tab not in self.main_window.tabs:
            return
        tab.canvas.set_marks({node.output: "error" for node in refusal.nodes} if refusal else {}, _MARKS)
        if refusal:
            self.main_window.show_tab(tab)
            tab.canvas.select_tensor(refusal.nodes[0].output)

    def _select_nodes(self, tab: Tab | None, names: Sequence[str]) -> None:
        if tab in self.main_window.tabs:
            tab.canvas.select([node for node in tab.document.model.graph if node.name and node.name in names])


def _model_of(entry: Entry) -> Source | ir.Model:
    model = entry.request.model
    return model.model if isinstance(model, BuildInput) else model


def _built_from_tab(entry: Entry) -> BuildResult | None:
    """The result, if it is of the model that the tab shows now."""
    is_shown = entry.tab is not None and entry.tab.document.model is _model_of(entry)
    return entry.result if is_shown and isinstance(entry.result, BuildResult) else None


def _to_build_again(entry: Entry, settings: dict[str, Any]) -> Entry:
    return Entry(entry.request.changed(**settings), entry.tab)

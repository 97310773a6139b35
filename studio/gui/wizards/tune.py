"""Find the best: asks for the data and the device, and then searches in the tab's Variants view."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from PySide6.QtWidgets import QWidget

from studio.core.compare.preprocessing import UnknownPreprocessing
from studio.core.data import SampleOptions
from studio.core.formats import Source, identify
from studio.core.jobs import StudioError
from studio.core.jobs.options import FilePicker
from studio.core.project.document import Document
from studio.core.project.project_file import Project
from studio.core.project.recipe_entries import EntryReader
from studio.core.project.variants import Variant
from studio.core.workflows.project.making import Maker
from studio.core.workflows.project.workflow import newest_source
from studio.core.workflows.tune import Tuned, TuneOptions, TuneSettings
from studio.core.workflows.tune.workflow import begin, finish, project_for
from studio.gui.app.device_choice import DeviceChoice
from studio.gui.app.files import model_filter
from studio.gui.app.tab import Tab
from studio.gui.app.views import VARIANTS
from studio.gui.app.window import MainWindow
from studio.gui.devices.add_dialog import add_and_choose
from studio.gui.devices.picker import ADD_A_DEVICE
from studio.gui.editing.layouts import hbox
from studio.gui.editing.rows import FormRows
from studio.gui.forms import OptionsForm
from studio.gui.forms.editors import PathEditor
from studio.gui.panels.variants import commands
from studio.gui.panels.variants.consent_dialog import ConsentDialog
from studio.gui.panels.variants.keeper import keeper_of
from studio.gui.widgets import messages, pickers
from studio.gui.widgets.basic import button
from studio.gui.wizards.convert_first import ReadingDialog

_INTRO = (
    "Tries precisions, calibrations, runtimes and smaller pictures, and recommends the fastest version that keeps "
    "the accuracy. You can stop it at any time, and go on later."
)
_FIELDS = ["dataset", "max_drop", "max_ms", "max_mb", "samples", "runtime", "keep_picture_size", "save"]


def open_dialog(window: MainWindow) -> None:
    open_for(window, window.tab, keeper_of(window.tab).project if window.tab else None)


def open_for(window: MainWindow, tab: Tab | None, project: Project | None, going_on: bool = False) -> "TuneDialog":
    dialog = TuneDialog(window, tab, project, going_on)
    dialog.open()
    return dialog


def start_from_welcome(window: MainWindow, model: Path, dataset: Path, device: dict[str, Any]) -> None:
    dialog = open_for(window, None, None)
    dialog.model.set_value(model)
    dialog.form.set_values({"dataset": dataset})
    dialog.device.set_values(device)
    dialog.start()


def _search_open_model(window: MainWindow, values: dict[str, Any], device: dict[str, Any]) -> None:
    assert window.tab
    dialog = open_for(window, window.tab, keeper_of(window.tab).project)
    dialog.form.set_values(values)
    dialog.device.set_values(device)
    dialog.start()


class TuneDialog(ConsentDialog, ReadingDialog):
    """With neither a tab nor a project, it asks for the model too."""

    def __init__(self, window: MainWindow, tab: Tab | None, project: Project | None, going_on: bool) -> None:
        super().__init__(window, "Find the best version", _INTRO, "Go on" if going_on else "Find the best")
        self._tab, self._project, self._going_on = tab, project, going_on
        self._preprocessing: dict[str, Any] = {}
        self.model, self.device, rows = (
            PathEditor(FilePicker("either", model_filter()), "Model"),
            DeviceChoice(),
            FormRows(),
        )
        if project is None:
            rows.add("Model", self.model, "In any format.")
        devices = QWidget()
        hbox((self.device, 1), button(ADD_A_DEVICE, lambda: add_and_choose(window, self.device.choose)), on=devices)
        devices.setFocusProxy(self.device)
        rows.add(
            "Device",
            devices,
            "One that you have added is contacted to time each version. For others, times are estimates.",
        )
        earlier = {"dataset": tab.test_data.inputs} if tab and tab.test_data.inputs else {}
        if project and project.contents.search:
            earlier |= EntryReader(project.path.parent).values(TuneSettings, project.contents.search.options)
        self.device.set_values(earlier)
        self.form = OptionsForm(
            TuneSettings, {name: earlier[name] for name in _FIELDS if name in earlier}, only=_FIELDS
        )
        self.form.editor("save").set_value(None)
        self.form.editor("save").line.setPlaceholderText("Beside the model")
        self.body.addLayout(rows)
        self.body.addWidget(self.form)
        self.resize(760, 300)

    def work(self) -> Callable[[], tuple[Maker, Variant, Document, TuneSettings]] | None:
        tab, project = self._tab, self._project
        if not (project or self.model.value()):
            raise StudioError("No model was chosen.", "Choose its file, or drop it on the box.")
        if not self.form.editor("dataset").value():
            raise StudioError("No data set was chosen.", "Choose its folder or its file, or drop it on the box.")
        source = tab.document.loaded.source.path if tab else project.path if project else Path(self.model.value())
        values = {"save": pickers.output_folder(source), **self.form.values(), **self.device.values()}
        options = TuneOptions(source=source, **values, **self._preprocessing)
        if project is None and not self._may_read(source):
            return None
        maker = commands.maker_for(self.main_window, project or project_for(options), self.is_trusted)
        if commands.search_of(maker.project):
            raise StudioError("A search of this model is running already.", "Stop it first.")
        find_start = self._finder_of_start(maker)

        def prepare() -> tuple[Maker, Variant, Document, TuneSettings]:
            original = begin(maker, options, find_start())
            return maker, original, maker.version(original)[0], TuneSettings.from_options(options)

        return prepare

    def show_result(self, result: tuple[Maker, Variant, Document, TuneSettings]) -> None:
        (maker, original, document, settings), window = result, self.main_window
        self.accept()
        tab = commands.show_document(window, document)
        tab.test_data = SampleOptions(inputs=settings.dataset)

        def done(tuned: Tuned) -> None:
            window.notify(f"Saved in {tuned.files[0].parent}" if tuned.files else "No version meets the limits")

        search = partial(finish, maker, original, settings)
        commands.searches[maker.project.path] = window.run_job("The search for the best version", search, done)
        tab.show_view(VARIANTS)
        window.work_recorded.emit()

    def use_preprocessing(self, question: UnknownPreprocessing, settings: dict[str, Any]) -> None:
        self._preprocessing = settings
        self.start()

    def unread_source(self) -> Source | None:
        return identify(Path(self.model.value())) if self.model.value() else None

    def resumption(self) -> Callable[[], object]:
        return partial(_search_open_model, self.main_window, self.form.values(), self.device.values())

    def _finder_of_start(self, maker: Maker) -> Callable[[], Variant | None]:
        """For an open model, that is what it was before any precision was given up."""
        if self._going_on and (search := maker.project.contents.search):
            return partial(maker.project.variant, search.original)
        if self._tab is None:
            return lambda: newest_source(self._project) if self._project else None
        keeper, document = keeper_of(self._tab), self._tab.document
        lineage = document.version.lineage()
        lossy = next((each for each in lineage if each.step and each.step.effect == "loses precision"), None)
        version = lossy.base if lossy and lossy.base else document.version
        keeper.flush()

        def find() -> Variant:
            variant = keeper.variant_of(version)
            maker.project.refresh()
            maker.take(document, version.lineage())
            return variant

        return find

    def _may_read(self, path: Path) -> bool:
        source = identify(path)
        question = source.format.consent(source, source.format.options())
        return not question or bool(messages.ask(self, "Run this code?", question, ["Run it"]))

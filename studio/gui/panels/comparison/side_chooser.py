"""One side of a comparison: an open model, the file that it came from, or any other file."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QGridLayout, QWidget

from studio.core.data import PreprocessingOptions
from studio.core.formats import Source, identify
from studio.core.jobs import StudioError
from studio.core.jobs.options import FilePicker, Options
from studio.core.workflows.runnables import (
    LIBRARY_SUFFIXES,
    SUFFIXES,
    Runnable,
    is_result,
    runnable_of_document,
    runnable_of_source,
)
from studio.gui.app.files import model_filter
from studio.gui.app.tab import Tab
from studio.gui.app.window import MainWindow
from studio.gui.forms import OptionsForm
from studio.gui.forms.editors import Combo, PathEditor
from studio.gui.forms.form import TITLE_WIDTH
from studio.gui.widgets import messages
from studio.gui.widgets.basic import Collapsible, label


def runnable_filter() -> str:
    return model_filter().replace(
        "Models (", f"Models, builds and results ({' '.join(f'*{each}' for each in (*SUFFIXES, *LIBRARY_SUFFIXES))} ", 1
    )


class SideChooser(QWidget):
    changed = Signal()

    def __init__(self, window: MainWindow, title: str) -> None:
        super().__init__()
        self._entries: list[tuple[Tab | None, bool]] = []  # the tab, and whether its original is meant
        self.combo, self.path = Combo(), PathEditor(FilePicker("either", runnable_filter()), title)
        self.combo.setAccessibleName(title)
        self.path.line.setAccessibleName(f"{title}: file")
        self.path.line.setPlaceholderText("A model in any format, a deploy file, or outputs in a .npz")
        for tab in window.tabs:
            document = tab.document
            self._add(f"{document.title}, as it is open now", tab)
            if document.can_undo or not document.loaded.source.format.is_native:
                self._add(f"{document.loaded.source.title}, the original", tab, original=True)
        self._add("A file…", None)
        self.source: Source | None = None
        self.reading: OptionsForm[Any] | None = None
        self._fold: Collapsible | None = None
        self._grid = QGridLayout(self)
        self._grid.setContentsMargins(0, 0, 0, 0)
        self._grid.setColumnMinimumWidth(0, TITLE_WIDTH)
        self._grid.setColumnStretch(1, 1)
        self._grid.addWidget(label(title), 0, 0)
        self._grid.addWidget(self.combo, 0, 1)
        self._grid.addWidget(self.path, 1 if window.tabs else 0, 1)
        self.combo.setVisible(bool(window.tabs))
        self.combo.currentIndexChanged.connect(self._refresh)
        self.path.changed.connect(self._refresh)
        self._refresh()

    def choose(self, what: Tab | Path | None, original: bool = False) -> None:
        self.combo.setCurrentIndex(self._entries.index((what if isinstance(what, Tab) else None, original)))
        if isinstance(what, Path):
            self.path.set_value(what)

    def tab(self) -> Tab | None:
        tab, original = self._entries[self.combo.currentIndex()]
        return None if original else tab

    def original_of(self) -> Tab | None:
        tab, original = self._entries[self.combo.currentIndex()]
        return tab if original else None

    def chosen(self) -> Runnable | list[Path]:
        if tab := self.tab():
            return runnable_of_document(tab.document)
        if tab := self.original_of():
            return runnable_of_source(tab.document)
        if not self.path.value():
            raise StudioError(
                f"No file was chosen for {self.combo.accessibleName()}.", "Choose one, or drop it on its box."
            )
        return [Path(self.path.value())]

    def reading_options(self, preprocessing: PreprocessingOptions) -> Options:
        return (
            self.reading.options(**PreprocessingOptions.from_options(preprocessing).given())
            if self.reading
            else Options()
        )

    def is_allowed(self, preprocessing: PreprocessingOptions) -> bool:
        """Asks first, if reading the file would run a program."""
        source = self.source
        question = source.format.consent(source, self.reading_options(preprocessing)) if source and self.reading else ""
        return not question or messages.ask(self, "Run this code?", question, ["Run it"]) is not None

    def _add(self, text: str, tab: Tab | None, original: bool = False) -> None:
        self._entries.append((tab, original))
        self.combo.addItem(text)

    def _refresh(self) -> None:
        is_file = self._entries[self.combo.currentIndex()][0] is None
        self.path.setVisible(is_file)
        before, self.source = self.source, None
        if is_file and (text := self.path.value()) and not is_result(Path(text)):
            with suppress(StudioError, OSError):  # Compare will say what is wrong
                self.source = identify(text)
        if self.source != before:
            self._show_reading_options()
        self.changed.emit()

    def _show_reading_options(self) -> None:
        if self._fold:
            self._fold.hide()
            self._fold.deleteLater()
        self._fold = self.reading = None
        if self.source and not self.source.format.is_native:
            self.reading = OptionsForm(self.source.format.options, exclude=PreprocessingOptions.model_fields)
            self._fold = Collapsible(f"How to read this {self.source.format.title} file", self.reading)
            self._grid.addWidget(self._fold, 2, 0, 1, 2)

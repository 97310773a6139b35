"""The panel under the canvas, which remembers a comparison for each tab."""

from PySide6.QtWidgets import QVBoxLayout, QWidget

from studio.gui.app.tab import Tab
from studio.gui.app.window import MainWindow
from studio.gui.editing.layouts import vbox
from studio.gui.panels.comparison.compared_models import ComparedModels
from studio.gui.panels.comparison.view import ComparisonView
from studio.gui.widgets.basic import large_window


def present(window: MainWindow, subject: ComparedModels, tab: Tab | None) -> ComparisonView:
    """Show a comparison in the panel under `tab` or, with no tab, in its own window."""
    if tab is not None and tab in window.tabs:
        window.show_tab(tab)
        panel: ComparisonPanel = window.show_panel("comparison")
        panel.keep(tab, subject)
        return panel.view
    dialog, view = large_window(window, " and ".join(subject.comparison.titles)), ComparisonView(window)
    QVBoxLayout(dialog).addWidget(view)
    view.replaced.connect(lambda old, new: view.show_subject(new, None))
    dialog.show()
    view.show_subject(subject, None)
    return view


class ComparisonPanel(QWidget):
    def __init__(self, window: MainWindow) -> None:
        super().__init__()
        self._tab: Tab | None = None
        self._subjects: dict[Tab, ComparedModels] = {}
        self._checks: dict[Tab, object] = {}  # the last check of each document that was shown
        self.view = ComparisonView(window)
        self.view.replaced.connect(self._replace)
        vbox(self.view, on=self, margins=(8, 6, 8, 4))
        window.tab_removed.connect(self._forget)

    def set_tab(self, tab: Tab | None) -> None:
        for signal in (self._tab.document.changed, self._tab.document.status_changed) if self._tab else ():
            signal.disconnect(self._refresh)
        self._tab = tab
        for signal in (tab.document.changed, tab.document.status_changed) if tab else ():
            signal.connect(self._refresh)
        self._refresh()

    def keep(self, tab: Tab, subject: ComparedModels) -> None:
        self._subjects[tab], self._checks[tab] = subject, tab.document.version.comparison
        self._refresh()

    def _replace(self, old: ComparedModels, new: ComparedModels) -> None:
        for tab in [tab for tab, subject in self._subjects.items() if subject is old]:
            version = tab.document.version
            if version.comparison is old.comparison and version.comparison.verdict.kind != "edited":
                version.comparison = new.comparison
            self.keep(tab, new)
            tab.document.status_changed.emit()

    def _forget(self, tab: Tab) -> None:
        self._subjects.pop(tab, None)
        self._checks.pop(tab, None)

    def _refresh(self) -> None:
        tab = self._tab
        if tab and (check := tab.document.version.comparison) and check is not self._checks.get(tab):
            self._subjects[tab], self._checks[tab] = ComparedModels.of_document(tab.document), check
        self.view.show_subject(self._subjects.get(tab) if tab else None, tab.canvas if tab else None)

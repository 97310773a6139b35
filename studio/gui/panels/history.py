"""The steps so far, in plain words. Clicking one goes back, or forward, to it."""

from functools import partial

import shiboken6
from PySide6.QtCore import Qt
from PySide6.QtGui import QColor, QIcon
from PySide6.QtWidgets import QListWidget, QListWidgetItem, QWidget

from studio.core.project.document import Document, Version
from studio.gui.app.tab import Tab
from studio.gui.app.window import MainWindow
from studio.gui.editing.layouts import vbox
from studio.gui.widgets import theme
from studio.gui.widgets.basic import VERDICT_KINDS, button, kind_icon, label, plain_tip


class HistoryPanel(QWidget):
    def __init__(self, window: MainWindow) -> None:
        super().__init__()
        self._tab: Tab | None = None
        self._shown: list[tuple[object, ...]] = []
        self.list = QListWidget()
        self.list.setWordWrap(True)
        self.list.setAccessibleName("History")
        self.list.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.list.setVerticalScrollMode(QListWidget.ScrollMode.ScrollPerPixel)
        self.list.setResizeMode(QListWidget.ResizeMode.Adjust)
        self.list.currentRowChanged.connect(self._go_to)
        self.delivered = label("", "hint")
        column = vbox((self.list, 1), self.delivered, on=self, margins=(8, 8, 8, 8))
        for name in ("everywhere", "save-recipe"):
            action = window.action(name)
            column.addWidget(push_button := button(action.text(), action.trigger))
            push_button.setToolTip(action.toolTip())

    def set_tab(self, tab: Tab | None) -> None:
        if self._tab is not None and shiboken6.isValid(self._tab):
            self._tab.state_changed.disconnect(self._refresh)
        self._tab = tab
        if tab is not None:
            tab.state_changed.connect(self._refresh)
        self._refresh()

    def _refresh(self) -> None:
        """Only rows that differ are made again, so that a long history costs an edit little."""
        document = self._tab.document if self._tab else None
        counted = set(document.version.lineage()) if document else set()
        rows = [
            (v, v in counted, v.comparison and v.comparison.verdict) for v in (document.versions if document else [])
        ]
        self.list.blockSignals(True)
        while self.list.count() > len(rows):
            self.list.takeItem(self.list.count() - 1)
        for number, row in enumerate(rows):
            if number == self.list.count():
                self.list.addItem("")
            if document and (number >= len(self._shown) or self._shown[number] != row):
                _describe(self.list.item(number), document, row[0], row[1])
        if self._tab and self.list.currentRow() != self._tab.destination:
            self.list.setCurrentRow(self._tab.destination)
        self.list.blockSignals(False)
        self._shown = list(rows)
        titles = [job.title.lower() for job in document.export_jobs] if document else []
        self.delivered.setText(f"Also in the recipe: {', '.join(titles)}.")
        self.delivered.setVisible(bool(titles))

    def _go_to(self, row: int) -> None:
        if (tab := self._tab) is not None and row not in (-1, tab.destination):
            tab.go_to(row, partial(_select_touched, tab))


def _select_touched(tab: Tab) -> None:
    if (change := tab.document.version.change) and change.touched:
        tab.canvas.select_tensor(change.touched[0])


def _describe(item: QListWidgetItem, document: Document, version: Version, counts: bool) -> None:
    source = document.loaded.source
    first = f"{'Opened' if source.format.is_native else 'Converted'} {source.title}"
    text = version.change.summary if version.change else first
    # Names have no spaces to break at, so they may break after their slashes and dots.
    item.setText(text.translate({ord(mark): f"{mark}\u200b" for mark in "/_"}))
    verdict = version.comparison and version.comparison.verdict
    item.setToolTip(plain_tip(f"{text}\n{verdict or ''}".strip()))
    item.setIcon(kind_icon(VERDICT_KINDS[verdict.kind]) if verdict else QIcon())
    font = item.font()
    font.setItalic(not counts)
    item.setFont(font)
    item.setData(Qt.ItemDataRole.ForegroundRole, None if counts else QColor(theme.colors().muted))

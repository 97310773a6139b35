"""Shows the manual that ships with the program."""

import re
from typing import TYPE_CHECKING

from PySide6.QtCore import Qt, QUrl
from PySide6.QtWidgets import QDialog, QHBoxLayout, QListWidget, QTextBrowser

from studio.core.jobs.folders import MANUAL

if TYPE_CHECKING:
    from studio.gui.window import MainWindow


class Manual(QDialog):
    def __init__(self, window: "MainWindow") -> None:
        super().__init__(window)
        self.setWindowTitle("Model Studio manual")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.resize(1040, 660)
        index = (MANUAL / "README.md").read_text(encoding="utf-8")
        self._pages = {"Contents": "README.md", **dict(re.findall(r"^\| \[(.+?)\]\((.+?\.md)\)", index, re.M))}
        self.contents = QListWidget()
        self.contents.setMaximumWidth(230)
        self.contents.setAccessibleName("Contents")
        self.contents.addItems(list(self._pages))
        self.page = QTextBrowser(openExternalLinks=True)
        self.page.setAccessibleName("Page")
        self.page.document().setDocumentMargin(18)
        self.contents.currentTextChanged.connect(
            lambda title: self.page.setSource(QUrl.fromLocalFile(str(MANUAL / self._pages[title])))
        )
        row = QHBoxLayout(self)
        row.addWidget(self.contents)
        row.addWidget(self.page, 1)
        self.contents.setCurrentRow(0)


def open_manual(window: "MainWindow") -> None:
    Manual(window).show()

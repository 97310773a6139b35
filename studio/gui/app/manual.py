"""Shows the manual that ships with the program."""

import re

from PySide6.QtCore import QSignalBlocker, Qt, QUrl
from PySide6.QtGui import (
    QColor,
    QImage,
    QTextBlock,
    QTextCharFormat,
    QTextCursor,
    QTextDocument,
    QTextFormat,
    QTextLength,
)
from PySide6.QtWidgets import QDialog, QHBoxLayout, QListWidget, QTextBrowser, QVBoxLayout

from studio.core.jobs.folders import MANUAL
from studio.gui.app.window import MainWindow
from studio.gui.widgets.basic import button

_MARGIN = 18
_CODE_SHADE = QColor(128, 128, 128, 36)  # suits both themes


class Page(QTextBrowser):
    """Qt's Markdown has no anchors at headings, and lets pictures and code run off the page."""

    def __init__(self) -> None:
        super().__init__(openExternalLinks=True)
        self.setAccessibleName("Page")
        self.document().setDocumentMargin(_MARGIN)
        self.sourceChanged.connect(self._finish_page)

    def loadResource(self, kind: int, name: QUrl | str) -> object:
        """Pictures are shrunk here, because Qt would do it by leaving pixels out."""
        resource = super().loadResource(kind, name)
        if kind != QTextDocument.ResourceType.ImageResource.value or not resource:
            return resource
        image, ratio = QImage.fromData(resource), self.devicePixelRatio()
        width = min(image.width(), self.width() - self.verticalScrollBar().sizeHint().width() - 3 * _MARGIN)
        image = image.scaledToWidth(round(width * ratio), Qt.TransformationMode.SmoothTransformation)
        image.setDevicePixelRatio(ratio)
        return image

    def _finish_page(self, url: QUrl) -> None:
        editing = QTextCursor(self.document())
        editing.beginEditBlock()
        block = self.document().begin()
        while block.isValid():
            _finish(block)
            block = block.next()
        editing.endEditBlock()
        if url.fragment():
            self.scrollToAnchor(url.fragment())


def _finish(block: QTextBlock) -> None:
    cursor, form = QTextCursor(block), block.blockFormat()
    if form.headingLevel():
        anchor = QTextCharFormat()
        anchor.setAnchor(True)
        anchor.setAnchorNames([re.sub(r"[^\w -]", "", block.text().lower()).replace(" ", "-")])
        cursor.movePosition(QTextCursor.MoveOperation.NextCharacter, QTextCursor.MoveMode.KeepAnchor)
        cursor.mergeCharFormat(anchor)
        form.setTopMargin(18)
        form.setBottomMargin(6)
    elif form.hasProperty(QTextFormat.Property.BlockCodeLanguage):
        form.setNonBreakableLines(False)
        form.setBackground(_CODE_SHADE)
        language = QTextFormat.Property.BlockCodeLanguage
        form.setTopMargin(0 if block.previous().blockFormat().property(language) == form.property(language) else 8)
    elif block.text() == "\N{OBJECT REPLACEMENT CHARACTER}":
        cursor.movePosition(QTextCursor.MoveOperation.NextCharacter, QTextCursor.MoveMode.KeepAnchor)
        image = cursor.charFormat().toImageFormat()
        image.setMaximumWidth(QTextLength(QTextLength.Type.PercentageLength, 100))
        cursor.setCharFormat(image)
    cursor.setBlockFormat(form)


class Manual(QDialog):
    def __init__(self, window: MainWindow) -> None:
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
        self.page = Page()
        self.contents.currentTextChanged.connect(
            lambda title: self.page.setSource(QUrl.fromLocalFile(str(MANUAL / self._pages[title])))
        )
        self.page.sourceChanged.connect(self._mark_page)
        self.back = button("Back", self.page.backward)
        self.back.setAutoDefault(False)
        self.back.setEnabled(False)
        self.page.backwardAvailable.connect(self.back.setEnabled)
        side = QVBoxLayout()
        side.addWidget(self.contents)
        side.addWidget(self.back)
        row = QHBoxLayout(self)
        row.addLayout(side)
        row.addWidget(self.page, 1)
        self.contents.setCurrentRow(0)

    def _mark_page(self, url: QUrl) -> None:
        files = list(self._pages.values())
        if url.fileName() in files:
            with QSignalBlocker(self.contents):
                self.contents.setCurrentRow(files.index(url.fileName()))


def open_manual(window: MainWindow) -> None:
    Manual(window).show()

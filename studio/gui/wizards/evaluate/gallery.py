"""A few samples, each with the truth beside the answers."""

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QKeyEvent, QMouseEvent, QResizeEvent
from PySide6.QtWidgets import QFrame, QGridLayout, QLabel, QScrollArea, QVBoxLayout, QWidget

from studio.core.data.thumbnails import from_jpeg
from studio.core.workflows.evaluate.result import GalleryItem
from studio.gui.widgets.basic import ElidedLabel, label, large_window
from studio.gui.widgets.image_views import ImageView

_PANEL_WIDTH, _TEXT_WIDTH, _PICTURE_HEIGHT = 250, 360, 170


class GalleryPage(QScrollArea):
    def __init__(self, items: list[GalleryItem], caption: str) -> None:
        super().__init__()
        self.setAccessibleName("Gallery")
        self.setWidgetResizable(True)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setWidget(content := QWidget())
        column, self._grid, self._columns = QVBoxLayout(content), QGridLayout(), 0
        column.setContentsMargins(0, 8, 4, 0)
        column.addWidget(label(f"{caption} Click one to see it larger.", "hint"))
        column.addLayout(self._grid)
        column.addStretch()
        self.cards = [Card(item, _PICTURE_HEIGHT) for item in items]
        for card in self.cards:
            card.opened.connect(self._enlarge)
        first = items[0]
        one_panel = _PANEL_WIDTH if first.panels[0].picture else _TEXT_WIDTH
        self._card_width = _PANEL_WIDTH * len(first.panels) if first.is_side_by_side else one_panel
        self._arrange(1)

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._arrange(max(self.width() // self._card_width, 1))
        super().resizeEvent(event)

    def _arrange(self, columns: int) -> None:
        if columns != self._columns:
            for column in range(max(columns, self._columns)):
                self._grid.setColumnStretch(column, int(column < columns))
            for at, card in enumerate(self.cards):
                self._grid.addWidget(card, *divmod(at, columns))
            self._columns = columns

    def _enlarge(self, item: GalleryItem) -> None:
        dialog = large_window(self.window(), item.name)
        QVBoxLayout(dialog).addWidget(Card(item))
        dialog.show()


class Card(QFrame):
    """With a fixed height of its pictures it is a thumbnail, which a click or Enter opens."""

    opened = Signal(object)  # the item

    def __init__(self, item: GalleryItem, picture_height: int | None = None) -> None:
        super().__init__()
        self.item = item
        self.setProperty("role", "banner")
        self.setStyleSheet('QFrame[role="banner"] { border: 1px solid palette(mid); }'
                           'QFrame[role="banner"]:focus { border-color: palette(highlight); }')  # fmt: skip
        self.setAccessibleName(item.name)
        self.setAccessibleDescription("\n".join(f"{panel.title}: {panel.text}" for panel in item.panels))
        if picture_height:
            self.setFocusPolicy(Qt.FocusPolicy.TabFocus)
            self.setCursor(Qt.CursorShape.PointingHandCursor)
        grid = QGridLayout(self)
        grid.setVerticalSpacing(4)
        grid.addWidget(_text(item.name, "muted", not item.panels[0].picture), 0, 0, 1, -1)
        for at, panel in enumerate(item.panels):
            lines = QVBoxLayout()
            lines.setSpacing(0)
            texts = [_text(line, "", not item.panels[0].picture) for line in panel.text.splitlines()]
            for text in texts:
                lines.addWidget(text)
            title, picture = label(panel.title, "heading"), _picture(panel.title, panel.picture, picture_height)
            if item.is_side_by_side:
                for text in (title, *texts):
                    text.setAlignment(Qt.AlignmentFlag.AlignHCenter)
                for row, part in enumerate((title, picture or QWidget()), 1):
                    grid.addWidget(part, row, at)
                grid.addLayout(lines, 3, at, Qt.AlignmentFlag.AlignTop)
                grid.setColumnStretch(at, 1)
            else:
                if picture:
                    grid.addWidget(picture, 1, 0, 1, 2)
                title.setWordWrap(False)
                grid.addWidget(title, at + 2, 0, Qt.AlignmentFlag.AlignTop)
                grid.addLayout(lines, at + 2, 1)
                grid.setColumnStretch(1, 1)
        is_large = picture_height is None and item.panels[0].picture
        grid.setRowStretch((2 if item.is_side_by_side else 1) if is_large else grid.rowCount(), 1)

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        if event.button() == Qt.MouseButton.LeftButton:
            self.opened.emit(self.item)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter, Qt.Key.Key_Space):
            self.opened.emit(self.item)
        else:
            super().keyPressEvent(event)


def _text(text: str, role: str, wraps: bool) -> QLabel:
    return label(text, role) if wraps else ElidedLabel(text, role)


def _picture(title: str, jpeg: bytes | None, height: int | None) -> ImageView | None:
    if jpeg is None:
        return None
    view = ImageView(title)
    view.show_image(from_jpeg(jpeg))
    if height:
        view.setFixedHeight(height)
    return view

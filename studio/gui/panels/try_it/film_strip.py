"""A row of thumbnails. Only those in sight are ever read."""

from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from PySide6.QtCore import QModelIndex, QPersistentModelIndex, QRect, QSize, QStringListModel, Qt, Signal
from PySide6.QtGui import QColor, QImage, QPainter, QPen, QWheelEvent
from PySide6.QtWidgets import QListView, QStyle, QStyledItemDelegate, QStyleOptionViewItem

from studio.core.jobs import StudioError
from studio.gui.background.latest import LatestJob
from studio.gui.widgets import theme
from studio.gui.widgets.basic import plain_tip
from studio.gui.widgets.image_views import qt_image

if TYPE_CHECKING:
    from PIL.Image import Image

Index = QModelIndex | QPersistentModelIndex
Frame = tuple[str, QImage]  # a sample's name and its thumbnail, which is null if it has none
FrameReader = Callable[[int, int], tuple[str, "Image | None"]]  # from its number, and the side that is enough

_CELL, _THUMBNAIL = QSize(104, 88), QSize(96, 62)
_KEPT, _MOST_WAITING = 400, 40


class _Frames(QStringListModel):
    """Its rows are empty strings, so that Qt lays out thousands of them without calling into Python."""

    def __init__(self, strip: "FilmStrip") -> None:
        super().__init__(strip)
        self.count = 0
        self.known: OrderedDict[int, Frame] = OrderedDict()
        self._read: FrameReader | None = None
        self._waiting: list[int] = []
        self._size = _THUMBNAIL
        self._job = LatestJob(self, interrupts=False)

    def reset(self, count: int, read: FrameReader | None) -> None:
        self._job.drop()
        self.count, self._read, self._waiting = count, read, []
        self.known.clear()
        self.setStringList([""] * count)

    def data(self, index: Index, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        name = self.known[index.row()][0] if index.row() in self.known else f"Sample {index.row() + 1}"
        if role == Qt.ItemDataRole.ToolTipRole:
            return plain_tip(name)
        return name if role in (Qt.ItemDataRole.DisplayRole, Qt.ItemDataRole.AccessibleTextRole) else None

    def frame(self, row: int, pixel_ratio: float) -> Frame | None:
        """None until it has been read. Those asked for last are the ones in sight, so the oldest wishes are dropped."""
        if row not in self.known and row not in self._waiting:
            self._waiting, self._size = [*self._waiting, row][-_MOST_WAITING:], _THUMBNAIL * pixel_ratio
            self._read_next()
        return self.known.get(row)

    def _read_next(self) -> None:
        if self._waiting and self._read and not self._job.busy:
            row = self._waiting[0]
            self._job.run(partial(_frame, self._read, row, self._size), partial(self._keep, row))

    def _keep(self, row: int, frame: Frame) -> None:
        self.known[row], self._waiting = frame, [other for other in self._waiting if other != row]
        if len(self.known) > _KEPT:
            self.known.popitem(last=False)
        self.dataChanged.emit(self.index(row), self.index(row))
        self._read_next()


def _frame(read: FrameReader, row: int, size: QSize) -> Frame:
    try:
        name, image = read(row, size.width())
    except (StudioError, OSError):
        return "Unreadable", QImage()  # choosing it says why
    if image:
        image.thumbnail((size.width(), size.height()))
    return name, qt_image(image)


class _FramePainter(QStyledItemDelegate):
    def __init__(self, strip: "FilmStrip") -> None:
        super().__init__(strip)
        self._strip = strip

    def sizeHint(self, option: QStyleOptionViewItem, index: Index) -> QSize:
        return _CELL

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: Index) -> None:
        colors, cell = theme.colors(), option.rect
        name, image = self._strip.frames.frame(index.row(), self._strip.devicePixelRatio()) or ("", QImage())
        painter.save()
        painter.setRenderHints(QPainter.RenderHint.Antialiasing | QPainter.RenderHint.SmoothPixmapTransform)
        if option.state & QStyle.StateFlag.State_Selected:
            painter.setPen(QPen(QColor(colors.accent if self._strip.hasFocus() else colors.muted), 2))
            painter.setBrush(QColor(colors.selected))
            painter.drawRoundedRect(cell.adjusted(1, 1, -1, -1), 5, 5)
        place = QRect(0, 0, 28, 28)
        if not image.isNull():
            place.setSize(image.size().scaled(_THUMBNAIL, Qt.AspectRatioMode.KeepAspectRatio))
        place.moveCenter(QRect(cell.left(), cell.top() + 4, cell.width(), _THUMBNAIL.height()).center())
        if image.isNull():
            theme.icon("mdi6.file-outline", "muted" if name else "border").paint(painter, place)
        else:
            painter.drawImage(place, image)
        caption = cell.adjusted(4, _THUMBNAIL.height() + 4, -4, -2)
        painter.setPen(QColor(colors.text))
        shown = option.fontMetrics.elidedText(name, Qt.TextElideMode.ElideLeft, caption.width())
        painter.drawText(caption, Qt.AlignmentFlag.AlignCenter | Qt.TextFlag.TextSingleLine, shown)
        painter.restore()


class FilmStrip(QListView):
    chosen = Signal(int)

    def __init__(self) -> None:
        super().__init__(uniformItemSizes=True, flow=QListView.Flow.LeftToRight)
        self.setAccessibleName("Samples")
        self.frames = _Frames(self)
        self.setModel(self.frames)
        self.setItemDelegate(_FramePainter(self))
        self.setEditTriggers(QListView.EditTrigger.NoEditTriggers)
        self.setHorizontalScrollMode(QListView.ScrollMode.ScrollPerPixel)
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setFixedHeight(_CELL.height() + 14)

    def show_current(self, row: int) -> None:
        if row != self.currentIndex().row():
            self.setCurrentIndex(self.frames.index(row))

    def currentChanged(self, current: Index, previous: Index) -> None:
        super().currentChanged(current, previous)
        if current.isValid():
            self.chosen.emit(current.row())

    def wheelEvent(self, event: QWheelEvent) -> None:
        turned, bar = event.angleDelta(), self.horizontalScrollBar()
        bar.setValue(bar.value() - (turned.x() or turned.y()))

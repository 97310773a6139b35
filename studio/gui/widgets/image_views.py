"""Pictures and feature maps, fitted to the room that there is."""

from typing import TYPE_CHECKING

import numpy as np
from PySide6.QtCore import QEvent, QPoint, QRect, QSize, Qt
from PySide6.QtGui import QColor, QImage, QPainter, QPaintEvent
from PySide6.QtWidgets import QSizePolicy, QWidget

from studio.gui.widgets.theme import colors

if TYPE_CHECKING:
    from PIL.Image import Image

NEGATIVE, POSITIVE, NOT_FINITE = "#2f6fe0", "#e2532d", "#d400d4"


def _image_of(rgba: np.ndarray) -> QImage:
    height, width, _ = rgba.shape
    return QImage(rgba.astype(np.uint8).tobytes(), width, height, 4 * width, QImage.Format.Format_RGBA8888).copy()


class PictureView(QWidget):
    def __init__(self, name: str, placeholder: str = "") -> None:
        super().__init__()
        self.setAccessibleName(name)
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Expanding)
        self.setMinimumSize(48, 48)
        self.image, self.placeholder = QImage(), placeholder

    def sizeHint(self) -> QSize:
        return QSize(200, 150)

    def show_picture(self, picture: "Image | None") -> None:
        self.image = QImage() if picture is None else _image_of(np.asarray(picture.convert("RGBA")))
        self.update()

    def fitted_size(self) -> QSize:
        return self.image.size().scaled(self.size(), Qt.AspectRatioMode.KeepAspectRatio)

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            if self.image.isNull():
                painter.setPen(QColor(colors().muted))
                painter.drawText(self.rect(), Qt.AlignmentFlag.AlignCenter | Qt.TextFlag.TextWordWrap, self.placeholder)
                return
            place = QRect(QPoint(), self.fitted_size())
            place.moveCenter(self.rect().center())
            if place.width() < self.image.width():  # enlarged, each value stays a crisp square
                size, how = place.size() * self.devicePixelRatio(), Qt.TransformationMode.SmoothTransformation
                painter.drawImage(place, self.image.scaled(size, Qt.AspectRatioMode.IgnoreAspectRatio, how))
            else:
                painter.drawImage(place, self.image)


def reach_of(*planes: np.ndarray) -> float:
    """The size that gets the full colour. A few outliers would otherwise leave all the rest blank."""
    sizes = np.concatenate([np.abs(plane[np.isfinite(plane)][:: plane.size // 50_000 + 1]) for plane in planes])
    return float(np.sort(sizes)[round(0.995 * (sizes.size - 1))] or sizes.max()) if sizes.size else 0.0


def colored(plane: np.ndarray, reach: float, nan: str) -> QImage:
    """Blue below zero and red above, in full at `reach`. `nan` is the colour of what is not a number."""
    zero, below, above = (np.array(QColor(name).getRgb()) for name in (colors().surface, NEGATIVE, POSITIVE))
    table = np.vstack([np.linspace(below, zero, 128)[:-1], np.linspace(zero, above, 128)]).astype(np.uint8)
    shares = np.nan_to_num(plane).clip(-reach, reach) / (reach or 1)
    rgba = table[(shares * 127 + 127.5).astype(np.uint8)]
    rgba[np.isnan(plane)], rgba[np.isinf(plane)] = QColor(nan).getRgb(), QColor(NOT_FINITE).getRgb()
    return _image_of(rgba)


class MapView(PictureView):
    """A plane as `feature_maps` gives it."""

    def __init__(self, name: str, placeholder: str = "") -> None:
        super().__init__(name, placeholder)
        self.plane: np.ndarray | None = None
        self.reach = 0.0

    def show_plane(self, plane: np.ndarray | None, reach: float = 0.0) -> None:
        self.plane, self.reach, self.image = plane, reach, QImage()
        if plane is not None and plane.size:
            self.image = colored(plane, reach, nan=colors().border)
        self.update()

    def fitted_size(self) -> QSize:
        """A long, thin matrix is stretched."""
        return super().fitted_size().expandedTo(self.size() / 3)

    def changeEvent(self, event: QEvent) -> None:
        if event.type() == QEvent.Type.PaletteChange:
            self.show_plane(self.plane, self.reach)

"""Images and feature maps, scaled to fit their widget."""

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


def qt_image(image: "Image | None") -> QImage:
    return QImage() if image is None else _image_of(np.asarray(image.convert("RGBA")))


class ImageView(QWidget):
    def __init__(self, name: str, placeholder: str = "") -> None:
        super().__init__()
        self.setAccessibleName(name)
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Expanding)
        self.setMinimumSize(48, 48)
        self.image, self.placeholder = QImage(), placeholder

    def sizeHint(self) -> QSize:
        return QSize(200, 150)

    def show_image(self, image: "Image | None") -> None:
        self.image = qt_image(image)
        self.update()

    def fitted_size(self) -> QSize:
        return self.image.size().scaled(self.size(), Qt.AspectRatioMode.KeepAspectRatio)

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            if self.image.isNull():
                painter.setPen(QColor(colors().muted))
                painter.drawText(self.rect(), Qt.AlignmentFlag.AlignCenter | Qt.TextFlag.TextWordWrap, self.placeholder)
                return
            rect = QRect(QPoint(), self.fitted_size())
            rect.moveCenter(self.rect().center())
            if rect.width() < self.image.width():  # enlarged, each value stays a crisp square
                size, how = rect.size() * self.devicePixelRatio(), Qt.TransformationMode.SmoothTransformation
                painter.drawImage(rect, self.image.scaled(size, Qt.AspectRatioMode.IgnoreAspectRatio, how))
            else:
                painter.drawImage(rect, self.image)


def color_limit(*planes: np.ndarray) -> float:
    """The magnitude that gets the full colour: the 99.5th percentile, so that outliers do not blank the rest."""
    sizes = np.concatenate([np.abs(plane[np.isfinite(plane)][:: plane.size // 50_000 + 1]) for plane in planes])
    return float(np.sort(sizes)[round(0.995 * (sizes.size - 1))] or sizes.max()) if sizes.size else 0.0


def heatmap_image(plane: np.ndarray, limit: float, nan: str) -> QImage:
    """Blue below zero and red above, in full at `limit`. `nan` is the colour of what is not a number."""
    zero, below, above = (np.array(QColor(name).getRgb()) for name in (colors().surface, NEGATIVE, POSITIVE))
    table = np.vstack([np.linspace(below, zero, 128)[:-1], np.linspace(zero, above, 128)]).astype(np.uint8)
    fractions = np.nan_to_num(plane).clip(-limit, limit) / (limit or 1)
    rgba = table[(fractions * 127 + 127.5).astype(np.uint8)]
    rgba[np.isnan(plane)], rgba[np.isinf(plane)] = QColor(nan).getRgb(), QColor(NOT_FINITE).getRgb()
    return _image_of(rgba)


class MapView(ImageView):
    """A plane as `feature_maps` gives it."""

    def __init__(self, name: str, placeholder: str = "") -> None:
        super().__init__(name, placeholder)
        self.plane: np.ndarray | None = None
        self.limit = 0.0

    def show_plane(self, plane: np.ndarray | None, limit: float = 0.0) -> None:
        self.plane, self.limit, self.image = plane, limit, QImage()
        if plane is not None and plane.size:
            self.image = heatmap_image(plane, limit, nan=colors().border)
        self.update()

    def fitted_size(self) -> QSize:
        """A long, thin matrix is stretched."""
        return super().fitted_size().expandedTo(self.size() / 3)

    def changeEvent(self, event: QEvent) -> None:
        if event.type() == QEvent.Type.PaletteChange:
            self.show_plane(self.plane, self.limit)

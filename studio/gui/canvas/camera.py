"""Which part of the scene is in view, and how large."""

from dataclasses import dataclass

from PySide6.QtCore import QPointF, QRectF, QSize
from PySide6.QtGui import QTransform

from studio.core.layout.scene import Area

MARGIN = 36.0
TOP_MARGIN = 54.0  # clears the breadcrumb
MAX_ZOOM = 4.0
MIN_READABLE_ZOOM = 0.55  # names can still be read


@dataclass
class Camera:
    size: QSize
    x: float = 0.0  # the scene point in the middle of the view
    y: float = 0.0
    zoom: float = 1.0
    moved: bool = False  # until then, the opening view follows the window's size

    def transform(self) -> QTransform:
        # Whole pixels keep text and lines equally sharp wherever the view stops.
        shift_x = round(self.size.width() / 2 - self.x * self.zoom)
        shift_y = round(self.size.height() / 2 - self.y * self.zoom)
        return QTransform(self.zoom, 0, 0, self.zoom, shift_x, shift_y)

    def to_scene(self, point: QPointF) -> QPointF:
        shift = self.transform()
        return QPointF((point.x() - shift.dx()) / self.zoom, (point.y() - shift.dy()) / self.zoom)

    def to_view(self, x: float, y: float) -> QPointF:
        return self.transform().map(QPointF(x, y))

    def rect_in_view(self, area: Area) -> QRectF:
        return QRectF(self.to_view(area[0], area[1]), self.to_view(area[2], area[3]))

    def area(self, margin: float = 0.0) -> Area:
        half_width = (self.size.width() / 2 + margin) / self.zoom
        half_height = (self.size.height() / 2 + margin) / self.zoom
        return self.x - half_width, self.y - half_height, self.x + half_width, self.y + half_height

    def pan(self, pixels: QPointF) -> None:
        self.look_at(self.x - pixels.x() / self.zoom, self.y - pixels.y() / self.zoom)

    def look_at(self, x: float, y: float) -> None:
        self.x, self.y, self.moved = float(x), float(y), True

    def zoom_by(self, factor: float, around: QPointF, bounds: Area) -> None:
        zoom = min(max(self.zoom * factor, min(0.7 * self.zoom_to_fit(bounds), 0.25, self.zoom)), MAX_ZOOM)
        offset = (around - QPointF(self.size.width(), self.size.height()) / 2) * (1 / self.zoom - 1 / zoom)
        self.zoom = zoom
        self.look_at(self.x + offset.x(), self.y + offset.y())

    def zoom_to_fit(self, area: Area) -> float:
        width, height = max(area[2] - area[0], 1.0), max(area[3] - area[1], 1.0)
        room_x, room_y = max(self.size.width() - 2 * MARGIN, 40), max(self.size.height() - 2 * MARGIN, 40)
        return float(min(room_x / width, room_y / height, 1.0))

    def fit(self, area: Area) -> None:
        self.zoom = self.zoom_to_fit(area)
        self.look_at((area[0] + area[2]) / 2, (area[1] + area[3]) / 2)

    def open_on(self, bounds: Area, start_x: float) -> None:
        """Show the whole graph if it stays readable, and otherwise its beginning."""
        self.fit(bounds)
        if self.zoom < MIN_READABLE_ZOOM:
            across = self.zoom_to_fit((bounds[0], 0, bounds[2], 0))
            self.zoom = max(across, 0.8)
            self.x = self.x if across >= self.zoom else start_x
            self.y = bounds[1] + (self.size.height() / 2 - TOP_MARGIN) / self.zoom
        self.moved = False

    def reveal(self, area: Area, bounds: Area) -> None:
        """Moves only if the area is out of view or too small to read, and then shows as little blank page as it can."""
        fitting = self.zoom_to_fit(area)
        if self.zoom < MIN_READABLE_ZOOM <= fitting or MIN_READABLE_ZOOM <= fitting < min(self.zoom, 1):
            self.zoom = fitting
        elif self.shows(area, margin=-8):
            return
        highest = area[1] + (self.size.height() / 2 - MARGIN) / self.zoom
        across, down = ((side / 2 - TOP_MARGIN) / self.zoom for side in (self.size.width(), self.size.height()))
        self.look_at(
            _clamp((area[0] + area[2]) / 2, bounds[0] + across, bounds[2] - across),
            _clamp(min((area[1] + area[3]) / 2, highest), bounds[1] + down, bounds[3] - down),
        )

    def shows(self, area: Area, margin: float = 0.0) -> bool:
        left, top, right, bottom = self.area(margin)
        return left <= area[0] and top <= area[1] and area[2] <= right and area[3] <= bottom

    def keep_in_view(self, area: Area) -> None:
        """Moves as little as it must, without zooming."""
        across, down = ((side / 2 - MARGIN) / self.zoom for side in (self.size.width(), self.size.height()))
        if not self.shows(area):
            self.look_at(
                _clamp(self.x, area[2] - across, area[0] + across), _clamp(self.y, area[3] - down, area[1] + down)
            )

    def keep_near(self, bounds: Area) -> None:
        """Limit panning so that part of the graph stays in view."""
        reach_x = max(self.size.width() / 2 - 2 * MARGIN, 0) / self.zoom
        reach_y = max(self.size.height() / 2 - 2 * MARGIN, 0) / self.zoom
        self.x = min(max(self.x, bounds[0] - reach_x), bounds[2] + reach_x)
        self.y = min(max(self.y, bounds[1] - reach_y), bounds[3] + reach_y)


def _clamp(value: float, low: float, high: float) -> float:
    return min(max(value, low), high) if low <= high else (low + high) / 2

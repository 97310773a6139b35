"""The small widgets that float over the graph: buttons, breadcrumb, group path, legend and minimap."""

from collections.abc import Callable
from functools import partial

from PySide6.QtCore import QPointF, QRectF, QSize, Qt, Signal
from PySide6.QtGui import QLinearGradient, QMouseEvent, QPainter, QPaintEvent, QPen, QPixmap, QTransform
from PySide6.QtWidgets import QHBoxLayout, QLabel, QToolButton, QWidget

from studio.core.layout.scene import Scene
from studio.core.model.subgraphs import GraphScope
from studio.gui.canvas.camera import Camera
from studio.gui.canvas.card_painter import CardPainter
from studio.gui.canvas.hit_testing import PORT_ZOOM
from studio.gui.canvas.scene_painter import Picture
from studio.gui.canvas.style import canvas_font, heat, style_for
from studio.gui.widgets.basic import plain_caption
from studio.gui.widgets.theme import colors, icon

Legend = str | tuple[str, str, str]  # a title, or a title and the words for each end


class Overlay(QWidget):
    def paintEvent(self, event: QPaintEvent) -> None:
        style = style_for(colors())
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setPen(style.border)
            painter.setBrush(style.surface)
            painter.drawRoundedRect(QRectF(self.rect()).adjusted(0.5, 0.5, -0.5, -0.5), 8, 8)
            self.paint_content(painter)

    def paint_content(self, painter: QPainter) -> None:
        pass

    def mousePressEvent(self, event: QMouseEvent) -> None:
        """A click beside a button must not reach the graph underneath."""


class ButtonStrip(Overlay):
    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.row = QHBoxLayout(self)
        self.row.setContentsMargins(3, 3, 3, 3)
        self.row.setSpacing(0)
        self.row.setSizeConstraint(QHBoxLayout.SizeConstraint.SetFixedSize)

    def add_button(self, tip: str, action: Callable[[], object], icon_name: str = "", text: str = "") -> QToolButton:
        button = QToolButton(self, autoRaise=True)
        button.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        button.setText(plain_caption(text))
        button.setToolTip(tip)
        button.setAccessibleName(tip or text)
        if icon_name:
            button.setIcon(icon(icon_name))
            button.setIconSize(QSize(18, 18))
        button.clicked.connect(lambda: action())
        self.row.addWidget(button)
        return button


class Breadcrumb(ButtonStrip):
    chosen = Signal(object)
    MAX_SHOWN = 4

    def show_trail(self, trail: list[GraphScope]) -> None:
        for widget in self.findChildren(QWidget):
            widget.hide()
            widget.deleteLater()
        shown = trail if len(trail) <= self.MAX_SHOWN else [trail[0], *trail[1 - self.MAX_SHOWN :]]
        for number, scope in enumerate(shown if len(trail) > 1 else []):
            if number:
                self.row.addWidget(QLabel("›" if number > 1 or shown is trail else "› … ›"))
            button = self.add_button("", partial(self.chosen.emit, scope), text=scope.title[:32])
            button.setEnabled(scope is not trail[-1])
        self.setVisible(len(trail) > 1)


class GroupPathLabel(Overlay):
    """Names the open groups whose titles have gone off the top of the view."""

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.text = ""
        self.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
        self.hide()

    def follow(self, scene: Scene, camera: Camera) -> None:
        left, top, right, _ = camera.area()
        boxes = scene.boxes_in((left, top, right, top)).tolist() if camera.zoom >= PORT_ZOOM else []
        frames = [box for box in boxes if scene.is_frame[box] and scene.rects[box, 3] > camera.y]
        frames = [box for box in frames if scene.rects[box, 0] <= camera.x <= scene.rects[box, 2]]
        path = " › ".join(scene.boxes[box].card.title for box in frames)
        self.text, width = canvas_font(11, True).fit(path, camera.size.width() // 2)
        self.setFixedSize(round(width) + 20, 24)
        self.setVisible(bool(path))

    def paint_content(self, painter: QPainter) -> None:
        style = style_for(colors())
        CardPainter(painter, style).write(self.text, 10, self.height() / 2, canvas_font(11, True), style.muted)


class LegendBar(Overlay):
    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self._words = ("", "", "")
        self.setFixedSize(200, 54)
        self.hide()

    def show_legend(self, legend: Legend | None) -> None:
        self._words = (legend, "least", "most") if isinstance(legend, str) else legend or ("", "", "")
        self.setVisible(bool(legend))
        self.update()

    def paint_content(self, painter: QPainter) -> None:
        style = style_for(colors())
        cards, available = CardPainter(painter, style), self.width() - 20
        cards.write(canvas_font(11, True).fit(self._words[0], available)[0], 10, 13, canvas_font(11, True), style.text)
        ramp = QLinearGradient(10, 0, 10 + available, 0)
        ramp.setStops([(step / 6, heat(step / 6)) for step in range(7)])
        painter.fillRect(QRectF(10, 24, available, 8), ramp)
        cards.write(canvas_font().fit(self._words[1], available / 2)[0], 10, 42, canvas_font(), style.muted)
        high, width = canvas_font().fit(self._words[2], available / 2)
        cards.write(high, 10 + available - width, 42, canvas_font(), style.muted)


class Minimap(Overlay):
    """The whole graph, widened if it is too thin to see. Click or drag to go there."""

    pointed = Signal(QPointF)
    INSET = 8

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self._picture: Picture | None = None
        self._camera: Camera | None = None
        self._drawn: QPixmap | None = None
        self.setCursor(Qt.CursorShape.PointingHandCursor)
        self.setAccessibleName("Minimap")
        self.hide()

    def follow(self, picture: Picture, camera: Camera) -> None:
        size = QSize(96, min(220, camera.size.height() // 3))
        if picture is not self._picture or size != self.size():
            self._drawn = None
            self.setFixedSize(size)
        self._picture, self._camera = picture, camera
        self.setVisible(not camera.shows(picture.scene.bounds) and size.height() >= 70 and camera.size.width() > 360)

    def _to_map(self) -> QTransform:
        assert self._picture
        left, top, right, bottom = self._picture.scene.bounds
        down = min((self.height() - 2 * self.INSET) / max(bottom - top, 1), 0.2)
        across = min((self.width() - 2 * self.INSET) / max(right - left, 1), max(down, 0.12))
        shift_x, shift_y = self.width() - (left + right) * across, self.height() - (top + bottom) * down
        return QTransform(across, 0, 0, down, shift_x / 2, shift_y / 2)

    def paint_content(self, painter: QPainter) -> None:
        if self._picture is None or self._camera is None:
            return
        if self._drawn is None:
            self._drawn = self._draw(self._picture)
        painter.drawPixmap(0, 0, self._drawn)
        left, top, right, bottom = self._camera.area()
        view = self._to_map().mapRect(QRectF(left, top, right - left, bottom - top))
        view = view.adjusted(0, -1.5, 0, 1.5).intersected(QRectF(self.rect()).adjusted(3, 3, -3, -3))
        accent = self._picture.style.accent.toRgb()
        painter.setPen(QPen(accent, 1.2))
        accent.setAlpha(28)
        painter.setBrush(accent)
        painter.drawRoundedRect(view, 2, 2)

    def _draw(self, picture: Picture) -> QPixmap:
        pixmap, scene = QPixmap(self.size() * self.devicePixelRatioF()), picture.scene
        pixmap.setDevicePixelRatio(self.devicePixelRatioF())
        pixmap.fill(Qt.GlobalColor.transparent)
        boxes, pieces = scene.boxes_in(scene.bounds), scene.pieces_in(scene.bounds)
        with QPainter(pixmap) as painter:
            picture.overview.paint(painter, self._to_map(), self.size(), boxes, pieces)
        return pixmap

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self.mouseMoveEvent(event)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if event.buttons() & Qt.MouseButton.LeftButton and self._picture:
            self.pointed.emit(self._to_map().inverted()[0].map(event.position()))

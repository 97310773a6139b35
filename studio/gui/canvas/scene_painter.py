"""Draws the visible part of a scene, in as much detail as can be read and afforded."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import onnx_ir as ir
from PySide6.QtCore import QLineF, QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPainterPath, QPen

from studio.core.layout.arrange import ARRIVES, LABELLED
from studio.core.layout.scene import Area, Scene
from studio.core.model.formatting import ValueType, short_shape_text
from studio.gui.canvas.camera import Camera
from studio.gui.canvas.card_painter import NEUTRAL, NO_BRUSH, NO_PEN, CardPainter, corner_radius, row_rect
from studio.gui.canvas.emphasis import FAINT, FEEDS, FOLLOWS, PLAIN, Emphasis
from studio.gui.canvas.hit_testing import PORT_ZOOM, Hit, ports_of
from studio.gui.canvas.overview import Overview
from studio.gui.canvas.style import Style, blend, canvas_font

TITLES_ZOOM = 0.2
LABELS_ZOOM = 0.55
MAX_DETAILED, MAX_TITLED, MAX_CURVES = 160, 320, 1500
ARROW_LENGTH, ARROW_WIDTH = 6.0, 3.2
FRAME_RADIUS = 10.0
_NOTHING = Hit()
_DASHED = ("removed", "doomed")


@dataclass
class Picture:
    """Everything that decides how a scene looks."""

    scene: Scene
    style: Style
    type_of: Callable[[ir.Value], ValueType]
    emphasis: Emphasis = field(default_factory=Emphasis)

    @cached_property
    def overview(self) -> Overview:
        return Overview(self.scene, self.style, self.emphasis)


class ScenePainter:
    def __init__(self, painter: QPainter, picture: Picture, hover: Hit = _NOTHING) -> None:
        self.painter, self.picture, self.hover = painter, picture, hover
        self.scene, self.style, self.emphasis = picture.scene, picture.style, picture.emphasis
        self.cards = CardPainter(painter, self.style)
        self.zoom = 1.0
        painter.setRenderHints(QPainter.RenderHint.Antialiasing | QPainter.RenderHint.TextAntialiasing)

    def paint_view(self, camera: Camera) -> None:
        area, self.zoom = camera.area(margin=12), camera.zoom
        boxes, pieces = self.scene.boxes_in(area), self.scene.pieces_in(area)
        count = len(boxes) - int(self.scene.is_frame[boxes].sum())
        if camera.zoom < TITLES_ZOOM or count > MAX_TITLED:
            self.picture.overview.paint(self.painter, camera.transform(), camera.size, boxes, pieces)
            self._name_distant_groups(camera, boxes)
            return
        self.painter.save()
        self.painter.setTransform(camera.transform(), combine=True)
        detailed = camera.zoom >= PORT_ZOOM and count <= MAX_DETAILED
        self._paint(area, boxes, pieces, detailed)
        if detailed:
            self._hover()
        self.painter.restore()
        if not detailed:
            self._name_distant_groups(camera, boxes[self.scene.is_frame[boxes]])

    def paint_in_full(self, area: Area) -> None:
        """For export. The painter already maps scene coordinates."""
        self.zoom = 2.0
        self._paint(area, self.scene.boxes_in(area), self.scene.pieces_in(area), detailed=True, whole=True)

    def _paint(self, area: Area, boxes: np.ndarray, pieces: np.ndarray, detailed: bool, whole: bool = False) -> None:
        is_frame = self.scene.is_frame[boxes]
        for box in boxes[is_frame].tolist():
            self._frame(box, area, detailed)
        self._edges(pieces, area, arrows=detailed, curved=whole or len(pieces) <= MAX_CURVES)
        if detailed and self.hover.kind == "edge" and self.hover.value is not None:
            pointed_at = self.scene.pieces[np.intersect1d(self.scene.pieces_through(self.hover.value), pieces)[:300]]
            self._strokes(pointed_at, QPen(self.style.text, 1.4), area, curved=True)
        if detailed and self.zoom >= LABELS_ZOOM:
            self._labels(pieces)
        faded, tints = self.emphasis.faded, self.emphasis.tints
        draw = self.cards.card if detailed else self.cards.distant_card
        for box in boxes[~is_frame].tolist():
            self.painter.setOpacity(0.25 if faded is not None and faded[box] else 1.0)
            draw(self.scene.boxes[box].card, self._rect(box), None if tints is None else tints.get(box, NEUTRAL))
        tags = self.scene.tags_in(area).tolist()
        self._tags(tags, detailed)
        self.painter.setOpacity(1.0)
        self._highlights(set(boxes.tolist()), area, detailed)
        self._tag_highlights(set(tags))

    def _tags(self, numbers: list[int], detailed: bool) -> None:
        faded = self.emphasis.faded
        for number in numbers:
            tag, box, slot = self.scene.tag_places[number]
            if detailed or slot is None:  # a distant card has no rows
                self.painter.setOpacity(0.25 if faded is not None and faded[box] else 1.0)
                self.cards.tag(tag.label if detailed else "", self._tag_rect(number), self.emphasis.tints is not None)

    def _tag_rect(self, number: int) -> QRectF:
        left, top, right, bottom = self.scene.tag_rects[number].tolist()
        return QRectF(left, top, right - left, bottom - top)

    def _rect(self, box: int, within: Area | None = None) -> QRectF:
        left, top, right, bottom = self.scene.rects[box].tolist()
        if within:  # a frame can be millions of pixels tall
            top, bottom = max(top, within[1] - 40), min(bottom, within[3] + 40)
        return QRectF(left, top, right - left, bottom - top)

    def _frame(self, box: int, area: Area, detailed: bool) -> None:
        painter, rect = self.painter, self._rect(box, area)
        painter.setPen(NO_PEN)
        painter.setBrush(self.style.frames[self.scene.boxes[box].depth % 2])
        painter.setRenderHint(QPainter.RenderHint.Antialiasing, False)  # the outline hides the steps
        painter.drawRoundedRect(rect, FRAME_RADIUS, FRAME_RADIUS)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing, True)
        painter.setPen(self._thin_pen(self.style.frame_line))
        painter.setBrush(NO_BRUSH)
        painter.drawRoundedRect(rect, FRAME_RADIUS, FRAME_RADIUS)
        if detailed:
            title = self._rect(box)
            title.setLeft(max(title.left(), min(area[0] + 12, title.right() - 120)))  # stays in view
            self.cards.frame_title(self.scene.boxes[box].card, title)

    def _thin_pen(self, color: QColor) -> QPen:
        """Hairlines have a fast path in Qt, so they are used wherever they look the same."""
        return QPen(color, 0 if self.zoom <= 1.3 else 1.1, c=Qt.PenCapStyle.FlatCap)

    def _edges(self, pieces: np.ndarray, area: Area, arrows: bool, curved: bool) -> None:
        style, looks = self.style, self.emphasis.piece_look
        width = max(1.8, 1.8 / self.zoom)
        pens = {
            FAINT: self._thin_pen(style.faint_edge),
            PLAIN: self._thin_pen(style.edge),
            FOLLOWS: QPen(style.follows, width, c=Qt.PenCapStyle.FlatCap),
            FEEDS: QPen(style.accent, width, c=Qt.PenCapStyle.FlatCap),
        }
        for look, pen in pens.items():
            chosen = pieces[looks[pieces] == look] if looks is not None else pieces[: None if look == PLAIN else 0]
            if not len(chosen):
                continue
            self._strokes(
                self.scene.pieces[chosen], pen if len(chosen) < 300 else self._thin_pen(pen.color()), area, curved
            )
            if arrows:
                self._arrows(self.scene.pieces[chosen[self.scene.piece_flags[chosen] & ARRIVES > 0]], pen.color())

    def _strokes(self, pieces: np.ndarray, pen: QPen, area: Area, curved: bool) -> None:
        painter = self.painter
        painter.setPen(pen)
        painter.setBrush(NO_BRUSH)
        upright = np.abs(pieces[:, 0] - pieces[:, 2]) < 0.01
        pieces[upright, 1::2] = np.clip(pieces[upright, 1::2], area[1] - 10, area[3] + 10)
        straight = upright | (not curved)
        painter.drawLines([QLineF(*line) for line in pieces[straight].tolist()])
        for x0, y0, x1, y1 in pieces[~straight].tolist():
            path = QPainterPath(QPointF(x0, y0))
            path.cubicTo(x0, (y0 + y1) / 2, x1, (y0 + y1) / 2, x1, y1)
            painter.drawPath(path)

    def _arrows(self, pieces: np.ndarray, color: QColor) -> None:
        self.painter.setPen(NO_PEN)
        self.painter.setBrush(color)
        for x0, y0, x, y in pieces[: MAX_CURVES if self.zoom < 2 else None].tolist():
            # The head follows the curve's last stretch, which leans when the edge comes from far aside.
            step = min(ARROW_LENGTH / (1.5 * max(y - y0, 1.0)), 0.5)
            back = QLineF(x, y, x + (x0 - x) * 3 * step * step, y - ARROW_LENGTH).unitVector()
            along, across = QPointF(back.dx(), back.dy()) * ARROW_LENGTH, QPointF(-back.dy(), back.dx()) * ARROW_WIDTH
            tip = QPointF(x, y)
            self.painter.drawConvexPolygon([tip, tip + along + across, tip + along - across])

    def _labels(self, pieces: np.ndarray) -> None:
        scene, font, looks = self.scene, canvas_font(), self.emphasis.piece_look
        taken: dict[int, list[QRectF]] = {}
        for piece in pieces[scene.piece_flags[pieces] & LABELLED > 0].tolist():
            link = scene.flow.links[scene.piece_link[piece]]
            text = short_shape_text(self.picture.type_of(scene.flow.tags.origin(link.value)).shape)
            if not text or (looks is not None and looks[piece] == FAINT):
                continue
            text, width = font.fit(text, 170)
            x0, y0, x1, y1 = scene.pieces[piece].tolist()
            rect = QRectF((x0 + x1 - width) / 2 - 3, (y0 + y1) / 2 - 8.5, width + 6, 13)
            neighbours = taken.setdefault(round(y0), [])
            if any(rect.intersects(other) for other in neighbours):
                continue
            neighbours.append(rect)
            depth = scene.piece_depth[piece]
            self.painter.fillRect(rect, self.style.frames[(depth - 1) % 2] if depth else self.style.canvas)
            self.cards.write(text, rect.left() + 3, rect.center().y(), font, self.style.muted)

    def _highlights(self, visible: set[int], area: Area, detailed: bool) -> None:
        emphasis, width = self.emphasis, max(2.0, 1.5 / self.zoom)
        for box in visible & emphasis.marks.keys():
            mark = emphasis.marks[box]
            self._ring(box, area, self.style.mark[mark], width, dashed=mark in _DASHED)
        for box in visible & emphasis.selected:
            self._ring(box, area, self.style.accent, width * 1.2)
        for box in visible & emphasis.marks.keys():
            self.cards.badge(self._rect(box).topRight(), emphasis.marks[box])
        for box, slot in emphasis.selected_rows:
            if box in visible:
                self._shade_row(box, slot, 60) if detailed else self._ring(box, area, self.style.accent, width)

    def _tag_highlights(self, visible: set[int]) -> None:
        emphasis, width = self.emphasis, max(2.0, 1.5 / self.zoom)
        for number in visible & emphasis.tag_marks.keys():
            mark, rect = emphasis.tag_marks[number], self._tag_rect(number)
            self.cards.tag_ring(rect, self.style.mark[mark], width, dashed=mark in _DASHED)
            self.cards.badge(QPointF(rect.right() + 10, rect.center().y()), mark, radius=7.0)
        for number in visible & emphasis.selected_tags:
            self.cards.tag_ring(self._tag_rect(number), self.style.accent, width * 1.2)

    def _ring(self, box: int, area: Area | None, color: QColor, width: float, dashed: bool = False) -> None:
        radius = FRAME_RADIUS if self.scene.is_frame[box] else corner_radius(self.scene.boxes[box].card)
        self.cards.ring(self._rect(box, area), radius, color, width, dashed)

    def _shade_row(self, box: int, slot: int | None, alpha: int, body: str = "") -> None:
        color = QColor(self.style.accent)
        color.setAlpha(alpha)
        for number, row in enumerate(self.scene.boxes[box].card.rows):
            if row.slot == slot or (row.opens and row.label == body):
                self.painter.fillRect(row_rect(self._rect(box), number), color)

    def _hover(self) -> None:
        style, hover = self.style, self.hover
        if hover.box >= 0 and hover.box not in self.emphasis.selected and not self.scene.is_frame[hover.box]:
            self._ring(hover.box, None, blend(style.canvas, style.accent, 0.45), 1.5)
        if hover.kind == "tag" and hover.place not in self.emphasis.selected_tags:
            self.cards.tag_ring(self._tag_rect(hover.place), blend(style.canvas, style.accent, 0.45), 1.5)
        if hover.kind in ("weight", "body"):
            self._shade_row(hover.box, hover.index, 30, hover.body)
        selected = self.emphasis.selected if len(self.emphasis.selected) == 1 else set()
        for box in {hover.box, *selected} - {-1}:
            for at, port in ports_of(self.scene, box):
                if box != hover.box and (port.value is None or self.scene.flow.tags.is_weight(port.value)):
                    continue
                self.painter.setPen(QPen(style.accent, 1.3))
                self.painter.setBrush(style.accent if port == hover else style.surface)
                self.painter.drawEllipse(at, *(4.5, 4.5) if port == hover else (3.2, 3.2))

    def _name_distant_groups(self, camera: Camera, boxes: np.ndarray) -> None:
        """Names of groups stay readable at any zoom, as on a map: outer groups first, and never overlapping."""
        scene, font = self.scene, canvas_font(11, True)
        rects = scene.rects[boxes]
        large = ((rects[:, 3] - rects[:, 1]) * camera.zoom > 40) & scene.is_frame[boxes]
        taken: list[QRectF] = []
        for box in sorted(boxes[large].tolist(), key=lambda box: scene.boxes[box].depth)[:40]:
            frame = camera.rect_in_view(tuple(scene.rects[box]))
            text, width = font.fit(scene.boxes[box].card.title, 180)
            rect = QRectF(frame.left() - width - 12, max(frame.top(), 4), width + 8, 16)
            if frame.width() > 2.5 * width:
                rect.moveLeft(max(frame.left(), 0) + 2)
            if rect.bottom() < frame.bottom() and not any(rect.intersects(other) for other in taken):
                taken.append(rect)
                self.painter.setPen(NO_PEN)
                self.painter.setBrush(self.style.frames[1])
                self.painter.drawRoundedRect(rect, 4, 4)
                self.cards.write(text, rect.left() + 4, rect.center().y(), font, self.style.muted)

"""Draws one box: a node, a terminal, a closed group, or the frame of an open one."""

from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPen

from studio.core.layout.cards import (
    HEADER_HEIGHT,
    PADDING,
    ROW_HEIGHT,
    ROW_MARGIN,
    TAG_HEIGHT,
    TAG_SIZE,
    TITLE_SIZE,
    Card,
)
from studio.core.layout.operator_families import Family
from studio.core.layout.scene import FRAME_HEADER
from studio.gui.canvas.style import MARK_SIGNS, CanvasFont, Style, blend, canvas_font, heat, title_font

RADIUS = 6.0
NO_PEN, NO_BRUSH = Qt.PenStyle.NoPen, Qt.BrushStyle.NoBrush
_DARK_INK, _LIGHT_INK = QColor("#2a2113"), QColor("white")
NEUTRAL = -1.0  # the tint of a box that has no value while others do


def row_rect(card_rect: QRectF, number: int) -> QRectF:
    top = card_rect.top() + HEADER_HEIGHT + ROW_MARGIN + number * ROW_HEIGHT
    return QRectF(card_rect.left() + 3, top, card_rect.width() - 6, ROW_HEIGHT)


def corner_radius(card: Card) -> float:
    return HEADER_HEIGHT / 2 if card.kind in (Family.TERMINAL, Family.BROKEN) else RADIUS


class CardPainter:
    def __init__(self, painter: QPainter, style: Style) -> None:
        self.painter, self.style = painter, style

    def colors(self, card: Card, tint: float | None) -> tuple[QColor, QColor, QColor]:
        """The colours of the header, its text and the outline."""
        if tint is not None and tint != NEUTRAL:
            return heat(tint), _DARK_INK if tint < 0.72 else _LIGHT_INK, heat(tint).darker(125)
        kind = card.kind if tint is None or card.kind in (Family.TERMINAL, Family.GROUP) else Family.SHAPE
        return self.style.header[kind], self.style.ink[kind], self.style.line[kind]

    def card(self, card: Card, rect: QRectF, tint: float | None) -> None:
        if card.kind is Family.GROUP:
            self._closed_group(card, rect, tint)
            return
        header, ink, line = self.colors(card, tint)
        self._rounded(rect, corner_radius(card), header, line)
        if card.rows:
            body = rect.adjusted(1, HEADER_HEIGHT, -1, -1)
            self._rounded(body, RADIUS - 1, self.style.surface)
            self.painter.fillRect(QRectF(body.left(), body.top(), body.width(), RADIUS), self.style.surface)
            self._rows(card, rect)

        middle, available = rect.top() + HEADER_HEIGHT / 2, rect.width() - 2 * PADDING + 4
        title, width = title_font().fit(card.title, available)
        left = rect.left() + (PADDING if card.note or card.rows else (rect.width() - width) / 2)
        self.write(title, left, middle, title_font(), ink)
        if card.note and available - width > 24:
            note, note_width = canvas_font().fit(card.note, available - width - 8)
            self.write(note, rect.right() - PADDING - note_width, middle + 0.5, canvas_font(), blend(header, ink, 0.8))
        if tint is not None and tint > 0:
            self._gauge(rect, tint, ink)

    def _gauge(self, rect: QRectF, tint: float, ink: QColor) -> None:
        """Draw the tint as a bar, for those who cannot tell the colours apart."""
        track = QRectF(rect.left() + PADDING, rect.top() + HEADER_HEIGHT - 4.5, rect.width() - 2 * PADDING, 2)
        self.painter.fillRect(track, blend(heat(tint), ink, 0.15))
        track.setWidth(track.width() * tint)
        self.painter.fillRect(track, blend(heat(tint), ink, 0.75))

    def _rows(self, card: Card, rect: QRectF) -> None:
        style, small, available = self.style, canvas_font(), rect.width() - 2 * PADDING
        for number, row in enumerate(card.rows):
            middle, right = row_rect(rect, number).center().y(), rect.right() - PADDING - row.indent
            label, label_width = small.fit(row.label, available * 0.65 if row.text else available)
            self.write(label, rect.left() + PADDING, middle, small, style.accent if row.opens else style.muted)
            if row.opens:
                self._chevron(QPointF(right - 2, middle), style.accent, is_open=False)
                right -= 10
            text, width = small.fit(row.text, right - rect.left() - PADDING - label_width - 4)
            self.write(text, right - width, middle, small, style.muted if row.opens else style.text)

    def _closed_group(self, card: Card, rect: QRectF, tint: float | None) -> None:
        style = self.style
        fill, ink, line = self.colors(card, tint)
        self._rounded(rect.adjusted(5, 10, -5, 0), RADIUS, style.frames[1], style.frame_line)
        front = rect.adjusted(0, 0, 0, -4)
        self._rounded(front, RADIUS, fill, line)
        self._chevron(QPointF(rect.left() + 14, rect.top() + 14), ink, is_open=False)
        title, _ = title_font().fit(card.title, rect.width() - 32)
        self.write(title, rect.left() + 24, rect.top() + 14, title_font(), ink)
        note, _ = canvas_font().fit(card.note, rect.width() - 2 * PADDING)
        self.write(note, rect.left() + PADDING, rect.top() + 30, canvas_font(), blend(fill, ink, 0.7))
        available = rect.width() - 2 * PADDING
        strip = QRectF(rect.left() + PADDING, front.bottom() - 10, available, 4)
        if tint is not None:
            strip.setWidth(available * max(tint, 0))
            self.painter.fillRect(strip, ink)
            return
        total = sum(count for _, count in card.mix)
        for kind, count in card.mix:
            strip.setWidth(available * count / total)
            self.painter.fillRect(strip.adjusted(0, 0, -min(1, strip.width() / 2), 0), style.hue[kind])
            strip.moveLeft(strip.right())

    def distant_card(self, card: Card, rect: QRectF, tint: float | None) -> None:
        """Draw only the title, as large as the box allows."""
        header, ink, line = self.colors(card, tint)
        if card.kind is Family.GROUP and tint is None:
            header = self.style.frame_line
        self._rounded(rect, corner_radius(card), header, line)
        natural = title_font().fit(card.title, 1000)[1] / TITLE_SIZE
        size = next(
            (size for size in (28, 22, 18, 15) if natural * size < rect.width() - 8 and size < rect.height()), 12
        )
        title, width = canvas_font(size, True).fit(card.title, rect.width() - 6)
        self.write(title, rect.center().x() - width / 2, rect.center().y(), canvas_font(size, True), ink)

    def tag(self, label: str, rect: QRectF, pale: bool) -> None:
        """`pale` keeps it from competing with tints."""
        style, font, kind = self.style, canvas_font(TAG_SIZE, True), Family.SHAPE if pale else Family.QUANTIZATION
        self._rounded(rect, TAG_HEIGHT / 2, style.header[kind], style.line[kind])
        if label:
            text, width = font.fit(label, rect.width() - 2)
            self.write(text, rect.center().x() - width / 2, rect.center().y(), font, style.ink[kind])

    def frame_title(self, card: Card, rect: QRectF) -> None:
        middle, font = rect.top() + FRAME_HEADER / 2, canvas_font(TITLE_SIZE - 1, True)
        self._chevron(QPointF(rect.left() + 14, middle), self.style.muted, is_open=True)
        self.write(font.fit(card.title, 220)[0], rect.left() + 24, middle, font, self.style.muted)

    def ring(self, rect: QRectF, radius: float, color: QColor, width: float, dashed: bool = False) -> None:
        self.painter.setPen(QPen(color, width, Qt.PenStyle.DashLine if dashed else Qt.PenStyle.SolidLine))
        self.painter.setBrush(NO_BRUSH)
        gap = 1.5 + width / 2
        self.painter.drawRoundedRect(rect.adjusted(-gap, -gap, gap, gap), radius + gap, radius + gap)

    def tag_ring(self, rect: QRectF, color: QColor, width: float, dashed: bool = False) -> None:
        """It leaves no gap, since rows are close together."""
        self.ring(rect.adjusted(2, 2, -2, -2), TAG_HEIGHT / 2 - 2, color, width, dashed)

    def badge(self, at: QPointF, mark: str, radius: float = 8.5) -> None:
        self.painter.setPen(QPen(self.style.canvas, 1.5))
        self.painter.setBrush(self.style.mark[mark])
        self.painter.drawEllipse(at, radius, radius)
        sign, width = title_font().fit(MARK_SIGNS[mark], 20)
        self.write(sign, at.x() - width / 2, at.y(), title_font(), self.style.canvas)

    def write(self, text: str, left: float, middle: float, font: CanvasFont, color: QColor) -> None:
        self.painter.setFont(font.font)
        self.painter.setPen(color)
        self.painter.drawText(QPointF(left, middle + font.rise), text)

    def _rounded(self, rect: QRectF, radius: float, fill: QColor, line: QColor | None = None) -> None:
        """Two fills are much quicker than a fill and a stroke."""
        self.painter.setPen(NO_PEN)
        if line is not None and line != fill:
            self.painter.setBrush(line)
            self.painter.drawRoundedRect(rect, radius, radius)
            rect, radius = rect.adjusted(1, 1, -1, -1), radius - 1
        self.painter.setBrush(fill)
        self.painter.drawRoundedRect(rect, radius, radius)

    def _chevron(self, at: QPointF, color: QColor, is_open: bool) -> None:
        corners = ((-3.5, -1.8), (0, 1.8), (3.5, -1.8)) if is_open else ((-1.8, -3.5), (1.8, 0), (-1.8, 3.5))
        self.painter.setPen(QPen(color, 1.5, c=Qt.PenCapStyle.RoundCap, j=Qt.PenJoinStyle.RoundJoin))
        self.painter.drawPolyline([at + QPointF(*corner) for corner in corners])

"""A scene from afar, where boxes are a few pixels large: the minimap, and the canvas zoomed far out."""

import numpy as np
from PySide6.QtCore import QLineF, QRectF, QSize, Qt
from PySide6.QtGui import QColor, QPainter, QPen, QTransform

from studio.core.layout.operator_families import Family
from studio.core.layout.scene import Scene
from studio.gui.canvas.emphasis import Emphasis
from studio.gui.canvas.style import Style, blend, heat

MAX_SHAPES = 1500  # of each sort; beyond that they are merged on a coarser grid
_HEAT_STEPS = 12


class Overview:
    def __init__(self, scene: Scene, style: Style, emphasis: Emphasis) -> None:
        self.scene, self.style = scene, style
        self.palette = [style.faint_edge, *(style.hue[kind] for kind in Family)]
        self.color = scene.family_indices + 1
        if emphasis.tints is not None:
            self.color[:] = 0
            steps = np.rint(np.array(list(emphasis.tints.values())) * _HEAT_STEPS).astype(int)
            self.color[list(emphasis.tints)] = len(self.palette) + steps
            self.palette += [heat(step / _HEAT_STEPS) for step in range(_HEAT_STEPS + 1)]
        if emphasis.faded is not None:
            self.color[emphasis.faded] = 0
        self._first_flag = len(self.palette)
        # From afar, a tag cannot be told from its card.
        marks = [*emphasis.marks.items(), *((scene.tag_places[n].box, mark) for n, mark in emphasis.tag_marks.items())]
        for mark, color in style.mark.items():
            self._flag([box for box, kind in marks if kind == mark], color)
        self._flag([*emphasis.selected, *(scene.tag_places[n].box for n in emphasis.selected_tags)], style.accent)

    def _flag(self, boxes: list[int], color: QColor) -> None:
        self.color[boxes] = len(self.palette)
        self.palette.append(color)

    def paint(self, painter: QPainter, to_view: QTransform, size: QSize, boxes: np.ndarray, pieces: np.ndarray) -> None:
        scale, shift = np.array([to_view.m11(), to_view.m22()]), np.array([to_view.dx(), to_view.dy()])
        limit = np.array([size.width(), size.height()]) + 2

        def in_pixels(rows: np.ndarray) -> np.ndarray:
            return rows * np.tile(scale, 2) + np.tile(shift, 2)

        scene = self.scene
        painter.save()
        painter.setRenderHint(QPainter.RenderHint.Antialiasing, False)
        painter.setPen(Qt.PenStyle.NoPen)
        frames = np.clip(in_pixels(scene.rects[boxes[scene.is_frame[boxes]]]), -2, np.tile(limit, 2))
        for left, top, right, bottom in frames[frames[:, 3] - frames[:, 1] > 12][:200].tolist():
            painter.fillRect(QRectF(left, top, right - left, bottom - top), self._frame_color())

        if len(pieces) < 20 * MAX_SHAPES:
            lines = _merged(in_pixels(scene.pieces[pieces]))
            painter.setPen(QPen(blend(self.style.canvas, self.style.edge, 0.6), 0))
            painter.drawLines([QLineF(*line) for line in lines.tolist() if line[:2] != line[2:]])
            painter.setPen(Qt.PenStyle.NoPen)

        cards = boxes[~scene.is_frame[boxes]]
        cards = cards[np.argsort(-self.color[cards], kind="stable")]
        rects = in_pixels(scene.rects[cards])
        kept = _distinct((rects[:, :2] + rects[:, 2:]) / 2)
        rects, colors = rects[kept], self.color[cards[kept]]
        sizes = np.maximum(rects[:, 2:] - rects[:, :2], np.where(colors >= self._first_flag, 5.0, 1.6)[:, None])
        shapes = np.hstack(((rects[:, :2] + rects[:, 2:] - sizes) / 2, sizes))
        for color in sorted(set(colors.tolist())):
            painter.setBrush(self.palette[color])
            painter.drawRects([QRectF(*shape) for shape in shapes[colors == color].tolist()])
        painter.restore()

    def _frame_color(self) -> QColor:
        color = QColor(self.style.hue[Family.GROUP])
        color.setAlpha(22)
        return color


def _distinct(points: np.ndarray) -> np.ndarray:
    """The first row in each cell of a grid that is just coarse enough to leave MAX_SHAPES."""
    kept, cell = np.arange(len(points)), 1.0
    while len(kept) > MAX_SHAPES:
        cells = (points[kept] / cell).astype(np.int64) @ (4099 ** np.arange(points.shape[1], dtype=np.int64))
        kept, cell = kept[np.unique(cells, return_index=True)[1]], cell * 2
    return kept


def _merged(lines: np.ndarray) -> np.ndarray:
    lines = lines[np.abs(lines[:, 2:] - lines[:, :2]).sum(axis=1) >= 1]
    return np.rint(lines[_distinct(lines)])

"""Saves a graph as a PNG, SVG or PDF picture."""

import math
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from PySide6.QtCore import QMarginsF, QRectF, QSize, QSizeF
from PySide6.QtGui import QImage, QPageSize, QPainter, QPdfWriter
from PySide6.QtWidgets import QApplication

from studio.core.jobs import StudioError, atomic_write, report
from studio.core.layout.scene import Area
from studio.gui.canvas.scene_painter import Picture, ScenePainter
from studio.gui.canvas.style import style_for
from studio.gui.widgets.theme import DARK, LIGHT

if TYPE_CHECKING:
    from studio.core.workflows.render import RenderOptions

MARGIN = 24
MAX_PNG_SIDE, MAX_PNG_PIXELS, MIN_PNG_SCALE = 32_000, 120e6, 0.4
MAX_PDF_SIDE = 14_000  # in points; readers refuse more than 200 inches


def render(options: "RenderOptions") -> None:
    """Draws a model file without a window or a screen."""
    from studio.core.workflows.render import scene_for_picture

    _check_kind(options.out)
    scene, findings = scene_for_picture(options)
    if QApplication.instance() is None:
        # Only on Linux can there be no screen, and elsewhere the screenless platform finds no fonts.
        QApplication(["model-studio", *(["-platform", "offscreen"] if sys.platform == "linux" else [])])
    style = style_for(DARK if options.theme == "dark" else LIGHT)
    export_picture(Picture(scene, style, findings.type_of), options.out, options.pixel_scale)


def _check_kind(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise StudioError(f"{path.name} does not name a kind of picture.", "End the name with .png, .svg or .pdf.")


def export_picture(picture: Picture, path: Path, scale: float = 2.0) -> None:
    """`scale` is a PNG's pixels per point. It is lowered where the picture would be too large to open."""
    _check_kind(path)
    suffix = path.suffix.lower()
    left, top, right, bottom = picture.scene.bounds
    page = QRectF(left, top, right - left, bottom - top).adjusted(-MARGIN, -MARGIN, MARGIN, MARGIN)
    report("Drawing the graph")
    with atomic_write(path) as partial:
        partial.touch()  # Qt would not say why it cannot write
        if suffix == ".png":
            _write_png(picture, page, partial, scale)
        elif suffix == ".svg":
            _write_svg(picture, page, partial)
        else:
            _write_pdf(picture, page, partial)


def _draw(painter: QPainter, picture: Picture, page: QRectF, scale: float) -> None:
    area: Area = (page.left(), page.top(), page.right(), page.bottom())
    painter.save()
    painter.scale(scale, scale)
    painter.translate(-page.topLeft())
    painter.fillRect(page.adjusted(0, 0, 2, 2), picture.style.canvas)
    ScenePainter(painter, picture).paint_in_full(area)
    painter.restore()


def _write_png(picture: Picture, page: QRectF, path: Path, wanted: float) -> None:
    width, height = page.width(), page.height()
    scale = min(wanted, MAX_PNG_SIDE / max(width, height), math.sqrt(MAX_PNG_PIXELS / (width * height)))
    if scale < min(wanted, MIN_PNG_SCALE):
        raise StudioError(
            "The graph is too large for a readable PNG.", "Save it as SVG or PDF, or close some groups first."
        )
    image = QImage(math.ceil(width * scale), math.ceil(height * scale), QImage.Format.Format_RGB32)
    with QPainter(image) as painter:
        _draw(painter, picture, page, scale)
    if not image.save(str(path), quality=70):
        raise OSError("the picture could not be stored")


def _write_svg(picture: Picture, page: QRectF, path: Path) -> None:
    from PySide6.QtSvg import QSvgGenerator

    size = QSize(math.ceil(page.width()), math.ceil(page.height()))
    generator = QSvgGenerator()
    generator.setFileName(str(path))
    generator.setTitle("Model graph")
    generator.setDescription("Drawn by Model Studio")
    generator.setResolution(96)
    generator.setSize(size)
    generator.setViewBox(QRectF(0, 0, size.width(), size.height()))
    with QPainter(generator) as painter:
        _draw(painter, picture, page, 1.0)


def _write_pdf(picture: Picture, page: QRectF, path: Path) -> None:
    """One page, unless the graph is taller than a page may be."""
    scale = min(1.0, MAX_PDF_SIDE / page.width())
    count = math.ceil(page.height() * scale / MAX_PDF_SIDE)
    part = QRectF(page.topLeft(), QSizeF(page.width(), page.height() / count))
    writer = QPdfWriter(str(path))
    writer.setCreator("Model Studio")
    writer.setResolution(72)
    writer.setPageSize(QPageSize(part.size() * scale, QPageSize.Unit.Point, "", QPageSize.SizeMatchPolicy.ExactMatch))
    writer.setPageMargins(QMarginsF())
    with QPainter(writer) as painter:
        for number in range(count):
            report("Drawing the graph", number / count)
            if number:
                writer.newPage()
            _draw(painter, picture, part.translated(0, number * part.height()), scale)

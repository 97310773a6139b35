"""The sample's picture with the answer drawn on it, at the screen's own resolution."""

from functools import partial
from typing import TYPE_CHECKING

from PySide6.QtCore import QEvent, QSize, Qt
from PySide6.QtGui import QPainter, QPaintEvent

from studio.gui.background.latest import LatestJob
from studio.gui.panels.try_it.side import Answer
from studio.gui.widgets.image_views import ImageView
from studio.gui.widgets.theme import colors

if TYPE_CHECKING:
    from PIL.Image import Image

_REDRAWING = (QEvent.Type.Resize, QEvent.Type.Show, QEvent.Type.DevicePixelRatioChange)


class AnswerPicture(ImageView):
    """It draws off the window's thread, and never runs the model."""

    def __init__(self) -> None:
        super().__init__("The picture, with the model's answer")
        self._answer: Answer | None = None
        self._min_score: float | None = None
        self._drawn: object = None
        self._drawing = LatestJob(self, interrupts=False)
        self._drawing.failed.connect(lambda: self.show_image(None))

    def show_answer(self, answer: Answer | None, min_score: float | None) -> None:
        """Without a `min_score`, the picture is shown bare."""
        if answer is not self._answer:
            self._drawing.drop()
            self._drawn = None
        if answer is None:
            self.show_image(None)
        self._answer, self._min_score = answer, min_score
        self._draw()

    def event(self, event: QEvent) -> bool:
        if event.type() in _REDRAWING:
            self._draw()
        return super().event(event)

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), colors().hover)
        super().paintEvent(event)

    def _draw(self) -> None:
        """A drawing that is under way is shown first, so that the picture follows a slider that keeps moving."""
        wanted = (self.size() * self.devicePixelRatio(), self._min_score)
        if self._answer and self.isVisible() and wanted != self._drawn and not self._drawing.busy:
            self._drawn = wanted
            self._drawing.run(partial(_drawing, self._answer, *wanted), self._show)

    def _show(self, image: "Image | None") -> None:
        self.show_image(image)
        self._draw()


def _drawing(answer: Answer, room: QSize, min_score: float | None) -> "Image | None":
    image, result = answer.image, answer.result
    if image:
        size = QSize(*image.size).scaled(room, Qt.AspectRatioMode.KeepAspectRatio).expandedTo(QSize(1, 1))
        image = image.resize((size.width(), size.height()), reducing_gap=2)
    return image if min_score is None else result.answer.draw(image, result.names, min_score)

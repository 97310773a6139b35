"""Shows the model's answer under each candidate preprocessing side by side, for the user to pick one."""

from functools import partial

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QMouseEvent
from PySide6.QtWidgets import QDialog, QFrame, QGridLayout, QHBoxLayout, QVBoxLayout, QWidget

from studio.core.compare.preprocessing import Choice, UnknownPreprocessing
from studio.core.compare.preprocessing.question import FITS
from studio.core.data.thumbnails import from_jpeg
from studio.gui.widgets.basic import ElidedLabel, button, label, scrolling
from studio.gui.widgets.image_views import ImageView

_COLUMNS = 5
_WIDTH, _DRAWING_HEIGHT = 1180, 130
_WITH_ANSWERS = (
    "Here is its answer to your picture in each usual way: click the right one. On an easy picture several can look "
    "right, so look at another too. RGB is more common than BGR. If in doubt, ask whoever trained the model, or give "
    "labelled pictures, such as a folder for each class, from which the way is worked out."
)
_WITHOUT_ANSWERS = (
    "Click the way in which it was trained. To see its answers in each, cancel and give a few pictures as its data."
)


class PreprocessingChooser(QDialog):
    chosen = Signal(object)  # the candidate's settings

    def __init__(self, parent: QWidget, question: UnknownPreprocessing) -> None:
        super().__init__(parent)
        self.setWindowTitle("Choose the preprocessing")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self._pictures, self._shown = question.pictures, 0
        self.picture, self._name = ImageView("Your picture"), ElidedLabel(role="muted")
        self.cards = [ChoiceCard(choice) for choice in question.choices]
        is_drawn = any(answer.drawing for choice in question.choices for answer in choice.answers)
        self.picture.setFixedSize(200, 140)

        words = QVBoxLayout()
        words.addWidget(label("How were its pictures prepared in training?", "title"))
        words.addWidget(label(f"{question.message} {_WITH_ANSWERS if self._pictures else _WITHOUT_ANSWERS}"))
        words.addStretch()
        top = QHBoxLayout()
        top.setSpacing(16)
        top.addLayout(words, 1)
        top.addWidget(self.picture)
        self.picture.setVisible(bool(self._pictures) and not is_drawn)

        content = QWidget()
        grid = QGridLayout(content)
        grid.setContentsMargins(0, 0, 0, 0)
        for at, card in enumerate(self.cards):
            grid.addWidget(card, *divmod(at, _COLUMNS))
            grid.setColumnStretch(at % _COLUMNS, 1)
            card.use_button.clicked.connect(partial(self._choose, card.choice))

        another = button("Another picture", self._show_next, icon="mdi6.image-sync-outline")
        bottom = QHBoxLayout()
        bottom.addWidget(another)
        bottom.addWidget(self._name, 1)
        bottom.addWidget(ElidedLabel("If none is right, cancel and type the numbers under Preprocessing.", "hint"), 2)
        bottom.addWidget(cancel := button("Cancel", self.reject))
        column = QVBoxLayout(self)
        column.setContentsMargins(18, 14, 18, 12)
        column.addLayout(top)
        column.addWidget(scrolling(content), 1)
        column.addLayout(bottom)
        another.setVisible(len(self._pictures) > 1)
        cancel.setFocus()  # no candidate is proposed
        if self._pictures:
            self._show_picture()
        self._fit(grid.sizeHint().height() + top.sizeHint().height() + bottom.sizeHint().height() + 50)

    def _fit(self, height: int) -> None:
        screen = self.screen().availableGeometry()
        self.resize(min(_WIDTH, screen.width() - 40), min(height, screen.height() - 60))

    def _show_next(self) -> None:
        self._shown = (self._shown + 1) % len(self._pictures)
        self._show_picture()

    def _show_picture(self) -> None:
        name, jpeg = self._pictures[self._shown]
        self._name.setText(name)
        self.picture.show_image(from_jpeg(jpeg))
        for card in self.cards:
            card.show_answer(self._shown, jpeg)

    def _choose(self, choice: Choice) -> None:
        self.accept()
        self.chosen.emit(choice.candidate.settings)


class ChoiceCard(QFrame):
    """A click anywhere on it chooses it."""

    def __init__(self, choice: Choice) -> None:
        super().__init__()
        self.choice, title = choice, choice.candidate.title
        self.setProperty("role", "banner")
        self.setAccessibleName(title)
        self.setCursor(Qt.CursorShape.PointingHandCursor)
        self.drawing = ImageView(f"The answer with {title}")
        self.drawing.setFixedHeight(_DRAWING_HEIGHT)
        is_drawn, line_count = any(each.drawing for each in choice.answers), 3 if choice.answers else 0
        self.lines = [ElidedLabel() for _ in range(1 if is_drawn else line_count)]
        self.use_button = button("Use this", primary=choice.fits)
        self.use_button.setAccessibleName(f"Use {title}")
        column = QVBoxLayout(self)
        column.setContentsMargins(8, 6, 8, 8)
        column.setSpacing(1)
        evidence = [ElidedLabel(text, "hint") for text in (choice.score, FITS * choice.fits) if text]
        for part in (label(title, "heading"), *evidence, self.drawing, *self.lines):
            column.addWidget(part)
        column.addStretch()
        column.addSpacing(3)
        column.addWidget(self.use_button)
        self.drawing.setVisible(is_drawn)

    def show_answer(self, index: int, picture: bytes) -> None:
        answer = self.choice.answers[index]
        self.drawing.show_image(from_jpeg(answer.drawing or picture))
        texts = answer.lines if len(self.lines) > 1 else ["; ".join(answer.lines)]
        for at, line in enumerate(self.lines):
            line.setText(texts[at] if at < len(texts) else "")
        self.use_button.setAccessibleDescription("; ".join(answer.lines))

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        if event.button() == Qt.MouseButton.LeftButton and self.rect().contains(event.position().toPoint()):
            self.use_button.click()

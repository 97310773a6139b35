"""One model's answer: what was guessed first, then the picture or the sound, and the bars or the words."""

from collections.abc import Callable
from dataclasses import dataclass

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFrame, QHBoxLayout, QVBoxLayout, QWidget

from studio.core.tasks import Prediction
from studio.core.tasks.embedding import Vector
from studio.core.workflows.run import NO_TASK
from studio.gui.inspector.parts import paragraph
from studio.gui.panels.try_it.answer_picture import AnswerPicture
from studio.gui.panels.try_it.ranking import Ranking
from studio.gui.panels.try_it.side import Answer, Side
from studio.gui.panels.try_it.waveform import Waveform
from studio.gui.widgets.basic import Banner, ElidedLabel, button, label, scrolling, without_flags

_WORDS_WIDTH, _PAIRED_WORDS_WIDTH, _UNLIMITED = 300, 180, 16_777_215
_MOST_BARS, _MOST_LINES = 50, 40
_INVITATIONS = {
    None: "Opening the model…",
    "picture": "Drop a picture here, or a folder of pictures",
    "sound": "Drop a sound here, or a folder of sounds",
    "text": "Type a text above, and press Enter",
    "array": "",
}


@dataclass(frozen=True)
class Remedies:
    """What the pane's buttons do for its model."""

    set_preprocessing: Callable[[], object]
    set_task: Callable[[], object]
    take_as_classifier: Callable[[], object]
    open_settings: Callable[[], object]
    use_made_up_values: Callable[[], object]


class AnswerPane(QWidget):
    def __init__(self, side: Side, remedies: Remedies) -> None:
        super().__init__()
        self.side = side
        self.guess, self.no_task, self.problem = Banner(), Banner(), Banner()
        self.guess.row.addWidget(button("Set the preprocessing…", remedies.set_preprocessing))
        self._classifies = button("It is a classifier", remedies.take_as_classifier)
        self.no_task.row.addWidget(self._classifies)
        self.no_task.row.addWidget(button("Set the task…", remedies.set_task))
        self.problem.row.addWidget(button("Settings…", remedies.open_settings))
        self._heading, self.title = QWidget(), ElidedLabel(role="heading")
        heading = QHBoxLayout(self._heading)
        heading.setContentsMargins(0, 0, 0, 0)
        heading.addWidget(self.title, 1)
        heading.addWidget(button("Settings…", remedies.open_settings))

        self._empty, self.invitation = QFrame(), label(role="title")
        self._empty.setProperty("role", "drop")
        self.invitation.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self._made_up = button("Use made-up values", remedies.use_made_up_values)
        empty = QVBoxLayout(self._empty)
        empty.addStretch()
        empty.addWidget(self.invitation)
        empty.addWidget(self._made_up, 0, Qt.AlignmentFlag.AlignCenter)
        empty.addStretch()

        self.picture, self.waveform, self.ranking = AnswerPicture(), Waveform(), Ranking()
        self.headline, self.lines, self.notes = label(role="title"), paragraph(""), paragraph("", "muted")
        words = QVBoxLayout(content := QWidget())
        words.setContentsMargins(0, 0, 4, 0)
        for part in (self.headline, self.ranking, self.lines, self.notes):
            words.addWidget(part)
        self._naming = button("Name the classes…", remedies.set_task)
        words.addWidget(self._naming, 0, Qt.AlignmentFlag.AlignLeft)
        words.addStretch()
        self._words = scrolling(content)
        self._words.setAccessibleName("The answer")
        self._words.setFocusPolicy(Qt.FocusPolicy.TabFocus)  # so that the arrow keys scroll it
        self._body = QHBoxLayout()
        self._body.setSpacing(12)
        for area in (self._empty, self.picture, self.waveform, self._words):
            self._body.addWidget(area, 1)
        column = QVBoxLayout(self)
        column.setContentsMargins(0, 0, 0, 0)
        for top in (self._heading, self.guess, self.no_task, self.problem):
            column.addWidget(top)
        column.addLayout(self._body, 1)

    def refresh(self, min_score: float, is_drawn: bool, is_paired: bool) -> None:
        side, answer = self.side, self.side.answer
        self.title.setText(side.subject.title)
        self._heading.setVisible(is_paired)
        self.guess.show_message(_guess_text(answer) if answer else "", "warning")
        self.no_task.show_message(NO_TASK if answer and answer.has_no_task else "")
        self._classifies.setVisible(answer is not None and answer.session.may_classify)
        self.problem.show_message(str(side.error or ""), "bad")
        is_running = side.busy and side.takes is not None
        self.invitation.setText("Running…" if is_running else _INVITATIONS[side.takes])
        self._made_up.setVisible(side.takes is not None and not (side.busy or side.error))
        self.invitation.setVisible(bool(side.takes or not side.error))
        self._empty.setVisible(answer is None)

        has_picture = answer is not None and (answer.image is not None or is_drawable(answer.result.answer))
        has_sound = answer is not None and answer.sound is not None
        self.picture.setVisible(has_picture and not has_sound)
        self.picture.show_answer(answer, min_score if is_drawn else None)
        self.waveform.setVisible(has_sound)
        self.waveform.show_sound(answer.sound if answer else None)
        beside = _PAIRED_WORDS_WIDTH if is_paired else _WORDS_WIDTH
        self._words.setMaximumWidth(beside if has_picture or has_sound else _UNLIMITED)
        self._words.setVisible(answer is not None)
        if answer:
            self._show_words(answer, min_score)

    def _show_words(self, answer: Answer, min_score: float) -> None:
        prediction, names = answer.result.answer, answer.result.names
        entries = prediction.ranking(names, min_score)
        lines = [] if entries else prediction.lines(names, min_score)
        hidden = len(entries[_MOST_BARS:]) + len(lines[_MOST_LINES:])
        headline, remark = _similarity(answer, self.side.earlier)
        if prediction.has_scores and entries:
            headline = f"{len(entries):,} found"
        self.ranking.show_entries(entries[:_MOST_BARS], prediction.legend(names))
        self._naming.setVisible(not names and any(name.startswith("class ") for name, _ in entries))
        texts = {
            self.headline: [headline],
            self.lines: [remark, *lines[:_MOST_LINES], f"and {hidden:,} more" if hidden else ""],
            self.notes: list(map(without_flags, answer.session.notes(answer.samples))),
        }
        for shown, parts in texts.items():
            shown.setText("\n\n".join(filter(None, parts)))
            shown.setVisible(bool(shown.text()))


def is_drawable(prediction: Prediction) -> bool:
    return type(prediction).draw is not Prediction.draw


def _guess_text(answer: Answer) -> str:
    """Shorter than the command's sentence, since a button says what to do."""
    if answer.result.guesses and answer.session.form:
        return f"The preprocessing is a guess, so the answer may be wrong: {answer.session.form.record.sentence()}."
    return " ".join(answer.result.guesses)


def _similarity(answer: Answer, earlier: Answer | None) -> tuple[str, str]:
    """How alike the last two embeddings are: the figure, and what it means."""
    mine, other = answer.result.answer, earlier and earlier.result.answer
    if not isinstance(mine, Vector):
        return "", ""
    if not (earlier and isinstance(other, Vector) and other.values.shape == mine.values.shape):
        return "", "Try another sample to see how alike the two are."
    pair = f"“{earlier.result.sample.name}” and “{answer.result.sample.name}”"
    return f"Similarity {mine.similarity(other):.2f}", f"Between {pair}. 1 is alike, and 0 unrelated (cosine)."

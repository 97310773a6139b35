"""The Try it view: the choice of sample on top, the answers in the middle, and a film strip below."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from PySide6.QtCore import QMimeData, Qt
from PySide6.QtGui import QDragEnterEvent, QDropEvent, QShortcut, QShowEvent
from PySide6.QtWidgets import QCheckBox, QHBoxLayout, QLineEdit, QSlider, QVBoxLayout, QWidget

from studio.core.data import Samples, open_image
from studio.core.workflows.run import InferenceSession, TryOptions
from studio.core.workflows.runnables import Runnable
from studio.gui.devices.picker import DevicePicker
from studio.gui.panels.try_it.dialogs import ModelChoice, Settings
from studio.gui.panels.try_it.film_strip import FilmStrip
from studio.gui.panels.try_it.pane import AnswerPane, Remedies, is_drawable
from studio.gui.panels.try_it.side import Item, Side
from studio.gui.panels.try_it.sources import are_samples, file_filter, kind_of_file
from studio.gui.panels.try_it.trial import Trial
from studio.gui.widgets import pickers
from studio.gui.widgets.basic import ElidedLabel, button, label

if TYPE_CHECKING:
    from PIL.Image import Image

    from studio.gui.app.window import MainWindow

_FILE_BUTTONS = {"picture": "Picture…", "sound": "Sound…"}


class TryView(QWidget):
    def __init__(self, window: "MainWindow", subject: Runnable, device: str | None = None) -> None:
        super().__init__(acceptDrops=True)
        self.main_window, self.trial = window, Trial(self, subject)
        self.trial.watchers.append(self)
        self.trial.first.options = TryOptions(device=device)
        self.device = DevicePicker(window, device)
        self.device.changed.connect(self._run_elsewhere)
        self.panes: list[AnswerPane] = []
        self._filmed: object = None
        self.text = QLineEdit(placeholderText="Type a text")
        self.text.setAccessibleName("Text")
        self.text.returnPressed.connect(self._try_text)
        self._run = button("Run", self._try_text, primary=True)
        self._file, self._folder = button("File…", self._pick_file), button("Folder…", self._pick_folder)
        self.title = ElidedLabel(role="muted")
        self.drawn = QCheckBox("Show the answer")
        self.drawn.setChecked(True)
        self.drawn.setToolTip("Switch off to see the picture as it was")
        self.drawn.toggled.connect(self._refresh)
        self._confidence, self._score_text = QWidget(), label()
        self._score_text.setFixedWidth(self.fontMetrics().horizontalAdvance("Confidence 100% "))
        self.slider = QSlider(Qt.Orientation.Horizontal)
        self.slider.setRange(1, 100)
        self.slider.setValue(round(self.trial.min_score * 100))
        self.slider.setFixedWidth(140)
        self.slider.setAccessibleName("Lowest confidence, in percent")
        self.slider.setToolTip("Objects with a lower score are left out")
        self.slider.valueChanged.connect(self._set_min_score)
        confidence = QHBoxLayout(self._confidence)
        confidence.setContentsMargins(8, 0, 8, 0)
        confidence.addWidget(self._score_text)
        confidence.addWidget(self.slider)
        self._pairing = button("", self._toggle_second_model)
        self._settings = button("Settings…", lambda: self.open_settings(self.trial.first))
        self.bar = QHBoxLayout()
        for part in (self.text, self._run, self._file, self._folder, self.title, self.drawn, self._confidence):
            self.bar.addWidget(part, {self.text: 4, self.title: 1}.get(part, 0))
        self.bar.addWidget(self.device)
        self.bar.addWidget(self._pairing)
        self.bar.addWidget(self._settings)
        self._answers, self.strip = QHBoxLayout(), FilmStrip()
        self._answers.setSpacing(16)
        self.strip.chosen.connect(self.trial.go_to)
        column = QVBoxLayout(self)
        column.setContentsMargins(12, 10, 12, 10)
        column.setSpacing(10)
        column.addLayout(self.bar)
        column.addLayout(self._answers, 1)
        column.addWidget(self.strip)
        for key, by in (("Alt+Left", -1), ("Alt+Right", 1)):
            QShortcut(key, self, partial(self.step, by))
        self.setFocusProxy(self._file)
        self.trial.changed.connect(self._refresh)
        self._refresh()

    def step(self, by: int) -> None:
        if count := self.strip.frames.count:
            self.trial.go_to((self.trial.index + by) % count)

    def open_settings(self, side: Side) -> None:
        Settings(self.main_window, self.trial, side).open_over(self)

    def remedies(self, side: Side) -> Remedies:
        """A file cannot be edited, so its preprocessing and task are settings of this view."""
        settings = partial(self.open_settings, side)
        classifies = partial(self._show_as_classes, side)
        return Remedies(settings, settings, classifies, settings, partial(self.trial.try_source, Item()))

    def choose_second_model(self) -> ModelChoice:
        intro = "Both models get the same samples, each with its own preprocessing."
        return ModelChoice(self.main_window, "Side by side", intro, self.trial.add_side)

    def showEvent(self, event: QShowEvent) -> None:
        self.trial.refresh()

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        """Anything else, such as a model, goes on to the window."""
        paths = _paths_in(event.mimeData())
        event.setAccepted(event.mimeData().hasUrls() and (all(map(kind_of_file, paths)) or are_samples(paths)))

    def dropEvent(self, event: QDropEvent) -> None:
        if paths := _paths_in(event.mimeData()):
            self.trial.try_on(paths)
        else:
            self.trial.try_source(Item(event.mimeData().urls()[0].toString()))

    def _pick_file(self) -> None:
        kind = self.trial.first.takes or "picture"
        if path := pickers.pick_open(self, "Choose what to try", file_filter(kind)):
            self.trial.try_on([path])

    def _pick_folder(self) -> None:
        if path := pickers.pick_folder(self, "Choose a folder to try"):
            self.trial.try_on([path])

    def _try_text(self) -> None:
        if self.text.text().strip():
            self.trial.try_source(Item(text=self.text.text()))

    def _run_elsewhere(self) -> None:
        if (side := self.trial.first).options.device != self.device.value():
            side.options = side.options.replace(device=self.device.value())
            self.trial.refresh()

    def _set_min_score(self, percent: int) -> None:
        self.trial.set_min_score(percent / 100)

    def _toggle_second_model(self) -> None:
        if len(self.trial.sides) > 1:
            self.trial.remove_second_side()
        else:
            self.choose_second_model().open_over(self)

    def _refresh(self) -> None:
        trial, is_paired = self.trial, len(self.trial.sides) > 1
        predictions = [side.answer.result.answer for side in trial.sides if side.answer]
        self._show_input_controls()
        self._confidence.setVisible(any(prediction.has_scores for prediction in predictions))
        self._score_text.setText(f"Confidence {trial.min_score:.0%}")
        self.drawn.setVisible(trial.first.takes == "picture" and any(map(is_drawable, predictions)))
        self._pairing.setText("One model" if is_paired else "Side by side…")
        self._settings.setVisible(not is_paired)
        self.device.setVisible(not is_paired)
        if self.device.value() != trial.first.options.device:
            self.device.set_value(trial.first.options.device)
        self._match_panes_to_sides()
        for pane in self.panes:
            pane.refresh(trial.min_score, self.drawn.isChecked(), is_paired)
        self._show_strip()
        self.title.setText(self.caption())

    def caption(self) -> str:
        trial, count = self.trial, self.strip.frames.count
        name = trial.first.answer.result.sample.name if trial.first.answer and not trial.busy else ""
        name = trial.files[trial.index].name if trial.files else "Running…" if trial.busy and trial.source else name
        if trial.first.busy and (device := trial.first.options.device):
            name = f"Running on {device}…"
        if count > 1:
            return f"{trial.index + 1:,} of {count:,}: {name}"
        return "" if trial.source and trial.source.text and not trial.busy else name

    def _show_input_controls(self) -> None:
        takes = self.trial.first.takes
        is_new_text_box = takes == "text" and self.text.isHidden()
        for part in (self.text, self._run):
            part.setVisible(takes == "text")
        self._folder.setVisible(takes != "text")
        self._file.setText(_FILE_BUTTONS.get(takes or "", "File…"))
        if is_new_text_box:
            self.setFocusProxy(self.text)
            if self._file.hasFocus():
                self.text.setFocus()

    def _match_panes_to_sides(self) -> None:
        for pane in [pane for pane in self.panes if pane.side not in self.trial.sides]:
            self.panes.remove(pane)
            pane.hide()
            pane.deleteLater()
        for side in self.trial.sides[len(self.panes) :]:
            self.panes.append(pane := AnswerPane(side, self.remedies(side)))
            pane.setSizePolicy(self.title.sizePolicy())  # both get half, whatever they hold
            self._answers.addWidget(pane, 1)

    def _show_as_classes(self, side: Side) -> None:
        side.options = side.options.replace(show_as="classes")
        self.trial.refresh()

    def _show_strip(self) -> None:
        """It shows a folder's files, or the samples of one file such as a list, and stays while the model reopens."""
        trial, answer = self.trial, self.trial.first.answer
        if trial.files:
            if self._filmed is not trial.files:
                self._filmed = trial.files
                self.strip.frames.reset(len(trial.files), partial(_file_frame, trial.files))
        elif answer and trial.source and answer.item.inputs == trial.source.inputs:
            if self._filmed is not answer.samples:
                self._filmed = answer.samples
                self.strip.frames.reset(len(answer.samples), partial(_sample_frame, answer.session, answer.samples))
        elif not trial.index:
            self._filmed = None
            self.strip.frames.reset(0, None)
        self.strip.setVisible(self.strip.frames.count > 1)
        if self.strip.frames.count > 1:
            self.strip.show_current(trial.index)


def _paths_in(mime: QMimeData) -> list[Path]:
    return [Path(url.toLocalFile()) for url in mime.urls() if url.isLocalFile()]


def _file_frame(files: Sequence[Path], index: int, side: int) -> tuple[str, "Image | None"]:
    path = files[index]
    return path.name, open_image(path, least_side=side) if kind_of_file(path) == "picture" else None


def _sample_frame(session: InferenceSession, samples: Samples, index: int, side: int) -> tuple[str, "Image | None"]:
    sample = samples[index]
    return sample.name, session.image_of(sample, side)

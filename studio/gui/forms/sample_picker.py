"""Choosing the data that a model is run on, with a preview of what it will be given."""

from collections.abc import Sequence
from functools import partial

import onnx_ir as ir
from PySide6.QtCore import QTimer, Signal
from PySide6.QtWidgets import QGridLayout, QLabel, QVBoxLayout, QWidget

from studio.core.data import (
    InputHints,
    Preprocessing,
    PreprocessingOptions,
    SampleOptions,
    expected_preprocessing,
    find_image_input,
)
from studio.core.data.audio.inputs import takes_sound
from studio.core.data.audio.record import SoundOptions
from studio.core.data.download import is_url
from studio.core.data.metadata import input_hints
from studio.core.data.preview import Preview, preview, takes_text
from studio.core.jobs import StudioError
from studio.core.model import TensorSpec, real_inputs
from studio.gui.background.latest import LatestJob
from studio.gui.forms import OptionsForm
from studio.gui.forms.form import TITLE_WIDTH
from studio.gui.widgets.basic import label, without_flags
from studio.gui.widgets.image_views import ImageView

_PAUSE = 250  # milliseconds without typing
_PICTURE_FIELDS = list(PreprocessingOptions.model_fields)
_SOUND_FIELDS = list(SoundOptions.model_fields)
_TEXT_FIELDS = ["text", "tokenizer"]
_FIELDS = [*_PICTURE_FIELDS, *_SOUND_FIELDS, *_TEXT_FIELDS]


class TestDataBox(QWidget):
    """It shows a preview once it knows the model's inputs."""

    __test__ = False  # pytest goes by the name
    changed = Signal()

    def __init__(
        self,
        inputs: Sequence[TensorSpec] = (),
        record: Preprocessing | None = None,
        title: str = "Test data",
        hint: str = "",
    ) -> None:
        super().__init__()
        self._inputs, self._record, self._hints = list(inputs), record, InputHints()
        self._typing_address = False
        self.source = OptionsForm(SampleOptions, only=["inputs"])
        self.settings = OptionsForm(SampleOptions, only=_FIELDS, fold_title="Preprocessing")
        shown_title, shown_hint = self.source.findChildren(QLabel)[:2]
        shown_title.setText(title)
        shown_hint.setText(hint or shown_hint.text())
        self.picture, self.summary = ImageView("Preview of the first sample"), label(role="muted")
        self.picture.setFixedSize(TITLE_WIDTH, 84)

        self._preview = QWidget()
        grid = QGridLayout(self._preview)
        grid.setContentsMargins(0, 0, 0, 0)
        grid.setColumnMinimumWidth(0, TITLE_WIDTH)
        grid.setColumnStretch(1, 1)
        grid.addWidget(self.picture, 0, 0)
        grid.addWidget(self.summary, 0, 1)
        column = QVBoxLayout(self)
        column.setContentsMargins(0, 0, 0, 0)
        column.setSpacing(2)
        for part in (self.source, self._preview, self.settings):
            column.addWidget(part)

        self._latest, self._pause = LatestJob(self), QTimer(self, singleShot=True, interval=_PAUSE)
        self._latest.failed.connect(lambda error: self._show(Preview(None, [str(error)])))
        self._pause.timeout.connect(self._look)
        for form in (self.source, self.settings):
            form.changed.connect(self.changed)
        self.changed.connect(self._pause.start)
        self.source.editor("inputs").line.textEdited.connect(partial(self._note_typing, True))
        self.source.editor("inputs").line.editingFinished.connect(partial(self._note_typing, False))
        self.set_inputs(inputs, record)

    def set_model(self, model: ir.Model, tokenizer_folders: Sequence[str] = ()) -> None:
        hints = InputHints(tokenizer_folders=list(tokenizer_folders)).over(input_hints(model))
        self.set_inputs([TensorSpec.of(value) for value in real_inputs(model)], expected_preprocessing(model), hints)

    def set_inputs(
        self, inputs: Sequence[TensorSpec], record: Preprocessing | None, hints: InputHints | None = None
    ) -> None:
        self._inputs, self._record, self._hints = list(inputs), record, hints or InputHints()
        is_sound = takes_sound(inputs, self._hints.sound)
        is_text = takes_text(inputs) and not is_sound
        is_picture = find_image_input(inputs, record) is not None
        for names, applies in (
            (_TEXT_FIELDS, is_text),
            (_PICTURE_FIELDS, not (is_text or is_sound)),
            (_SOUND_FIELDS, is_sound or not (is_text or is_picture)),
        ):
            for name in names:
                self.settings.show_field(name, applies or not inputs)
        self._look()

    def options(self) -> SampleOptions:
        return self.settings.options(**self.source.values())

    def set_options(self, options: SampleOptions) -> None:
        self.source.set_values({"inputs": options.inputs})
        self.settings.set_values({name: getattr(options, name) for name in _FIELDS})

    def _note_typing(self, is_typing: bool, text: str = "") -> None:
        was_typing, self._typing_address = self._typing_address, is_typing and is_url(text.strip())
        if was_typing and not is_typing:
            self._look()

    def _look(self) -> None:
        self._pause.stop()
        self._latest.drop()
        try:
            options = self.options()
        except StudioError as error:
            self._show(Preview(None, [str(error)]))
            return
        if not self._inputs or not (options.inputs or options.text):
            self._show(Preview(None, []))
        elif self._typing_address:  # half an address must not be fetched
            self._show(Preview(None, ["The picture is fetched when you leave this box."]))
        else:
            self._latest.run(partial(preview, options, self._inputs, self._record, self._hints), self._show)

    def _show(self, found: Preview) -> None:
        self.picture.show_image(found.picture)
        self.picture.setVisible(found.picture is not None)
        self.summary.setText("\n".join(map(without_flags, found.lines)))
        self._preview.setVisible(bool(found.lines))

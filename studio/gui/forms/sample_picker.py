"""Choosing the data that a model is run on, with a preview of what it will be given."""

from collections.abc import Sequence
from functools import partial

import onnx_ir as ir
from PySide6.QtCore import QTimer, Signal
from PySide6.QtWidgets import QGridLayout, QLabel, QVBoxLayout, QWidget

from studio.core.data import Preprocessing, SampleOptions, expected_preprocessing, model_folders
from studio.core.data.download import is_url
from studio.core.data.preview import Preview, preview, takes_text
from studio.core.jobs import StudioError
from studio.core.model import TensorSpec, real_inputs
from studio.gui.background.latest import LatestJob
from studio.gui.forms import OptionsForm
from studio.gui.forms.form import TITLE_WIDTH
from studio.gui.widgets.basic import label
from studio.gui.widgets.image_views import ImageView

_PAUSE = 250  # milliseconds without typing
_PICTURE_FIELDS = ["scaling", "mean", "std", "channel_order", "picture_size", "picture_crop", "picture_layout"]
_TEXT_FIELDS = ["text", "tokenizer"]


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
        self._inputs, self._record, self._folders = list(inputs), record, list[str]()
        self._typing_address = False
        self.source = OptionsForm(SampleOptions, only=["inputs"])
        self.settings = OptionsForm(SampleOptions, only=[*_PICTURE_FIELDS, *_TEXT_FIELDS], fold_title="Preprocessing")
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
        self._folders = [*tokenizer_folders, *model_folders(model)]
        self.set_inputs([TensorSpec.of(value) for value in real_inputs(model)], expected_preprocessing(model))

    def set_inputs(self, inputs: Sequence[TensorSpec], record: Preprocessing | None) -> None:
        self._inputs, self._record = list(inputs), record
        for name in _TEXT_FIELDS:
            self.settings.show_field(name, not inputs or takes_text(inputs))
        for name in _PICTURE_FIELDS:
            self.settings.show_field(name, not takes_text(inputs))
        self._look()

    def options(self) -> SampleOptions:
        return self.settings.options(**self.source.values())

    def set_options(self, options: SampleOptions) -> None:
        self.source.set_values({"inputs": options.inputs})
        self.settings.set_values({name: getattr(options, name) for name in (*_PICTURE_FIELDS, *_TEXT_FIELDS)})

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
            self._latest.run(partial(preview, options, self._inputs, self._record, self._folders), self._show)

    def _show(self, found: Preview) -> None:
        self.picture.show_image(found.picture)
        self.picture.setVisible(found.picture is not None)
        self.summary.setText("\n".join(found.lines))
        self._preview.setVisible(bool(found.lines))

"""The picture with the model's answer, and under it the activations of the selected node."""

from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PySide6.QtGui import QDragEnterEvent, QDropEvent
from PySide6.QtWidgets import QHBoxLayout, QVBoxLayout, QWidget

from studio.core.data import SampleOptions, images
from studio.core.data.array_summary import tensor_text
from studio.core.jobs import StudioError
from studio.core.model.analysis.feature_maps import feature_maps
from studio.core.runtime import Engine
from studio.core.workflows.run import InferenceSession, RunResult, TryOptions
from studio.core.workflows.runnables import Runnable
from studio.gui.app.task_dialog import TaskDialog
from studio.gui.background.engine_cache import EngineCache, release_all
from studio.gui.background.latest import LatestJob
from studio.gui.forms import OptionsForm
from studio.gui.forms.sample_picker import TestDataBox
from studio.gui.panels.try_it.ranking import Ranking
from studio.gui.widgets import pickers
from studio.gui.widgets.basic import Banner, ElidedLabel, button, icon_button, label, without_flags
from studio.gui.widgets.image_views import ImageView, MapView, color_limit

if TYPE_CHECKING:
    from PIL.Image import Image

    from studio.gui.app.window import MainWindow

_FILTER = (
    f"Pictures and arrays ({' '.join(f'*{suffix}' for suffix in (*images.SUFFIXES, '.npy', '.npz'))});;All files (*)"
)
_INVITATION = "Drop a picture here, or choose one above."


@dataclass(frozen=True)
class _Shown:
    session: InferenceSession
    result: RunResult
    picture: "Image | None"


def _open(subject: Runnable, stack: ExitStack) -> Engine:
    return stack.enter_context(subject.open())


def _run(options: TryOptions, index: int, earlier: InferenceSession | None, engine: Engine) -> _Shown:
    is_ready = earlier and earlier.engine is engine and earlier.options is options
    session = earlier if earlier and is_ready else InferenceSession(engine, options)
    result = session.run(index % len(session.samples))
    return _Shown(session, result, session.picture(result))


def _activation(shown: _Shown, name: str, engine: Engine) -> tuple[str, np.ndarray | None]:
    session = shown.session if shown.session.engine is engine else InferenceSession(engine, shown.session.options)
    array = session.activations(shown.result.sample, [name])[name]
    return f"{name}\n{tensor_text(array)}", None if array.dtype.kind in "OUSc" else feature_maps(array)


class TryView(QWidget):
    def __init__(self, window: "MainWindow", has_canvas: bool = True) -> None:
        super().__init__(acceptDrops=True)
        self._window, self._has_canvas = window, has_canvas
        self.subject: Runnable | None = None
        self._held: list[EngineCache[Engine]] = []
        self.options: TryOptions | None = None  # None until something has been chosen to try
        self.shown: _Shown | None = None
        self._index, self._tensor = 0, ""
        self.problem, self.picture, self.ranking = Banner(), ImageView("The picture", _INVITATION), Ranking()
        self.title, self.lines = ElidedLabel(role="muted"), label(role="muted")
        self.activation_title, self.activation = label(role="muted"), MapView("Activations")
        self.previous = icon_button("mdi6.chevron-left", "Previous sample", partial(self._step, -1))
        self.next = icon_button("mdi6.chevron-right", "Next sample", partial(self._step, 1))
        top, steps = QHBoxLayout(), QHBoxLayout()
        top.addWidget(button("Picture…", self._pick_file, primary=True))
        top.addWidget(button("Folder…", self._pick_folder))
        top.addWidget(button("Settings…", self.open_settings))
        steps.addWidget(self.title, 1)
        steps.addWidget(self.previous)
        steps.addWidget(self.next)
        column = QVBoxLayout(self)
        column.addLayout(top)
        column.addWidget(self.problem)
        column.addLayout(steps)
        for part, stretch in (
            (self.picture, 1),
            (self.ranking, 0),
            (self.lines, 0),
            (self.activation_title, 0),
            (self.activation, 1),
        ):
            column.addWidget(part, stretch)
        self._runs, self._looks = LatestJob(self, interrupts=False), LatestJob(self, interrupts=False)
        self._runs.failed.connect(self._show_problem)
        self._looks.failed.connect(lambda error: self._show_activation((error.message, None)))
        self.destroyed.connect(partial(release_all, self._held))
        self._show(None)

    def set_subject(self, subject: Runnable | None, offered: Path | None = None) -> None:
        """`offered` is tried if nothing else has been chosen."""
        release_all(self._held)
        self.subject = subject
        if subject:
            self._held.append(EngineCache(partial(_open, subject)))
        if offered and self.options is None:
            self.options = TryOptions(inputs=offered)
        self._show(None)
        self._run()

    def begin(self) -> None:
        """A model that takes no picture is run at once, on made-up values."""
        model = self.subject and self.subject.model
        if self.options is None and model and not images.image_input_of(model):
            self.try_with(TryOptions())

    def try_on(self, source: Path | str) -> None:
        self.try_with((self.options or TryOptions()).replace(inputs=source, text=None))

    def try_with(self, options: TryOptions) -> None:
        self.options, self._index = options, 0
        self._run()

    def show_activation(self, tensor: str) -> None:
        if tensor != self._tensor:
            self._tensor = tensor
            self._look()

    def open_settings(self) -> None:
        dialog = _Settings(self._window, self)
        dialog.setParent(self.window(), dialog.windowFlags())
        dialog.open()

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        event.setAccepted(event.mimeData().hasUrls())

    def dropEvent(self, event: QDropEvent) -> None:
        url = event.mimeData().urls()[0]
        self.try_on(url.toLocalFile() or url.toString())

    def _pick_file(self) -> None:
        if path := pickers.pick_open(self, "Choose a picture", _FILTER):
            self.try_on(path)

    def _pick_folder(self) -> None:
        if path := pickers.pick_folder(self, "Choose a folder of pictures"):
            self.try_on(path)

    def _step(self, by: int) -> None:
        self._index += by
        self._run()

    def _run(self) -> None:
        self._runs.drop()
        self.problem.show_message("")
        if self.options and self._held:
            self.title.setText("Running…")
            earlier = self.shown.session if self.shown else None
            self._runs.run(partial(self._held[0].use, partial(_run, self.options, self._index, earlier)), self._show)

    def _show_problem(self, error: StudioError) -> None:
        self._show(None)
        self.problem.show_message(str(error), "bad")

    def _show(self, shown: _Shown | None) -> None:
        self.shown, count = shown, len(shown.session.samples) if shown else 0
        entries = shown.result.answer.ranking(shown.session.predictor.task.names) if shown else []
        self.picture.show_image(shown.picture if shown else None)
        self.picture.placeholder = "" if shown else _INVITATION
        self.ranking.show_entries(entries)
        lines = [*([] if entries else shown.result.lines[:6]), *shown.session.notes] if shown else []
        self.lines.setText(without_flags("\n".join(lines)))
        self.lines.setVisible(bool(lines))
        place = f" ({self._index % count + 1} of {count})" if count > 1 else ""
        self.title.setText(f"{shown.result.sample.name}{place}" if shown else "")
        for step in (self.previous, self.next):
            step.setVisible(count > 1)
        self._look()

    def _look(self) -> None:
        self._looks.drop()
        if self.shown and self._tensor and self._held:
            work = partial(self._held[0].use, partial(_activation, self.shown, self._tensor))
            self._looks.run(work, self._show_activation)
        else:
            self._show_activation(
                ("Click a node to see its activations." if self.shown and self._has_canvas else "", None)
            )

    def _show_activation(self, found: tuple[str, np.ndarray | None]) -> None:
        text, plane = found
        self.activation_title.setText(text)
        self.activation.show_plane(plane, 0 if plane is None else color_limit(plane))
        self.activation.setVisible(plane is not None)


class _Settings(TaskDialog):
    def __init__(self, window: "MainWindow", view: TryView) -> None:
        super().__init__(window, "Try it", "What the model is given, and how its answer is shown.", "Run")
        self._view, options = view, view.options or TryOptions()
        self.test_data = TestDataBox()
        self.test_data.set_options(SampleOptions.from_options(options))
        if view.shown:
            self.test_data.set_inputs(view.shown.session.engine.inputs, view.shown.session.engine.preprocessing)
        elif view.subject and view.subject.model:
            self.test_data.set_model(view.subject.model)
        own = {name: value for name, value in options.given().items() if name not in SampleOptions.model_fields}
        self.form = OptionsForm(TryOptions, own, exclude=SampleOptions.model_fields)
        self.body.addWidget(self.test_data)
        self.body.addWidget(self.form)

    def work(self) -> None:
        self._view.try_with(self.form.options(**self.test_data.options().given()))
        self.accept()

"""Try it's dialogs: a model's settings, and the choice of a model."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from PySide6.QtWidgets import QWidget

from studio.core.data import PreprocessingOptions, SampleOptions
from studio.core.workflows.run import TryOptions
from studio.core.workflows.runnables import Runnable, runnable
from studio.gui.app.task_dialog import TaskDialog
from studio.gui.devices.picker import DevicePicker
from studio.gui.forms import OptionsForm
from studio.gui.forms.form import titled
from studio.gui.forms.sample_picker import TestDataBox
from studio.gui.panels.comparison.side_chooser import SideChooser
from studio.gui.panels.try_it.side import Item, Side
from studio.gui.panels.try_it.trial import Trial

if TYPE_CHECKING:
    from studio.gui.app.window import MainWindow


class _ViewDialog(TaskDialog):
    def open_over(self, view: QWidget) -> None:
        """The view may be in a window of its own."""
        self.setParent(view.window(), self.windowFlags())
        self.open()


class Settings(_ViewDialog):
    """The test data is both models'. All else belongs to one of them."""

    def __init__(self, window: "MainWindow", trial: Trial, side: Side) -> None:
        intro = f"What {side.subject.title} is given here, and how its answer is shown. The model is not changed."
        super().__init__(window, "Settings of Try it", intro, "Run")
        self._trial, self._side, self._source = trial, side, trial.source or Item()
        options = side.options.replace(inputs=self._source.inputs, text=self._source.text)
        self.test_data = TestDataBox()
        self.test_data.set_options(SampleOptions.from_options(options))
        if side.subject.model:
            self.test_data.set_model(side.subject.model)
        elif side.answer:
            engine = side.answer.session.engine
            self.test_data.set_inputs(engine.inputs, engine.preprocessing, engine.hints)
        self.test_data.settings.more.set_open(bool(side.answer.result.guesses if side.answer else side.error))
        own = {name: value for name, value in options.given().items() if name not in SampleOptions.model_fields}
        self.form = OptionsForm(TryOptions, own, exclude=SampleOptions.model_fields)
        self.body.addWidget(self.test_data)
        self.device = DevicePicker(window, side.options.device)
        self.body.addLayout(titled("Run on", self.device))
        self.body.addWidget(self.form)

    def work(self) -> None:
        options = self.form.options(device=self.device.value(), **self.test_data.options().given())
        self._side.options, source = options.replace(inputs=None, text=None), Item(options.inputs, options.text)
        if source == self._trial.source:
            self._side.forget()
            self._trial.refresh()
        else:
            self._trial.try_source(source)
        self.accept()


class ModelChoice(_ViewDialog):
    def __init__(self, window: "MainWindow", title: str, intro: str, then: Callable[[Runnable], object]) -> None:
        super().__init__(window, title, intro, "Try it")
        self._then = then
        self.chooser = SideChooser(window, "Model")
        self.chooser.choose(None)
        self.body.addWidget(self.chooser)

    def work(self) -> Callable[[], Runnable] | None:
        chosen, options = self.chooser.chosen(), self.chooser.reading_options(PreprocessingOptions())
        if not self.chooser.is_allowed(PreprocessingOptions()):
            return None
        return lambda: chosen if isinstance(chosen, Runnable) else runnable(chosen, options)

    def show_result(self, result: Runnable) -> None:
        self.accept()
        self._then(result)

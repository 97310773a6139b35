"""Keeps a model's inferred shapes and problems up to date in the background."""

from collections.abc import Callable
from functools import cache, partial
from typing import TypeVar

import onnx_ir as ir
from PySide6.QtCore import QObject, QTimer, Signal

from studio.core.jobs import Job, StudioError
from studio.core.model.analysis.describe import ModelSummary, describe
from studio.core.model.analysis.validate import ModelAnalysis, Problem, analyze
from studio.core.model.formatting import ValueType
from studio.gui.background.latest import LatestJob

DEBOUNCE_MS = 120  # lets the canvas paint first, and a burst of edits count as one
SMALL_MODEL_NODES = 1000
T = TypeVar("T")


class Analysis(QObject):
    changed = Signal()  # the result went out of date, or a new one arrived

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.current = False
        self.result = ModelAnalysis()  # until `current`, that of the model before the last change
        self._model: ir.Model | None = None
        self._summarize: Callable[[], ModelSummary] | None = None
        self._latest = LatestJob(self, interrupts=False)
        self._latest.failed.connect(self._fail)
        self._timer = QTimer(self, singleShot=True, interval=DEBOUNCE_MS)
        self._timer.timeout.connect(self._analyze)

    @property
    def problems(self) -> list[Problem]:
        return self.result.problems if self.current else []

    def type_of(self, value: ir.Value) -> ValueType:
        return self.result.type_of(value)

    def summarize(self) -> Callable[[], ModelSummary]:
        """A function that summarizes the model on any thread, cached per version. Needs a current result."""
        assert self._summarize
        return self._summarize

    def invalidate(self) -> None:
        self.current = False
        self._timer.stop()
        self._latest.drop()
        self.changed.emit()

    def start(self, model: ir.Model) -> None:
        if not self.current and not self._latest.busy:
            self._model = model
            self._timer.start()

    def _analyze(self) -> None:
        if (model := self._model) is not None:
            self._latest.run(_uncancellable_if_small(model, partial(analyze, model)), self._accept)

    def _accept(self, result: ModelAnalysis) -> None:
        assert self._model
        self.result, self.current = result, True
        self._summarize = cache(_uncancellable_if_small(self._model, partial(describe, self._model, result)))
        self.changed.emit()

    def _fail(self, error: StudioError) -> None:
        self._accept(ModelAnalysis([Problem("warning", f"The model could not be checked. {error.message}")]))


def _uncancellable_if_small(model: ir.Model, work: Callable[[], T]) -> Callable[[], T]:
    """Cancelling kills the worker, and restarting it takes longer than analysing a small model."""
    return partial(Job().run, work) if len(model.graph) <= SMALL_MODEL_NODES else work

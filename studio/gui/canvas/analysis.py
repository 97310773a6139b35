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
from studio.gui.background.latest import Latest

SETTLING_MS = 120  # lets the picture come first, and a burst of edits count as one
QUICK_NODES = 1000
T = TypeVar("T")


class Analysis(QObject):
    changed = Signal()  # the findings went out of date, or new ones arrived

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.current = False
        self.findings = ModelAnalysis()  # until `current`, those of the model before the last change
        self._model: ir.Model | None = None
        self._summarize: Callable[[], ModelSummary] | None = None
        self._latest = Latest(self, interrupts=False)
        self._latest.failed.connect(self._fail)
        self._timer = QTimer(self, singleShot=True, interval=SETTLING_MS)
        self._timer.timeout.connect(self._analyze)

    @property
    def problems(self) -> list[Problem]:
        return self.findings.problems if self.current else []

    def type_of(self, value: ir.Value) -> ValueType:
        return self.findings.type_of(value)

    def summarize(self) -> Callable[[], ModelSummary]:
        """Work for another thread, which is done once for each version of the model. Needs current findings."""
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
            self._latest.run(_sparing_the_worker(model, partial(analyze, model)), self._accept)

    def _accept(self, findings: ModelAnalysis) -> None:
        assert self._model
        self.findings, self.current = findings, True
        self._summarize = cache(_sparing_the_worker(self._model, partial(describe, self._model, findings)))
        self.changed.emit()

    def _fail(self, error: StudioError) -> None:
        self._accept(ModelAnalysis([Problem("warning", f"The model could not be checked. {error.message}")]))


def _sparing_the_worker(model: ir.Model, work: Callable[[], T]) -> Callable[[], T]:
    """A cancel ends the worker. A small model is done sooner than another worker would start, so it is let finish."""
    return partial(Job().run, work) if len(model.graph) <= QUICK_NODES else work

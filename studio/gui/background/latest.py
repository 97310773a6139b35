"""Work that only matters for the newest request, done off the window's thread."""

from collections.abc import Callable
from typing import Any

from PySide6.QtCore import QObject, Signal

from studio.gui.background.jobs import RunningJob, in_background

Request = tuple[Callable[[], Any], Callable[[Any], object]]


class LatestJob(QObject):
    """Runs one function at a time. A newer request replaces any that waits, and discards the running one's result."""

    failed = Signal(object)  # a StudioError

    def __init__(self, parent: QObject, interrupts: bool = True) -> None:
        """`interrupts` also cancels the running function. That ends its worker, which is slow to start again."""
        super().__init__(parent)
        self._interrupts = interrupts
        self._wanted: Request | None = None
        self._started: Request | None = None
        self._job: RunningJob | None = None

    @property
    def busy(self) -> bool:
        return self._wanted is not None

    def run(self, work: Callable[[], Any], done: Callable[[Any], object]) -> None:
        self.drop()
        self._wanted = (work, done)
        self._start()

    def drop(self) -> None:
        self._wanted = None
        if self._job and self._interrupts:
            self._job.cancel()

    def _start(self) -> None:
        if self._job is None and (request := self._wanted) is not None:
            self._started = request
            self._job = in_background(
                self,
                request[0],
                lambda result: self._deliver(request[1], result),
                lambda error: self._deliver(self.failed.emit, error),
            )
            self._job.finished.connect(self._start_next)
            if self._interrupts:
                self.destroyed.connect(self._job.cancel)

    def _deliver(self, receiver: Callable[[Any], object], outcome: object) -> None:
        if self._wanted is self._started:
            self._wanted = None
            receiver(outcome)

    def _start_next(self) -> None:
        if self._wanted is self._started:  # stopped from outside, as when the program ends
            self._wanted = None
        self._job = self._started = None
        self._start()

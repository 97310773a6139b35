"""Runs the core's functions on threads, so that the window never waits for them."""

import contextlib
import threading
import time
from collections.abc import Callable
from typing import Any, Literal

import shiboken6
from PySide6.QtCore import QCoreApplication, QEvent, QObject, Qt, Signal

from studio.core.jobs import Cancelled, Job, StudioError, as_studio_error
from studio.core.jobs.logs import record_error

_PROGRESS_INTERVAL = 0.05  # seconds; a job may report far more often than the screen can show
_LOG_LINES = 2000
_MAX_WAIT_SECONDS = 0.03  # seconds that the window may wait, so that a quick edit shows in the next frame

_running: set["RunningJob"] = set()


class RunningJob(QObject):
    """Its signals and callbacks arrive on the window's thread."""

    progressed = Signal(str, object)  # the stage, and its fraction or None
    logged = Signal(str)
    finished = Signal()
    _arrived = Signal(object)

    def __init__(
        self,
        title: str,
        function: Callable[[], Any],
        on_done: Callable[[Any], object] | None,
        on_error: Callable[[StudioError], object] | None,
    ) -> None:
        super().__init__()
        self.title, self.stage = title, title
        self.fraction: float | None = None
        self.state: Literal["running", "done", "failed", "cancelled"] = "running"
        self.log: list[str] = []
        self.started, self.seconds = time.monotonic(), 0.0
        self._on_done, self._on_error = on_done, on_error
        self._last_report = ("", 0.0)
        self._job = Job(self._report, lambda line: self._post(lambda: self._add_to_log(line)))
        self._arrived.connect(self._deliver, Qt.ConnectionType.QueuedConnection)
        self._thread = threading.Thread(target=self._work, args=[function], name=title, daemon=True)
        _running.add(self)
        self._thread.start()

    def cancel(self) -> None:
        self._job.cancel()

    def abandon(self) -> None:
        """Cancel without calling any callback."""
        self._on_done = self._on_error = None
        self.cancel()

    def wait(self, seconds: float | None = None) -> None:
        self._thread.join(seconds)

    def finish_within(self, seconds: float = _MAX_WAIT_SECONDS) -> None:
        """Waits that long, and delivers the result at once if there is one by then."""
        self.wait(seconds)
        if not self._thread.is_alive():
            QCoreApplication.sendPostedEvents(self, QEvent.Type.MetaCall)

    def _work(self, function: Callable[[], Any]) -> None:
        try:
            result = self._job.run(function)
        except Cancelled:
            self._post(lambda: self._end("cancelled", None, None))
        except Exception as raised:
            error = as_studio_error(raised)
            record_error(error)
            self._post(lambda: self._end("failed", self._on_error, error))
        else:
            self._post(lambda: self._end("done", self._on_done, result))

    def _report(self, stage: str, fraction: float | None) -> None:
        last_stage, last_time = self._last_report
        if stage != last_stage or time.monotonic() - last_time > _PROGRESS_INTERVAL:
            self._last_report = stage, time.monotonic()
            self._post(lambda: self._show_progress(stage, fraction))

    def _post(self, action: Callable[[], None]) -> None:
        with contextlib.suppress(RuntimeError):  # the program is ending
            self._arrived.emit(action)

    def _deliver(self, action: Callable[[], None]) -> None:
        action()

    def _show_progress(self, stage: str, fraction: float | None) -> None:
        if stage != self.stage:
            self._add_to_log(stage)
        self.stage, self.fraction = stage, fraction
        self.progressed.emit(stage, fraction)

    def _add_to_log(self, line: str) -> None:
        self.log.append(line)
        del self.log[:-_LOG_LINES]
        self.logged.emit(line)

    def _end(self, state: Literal["done", "failed", "cancelled"], callback: Any, outcome: object) -> None:
        self.state, self.seconds = state, time.monotonic() - self.started
        self._on_done = self._on_error = self._job.on_progress = self._job.on_log = None
        if isinstance(outcome, StudioError) and state == "failed":
            self._add_to_log(f"{outcome}\n{outcome.details}".strip())
        try:
            if callback:
                callback(outcome)
        finally:
            self.finished.emit()
            _running.discard(self)


def in_background(
    owner: QObject,
    function: Callable[[], Any],
    on_done: Callable[[Any], object],
    on_error: Callable[[StudioError], object] | None = None,
) -> RunningJob:
    """Work that is not listed among the jobs. Nobody is called back once `owner` has been deleted."""
    return RunningJob(
        "Background work",
        function,
        lambda result: shiboken6.isValid(owner) and on_done(result),
        lambda error: on_error and shiboken6.isValid(owner) and on_error(error),
    )


def running_jobs() -> list[RunningJob]:
    return list(_running)


def stop_all_jobs(seconds: float = 10) -> None:
    """Cancels everything, and gives it time to remove its partial files."""
    jobs = running_jobs()
    for job in jobs:
        job.abandon()
    for job in jobs:
        job.wait(seconds)

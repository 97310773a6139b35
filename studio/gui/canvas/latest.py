"""Work that only matters for the newest request, done off the window's thread."""

import contextlib
import threading
from collections.abc import Callable
from typing import Any

from PySide6.QtCore import QObject, Qt, Signal

from studio.core.jobs import Cancelled, Job, explain
from studio.core.jobs.progress import logger


class Latest(QObject):
    """Runs one function at a time. A newer request replaces any that waits, and silences the one that runs."""

    failed = Signal(object)  # a StudioError
    _finished = Signal(object, object, object)

    def __init__(self, parent: QObject, interrupts: bool = True) -> None:
        """`interrupts` also cancels the running function. That ends its worker, which is slow to start again."""
        super().__init__(parent)
        self._interrupts = interrupts
        self._wanted: tuple[Callable[[], Any], Callable[[Any], object]] | None = None
        self._running: list[Job] = []
        self._finished.connect(self._deliver, Qt.ConnectionType.QueuedConnection)
        running = self._running
        self.destroyed.connect(lambda: [job.cancel() for job in running if interrupts])

    @property
    def busy(self) -> bool:
        return self._wanted is not None

    def run(self, work: Callable[[], Any], done: Callable[[Any], object]) -> None:
        self.drop()
        self._wanted = (work, done)
        if not self._running:
            self._start()

    def drop(self) -> None:
        self._wanted = None
        if self._interrupts:
            for job in self._running:
                job.cancel()

    def _start(self) -> None:
        if self._wanted is not None:
            self._running.append(Job())
            threading.Thread(target=self._work, args=(self._running[0], self._wanted), daemon=True).start()

    def _work(self, job: Job, request: tuple[Callable[[], Any], Callable[[Any], object]]) -> None:
        result = error = None
        try:
            result = job.run(request[0])
        except Cancelled:
            pass
        except Exception as failure:
            error = explain(failure)
            logger.warning("%s\n%s", error, error.details)
        with contextlib.suppress(RuntimeError):  # the widget that asked has been closed
            # Boxed, or Qt would turn lists and dictionaries into copies of its own.
            self._finished.emit(_Boxed(request), _Boxed(result), error)

    def _deliver(self, request: "_Boxed", result: "_Boxed", error: object) -> None:
        self._running.clear()
        if request.content is not self._wanted:
            self._start()
            return
        self._wanted = None
        if error is None:
            request.content[1](result.content)
        else:
            self.failed.emit(error)


class _Boxed:
    def __init__(self, content: Any) -> None:
        self.content = content

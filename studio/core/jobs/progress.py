"""Progress and cancel. Code calls `report`; whoever started it decides how that is shown."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import ParamSpec, TypeVar

from studio.core.jobs.errors import Cancelled

P = ParamSpec("P")
T = TypeVar("T")

logger = logging.getLogger("studio")
logger.addHandler(logging.NullHandler())


class Job:
    """Runs a function with somewhere to send its progress and log, and a way to stop it from another thread."""

    def __init__(
        self,
        on_progress: Callable[[str, float | None], object] | None = None,
        on_log: Callable[[str], object] | None = None,
    ) -> None:
        self.on_progress, self.on_log = on_progress, on_log
        self.cancelled = False
        self._cancel_callbacks: list[Callable[[], object]] = []
        self._lock = threading.Lock()

    def run(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        token = _current.set(self)
        try:
            return function(*args, **kwargs)
        finally:
            _current.reset(token)

    def cancel(self) -> None:
        with self._lock:
            self.cancelled = True
            for stop in self._cancel_callbacks:
                stop()

    @contextmanager
    def on_cancel(self, stop: Callable[[], object]) -> Iterator[None]:
        """While the block runs, cancelling calls `stop`."""
        with self._lock:
            if self.cancelled:
                raise Cancelled
            self._cancel_callbacks.append(stop)
        try:
            yield
        finally:
            with self._lock:
                self._cancel_callbacks.remove(stop)


_current: ContextVar[Job] = ContextVar("job")
_DEFAULT_JOB = Job()
_prefix: ContextVar[str] = ContextVar("prefix", default="")


def current_job() -> Job:
    return _current.get(_DEFAULT_JOB)


def check_cancelled() -> None:
    if current_job().cancelled:
        raise Cancelled


def report(stage: str, fraction: float | None = None) -> None:
    """Say what is being done and, if known, how much of that stage is finished. Raises `Cancelled` when asked to."""
    check_cancelled()
    if on_progress := current_job().on_progress:
        on_progress(_prefix.get() + stage, fraction)


@contextmanager
def prefixed(subject: str) -> Iterator[None]:
    """Say in each stage of the block what it is a stage of."""
    token = _prefix.set(f"{_prefix.get()}{subject} · ")
    try:
        yield
    finally:
        _prefix.reset(token)


def log(line: str) -> None:
    logger.info("%s", line)
    if on_log := current_job().on_log:
        on_log(line)

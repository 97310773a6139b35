"""Engines that a panel keeps open between clicks."""

import threading
from collections.abc import Callable
from contextlib import ExitStack
from typing import Generic, TypeVar

from studio.core.devices.remote.connection import DeviceError
from studio.core.jobs import Cancelled, WorkerFailure

T = TypeVar("T")
R = TypeVar("R")


class EngineCache(Generic[T]):
    """Opened on first use, by one background thread at a time, and again after its worker or device was lost."""

    def __init__(self, open_with: Callable[[ExitStack], T]) -> None:
        self._open_with = open_with
        self._stack, self._lock = ExitStack(), threading.RLock()
        self._opened: list[T] = []
        self._released = False

    def use(self, function: Callable[[T], R]) -> R:
        with self._lock:
            if self._released:
                raise Cancelled
            try:
                if not self._opened:
                    self._opened.append(self._open_with(self._stack))
                return function(self._opened[0])
            except (Cancelled, WorkerFailure, DeviceError):
                self._close()
                raise

    def release(self) -> None:
        """Does not wait for a use that is under way."""
        self._released = True
        threading.Thread(target=self._close, daemon=True).start()

    def _close(self) -> None:
        with self._lock:
            self._opened.clear()
            self._stack.close()


def release_all(caches: list[EngineCache[T]], destroyed: object = None) -> None:
    while caches:
        caches.pop().release()

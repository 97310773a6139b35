"""Collects Python's garbage on the window's thread: in short pauses, or else while the user does nothing.

Left to itself, Python scans every node of every open model from whichever thread happens to allocate. That freezes
the window for half a second on a large graph, and can destroy Qt objects on the wrong thread.
"""

import gc
import sys

from PySide6.QtCore import QObject, QTimer
from PySide6.QtGui import QCursor

from studio.gui.jobs import running_jobs

_INTERVAL_MS = 250
_MOST_YOUNG = 60_000  # objects that can be scanned within a frame or two
_SMALL_HEAP, _LARGE_HEAP = 600_000, 12_000_000  # in allocated blocks
_STILL_TICKS = 8


class Collector(QObject):
    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        gc.disable()
        self._heap = sys.getallocatedblocks()
        self._is_owed = False
        self._activity, self._still = (QCursor.pos(), 0), 0
        timer = QTimer(self, interval=_INTERVAL_MS)
        timer.timeout.connect(self._collect)
        timer.start()

    def expect_garbage(self) -> None:
        """A model was closed, and its memory comes back only with a full collection."""
        self._is_owed = True

    def _collect(self) -> None:
        young = gc.get_count()[0]
        activity = QCursor.pos(), young // 100  # whatever the window does makes objects
        self._still = self._still + 1 if activity == self._activity and not running_jobs() else 0
        self._activity = activity
        if young < 2000 and not self._is_owed and self._still != _STILL_TICKS:
            return
        heap = sys.getallocatedblocks()
        goes_unnoticed = self._still >= _STILL_TICKS or (heap < _SMALL_HEAP and not running_jobs())
        is_due = self._is_owed or heap > 1.25 * self._heap
        if (is_due and goes_unnoticed) or heap > max(2 * self._heap, _LARGE_HEAP):
            gc.collect()
            self._heap, self._is_owed = sys.getallocatedblocks(), False
        elif young < 2000:
            return
        elif young < _MOST_YOUNG:
            gc.collect(1)
        else:  # a model has just been read: count its objects as old without scanning them
            gc.freeze()
            gc.unfreeze()

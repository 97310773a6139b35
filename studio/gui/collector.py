"""Collects Python's garbage on the window's thread, in pauses too short to notice.

Left to itself, Python scans every node of every open model from whichever thread happens to allocate. That freezes
the window for half a second on a large graph, and can destroy Qt objects on the wrong thread.
"""

import gc
import sys

from PySide6.QtCore import QObject, QTimer

from studio.gui.jobs import running_jobs

_INTERVAL_MS = 250
_MOST_YOUNG = 60_000  # objects that can be scanned within a frame or two
_SMALL_HEAP, _LARGE_HEAP = 600_000, 6_000_000  # in allocated blocks


class Collector(QObject):
    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        gc.disable()
        self._heap = sys.getallocatedblocks()
        self._is_owed = False
        timer = QTimer(self, interval=_INTERVAL_MS)
        timer.timeout.connect(self._collect)
        timer.start()

    def expect_garbage(self) -> None:
        """A model was closed, and its memory comes back only with a full collection."""
        self._is_owed = True

    def _collect(self) -> None:
        young = gc.get_count()[0]
        if young < 2000 and not self._is_owed:
            return
        heap = sys.getallocatedblocks()
        is_cheap = heap < _SMALL_HEAP and not running_jobs()
        if self._is_owed or heap > (1.25 * self._heap if is_cheap else max(2 * self._heap, _LARGE_HEAP)):
            gc.collect()
            self._heap, self._is_owed = sys.getallocatedblocks(), False
        elif young < _MOST_YOUNG:
            gc.collect(1)
        else:  # a model has just been read: count its objects as old without scanning them
            gc.freeze()
            gc.unfreeze()

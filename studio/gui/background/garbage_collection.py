"""Gives memory back without stopping the window.

Left to itself, Python scans every node of every open model from whichever thread happens to allocate. That freezes
the window for half a second on a large graph, and can destroy Qt objects on the wrong thread. So only new objects are
scanned, and the full scan waits until the user is away. `dismantler.py` frees the bulk before then.
"""

import gc
import sys

from PySide6.QtCore import QObject, QTimer
from PySide6.QtGui import QCursor

from studio.gui.background.jobs import running_jobs

_INTERVAL_MS = 250
_FEWEST_YOUNG, _MOST_YOUNG = 2000, 60_000  # the most can be scanned within a frame or two
_LARGE_HEAP = 12_000_000  # in allocated blocks; about a gigabyte
_AWAY_TICKS = 120


class Collector(QObject):
    def __init__(self, window: QObject) -> None:
        super().__init__(window)
        gc.disable()
        self._heap = sys.getallocatedblocks()
        self._activity, self._still = (QCursor.pos(), 0), 0
        timer = QTimer(self, interval=_INTERVAL_MS)
        timer.timeout.connect(self._collect)
        timer.start()

    def _collect(self) -> None:
        young = gc.get_count()[0]
        activity = QCursor.pos(), young // 100  # whatever the window does makes objects
        self._still = self._still + 1 if activity == self._activity and not running_jobs() else 0
        is_crowded = young >= _FEWEST_YOUNG and sys.getallocatedblocks() > max(2 * self._heap, _LARGE_HEAP)
        if self._still == _AWAY_TICKS or is_crowded:
            gc.collect()
            self._heap = sys.getallocatedblocks()
        elif young >= _MOST_YOUNG:  # a model has just been read: count its objects as old without scanning them
            gc.freeze()
            gc.unfreeze()
        elif young >= _FEWEST_YOUNG:
            gc.collect(1)
        self._activity = QCursor.pos(), gc.get_count()[0] // 100

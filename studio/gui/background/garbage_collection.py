"""Runs Python's garbage collector on the GUI thread.

By default it runs on whichever thread allocates, which can destroy Qt objects on the wrong thread, and it scans every
node of every open model in the middle of an edit.
"""

import gc
import sys

from PySide6.QtCore import QObject, Qt, QTimer

from studio.gui.background.jobs import running_jobs

_INTERVAL_MS = 250
_MIN_YOUNG_OBJECTS = 2000
_MIN_HEAP_BLOCKS = 2_000_000  # about 200 MB


class GarbageCollector(QObject):
    """Collects young objects regularly, and everything on request or once the heap has doubled."""

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        gc.disable()
        self._heap_limit = _MIN_HEAP_BLOCKS
        self._is_requested = False
        timer = QTimer(self, interval=_INTERVAL_MS)
        timer.timeout.connect(self._collect)
        timer.start()

    def request_full_collection(self) -> None:
        """Collect everything once no job is running, so that the pause delays no result."""
        self._is_requested = True

    def collect_if_inactive(self, state: Qt.ApplicationState) -> None:
        """Nobody notices the pause while another program is in front."""
        if state != Qt.ApplicationState.ApplicationActive:
            self.request_full_collection()

    def _collect(self) -> None:
        has_new_objects = gc.get_count()[0] >= _MIN_YOUNG_OBJECTS
        if has_new_objects and sys.getallocatedblocks() > self._heap_limit:
            self.request_full_collection()
        if self._is_requested and not running_jobs():
            gc.collect()
            self._is_requested, self._heap_limit = False, max(2 * sys.getallocatedblocks(), _MIN_HEAP_BLOCKS)
        elif has_new_objects:
            gc.collect(1)

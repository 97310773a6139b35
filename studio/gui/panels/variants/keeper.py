"""Records what is done in a tab as variants of its project, off the window's thread."""

import collections
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, cast

from PySide6.QtCore import QObject, QTimer

from studio.core.jobs import StudioError
from studio.core.jobs.wire import resolve
from studio.core.project.project_file import Project
from studio.core.project.variants import Variant
from studio.core.project.versions import Version
from studio.gui.app.tab import Tab
from studio.gui.app.window import MainWindow
from studio.gui.background.jobs import in_background

_PAUSE_MS = 1500  # without an edit
_RECORD_VERSION = "studio.core.workflows.project.recording:record_version"  # it imports the backends
_RECORD_EXPORT = "studio.core.workflows.project.recording:record_export"


class Keeper(QObject):
    def __init__(self, window: MainWindow, tab: Tab) -> None:
        super().__init__(tab)
        self._window, self._document = window, tab.document
        self._project: Project | None = None
        self._tips: list[Version] = []  # of the branches that wait to be recorded
        self._verdicts: dict[Version, object] = {}
        self._exports_seen = 0
        self._waiting: collections.deque[Callable[[], object]] = collections.deque()
        self._lock = threading.RLock()
        self._timer = QTimer(self, singleShot=True, interval=_PAUSE_MS)
        self._timer.timeout.connect(self.flush)
        self._document.changed.connect(self._follow)
        self._document.status_changed.connect(self._follow)
        self._follow()

    @property
    def project(self) -> Project:
        """Raises `StudioError` if its file is damaged."""
        path = self._document.project_path
        if self._project is None or path not in (None, self._project.path):
            self._project = Project(path) if path else Project.of_source(self._document.loaded.source.path)
        return self._project

    def record(self, version: Version, results: Callable[[Project], dict[str, Any]] = lambda project: {}) -> None:
        """`results` gives what is known of it, and is called on another thread."""
        self._waiting.append(lambda: self._record(version, **results(self.project)))
        self.flush()

    def variant_of(self, version: Version) -> Variant:
        """For a job's thread. What waited at the last `flush` is recorded first."""
        with self._lock:
            self._drain()
            return self._record(version)

    def known_fault(self) -> str:
        """The evidence that the tab's model gives different results, if there is any."""
        for version in reversed(self._document.version.lineage()):
            if version.comparison and (verdict := version.comparison.verdict).kind != "not checked":
                return verdict.sentence if verdict.kind == "different" else ""
            with suppress(StudioError):
                contents = self.project.contents
                if (variant := contents.get(version.variant_id)) and (wrong := contents.first_different(variant)):
                    return wrong.evidence
        return ""

    def flush(self) -> None:
        self._collect()
        if self._waiting:
            in_background(self, self._drain, self._announce, self._report_failure)

    def finish(self) -> None:
        """The program is about to end, and with it every other thread."""
        self._collect()
        with suppress(StudioError, OSError):  # the recovery folder has the history too
            self._drain()

    def close(self) -> None:
        self._document.changed.disconnect(self._follow)
        self._document.status_changed.disconnect(self._follow)
        self.flush()

    def _follow(self) -> None:
        document, source = self._document, self._document.loaded.source
        tip, present = document.versions[-1], document.version
        is_work = tip.base or not (source.format.is_native or source.format.is_view_only(source))
        news = [tip] if is_work and tip.variant_id is None else []
        if is_work and present.comparison and self._verdicts.get(present) != present.comparison.verdict:
            self._verdicts[present] = present.comparison.verdict
            news.append(present)
        for version in news:
            lineage = set(version.lineage())
            self._tips = [*(each for each in self._tips if each not in lineage or each.comparison), version]
        if news or len(document.exports) > self._exports_seen:
            self._timer.start()

    def _collect(self) -> None:
        self._timer.stop()
        tips, exports = dict.fromkeys(self._tips), self._document.exports[self._exports_seen :]
        self._tips, self._exports_seen = [], len(self._document.exports)
        self._waiting += [partial(self._record, tip) for tip in tips]
        self._waiting += [partial(self._call, _RECORD_EXPORT, export) for export in exports]

    def _drain(self) -> None:
        with self._lock:
            while self._waiting:
                self._waiting.popleft()()

    def _record(self, version: Version, **results: Any) -> Variant:
        return self._call(_RECORD_VERSION, version, **results)

    def _call(self, name: str, subject: object, **results: Any) -> Variant:
        return resolve(name)(self.project, self._document, subject, **results)

    def _announce(self, _: object) -> None:
        self._window.work_recorded.emit()

    def _report_failure(self, error: StudioError) -> None:
        self._window.notify(f"Not kept in the project: {error.message}")


def keeper_of(tab: Tab) -> Keeper:
    return tab.findChild(Keeper) or Keeper(cast(MainWindow, tab.window()), tab)

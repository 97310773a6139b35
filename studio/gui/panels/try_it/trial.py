"""What is being tried: the samples, the current one, and the one or two models that answer it."""

import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from PySide6.QtCore import QObject, Signal
from PySide6.QtWidgets import QWidget

from studio.core.tasks import SCORE_THRESHOLD
from studio.core.workflows.runnables import Runnable
from studio.gui.background.latest import LatestJob
from studio.gui.panels.try_it.side import Item, Side
from studio.gui.panels.try_it.sources import files_among


class Trial(QObject):
    """It runs nothing while none of its `watchers` is in sight."""

    changed = Signal()

    def __init__(self, parent: QObject, subject: Runnable) -> None:
        super().__init__(parent)
        self.watchers: list[QWidget] = []
        self.sides: list[Side] = []
        self.source: Item | None = None  # as the user chose it
        self.files: list[Path] = []  # of a folder, or that were dropped together
        self.index, self.min_score = 0, SCORE_THRESHOLD
        self.used_at = 0.0
        self._listing = LatestJob(self)
        self._listing.failed.connect(lambda: self._show_files([]))  # running the folder says what is wrong
        self.add_side(subject)

    @property
    def first(self) -> Side:
        return self.sides[0]

    @property
    def item(self) -> Item | None:
        if self.files:
            return Item(str(self.files[self.index]))
        return self.source and Item(self.source.inputs, self.source.text, self.index)

    @property
    def busy(self) -> bool:
        return self._listing.busy or any(side.busy for side in self.sides)

    def add_side(self, subject: Runnable) -> None:
        self.sides.append(side := Side(self, subject))
        side.changed.connect(self.changed)
        self.refresh()

    def remove_second_side(self) -> None:
        for side in self.sides[1:]:
            side.close_engine()
            side.deleteLater()
        del self.sides[1:]
        self.changed.emit()

    def try_on(self, paths: Sequence[Path]) -> None:
        self.try_source(Item(str(paths[0])), paths)

    def try_source(self, source: Item, paths: Sequence[Path] = ()) -> None:
        paths = paths or ([Path(source.inputs)] if source.inputs and not source.text else [])
        self.source = source
        self._listing.drop()
        if len(paths) > 1 or any(path.is_dir() for path in paths):
            self.files, self.index = [], 0
            self._listing.run(partial(files_among, paths), self._show_files)
            self.changed.emit()
        else:
            self._show_files([])

    def take_samples_of(self, other: "Trial") -> None:
        self.source, self.files = other.source, other.files
        self.go_to(other.index)

    def go_to(self, index: int) -> None:
        self.index, self.used_at = index, time.monotonic()
        self.refresh()

    def set_min_score(self, score: float) -> None:
        self.min_score = score
        self.changed.emit()

    def refresh(self) -> None:
        if not self._listing.busy and any(watcher.isVisible() for watcher in self.watchers):
            for side in self.sides:
                side.ask(self.item)
        self.changed.emit()

    def _show_files(self, files: list[Path]) -> None:
        self.files = files
        for side in self.sides:
            side.forget()
        self.go_to(0)

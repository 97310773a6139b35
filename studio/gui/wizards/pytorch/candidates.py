"""The architectures that fit the same weights, and the means to tell which is the right one."""

from pathlib import Path

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QAbstractItemView, QHBoxLayout, QHeaderView, QTableWidgetItem, QVBoxLayout, QWidget

from studio.core.formats.pytorch.architecture_index import Candidate
from studio.core.formats.pytorch.rank_architectures import ArchitectureScore, rank_architectures
from studio.core.formats.pytorch.select_architecture import describe_candidate
from studio.core.jobs import StudioError
from studio.gui.app.window import MainWindow
from studio.gui.widgets import pickers
from studio.gui.widgets.basic import button, label, plain_tip
from studio.gui.wizards.pytorch.parts import short_table

_ANSWER = 2
_IMAGE_FILTER = "Pictures (*.png *.jpg *.jpeg *.bmp *.webp *.tif *.tiff);;All files (*)"


class CandidateList(QWidget):
    chosen = Signal(object)  # an Architecture

    def __init__(self, window: MainWindow, path: Path, candidates: list[Candidate], weights_key: str | None) -> None:
        super().__init__()
        self._window, self._path, self._weights_key = window, path, weights_key
        self.architectures = [candidate.architecture for candidate in candidates]
        rows = [
            (candidate.architecture.label, describe_candidate(candidate, candidates), "") for candidate in candidates
        ]
        self.table = short_table("Architectures that fit", ("Architecture", "How it differs", "Answer"), rows, 5)
        self.table.setSelectionMode(QAbstractItemView.SelectionMode.SingleSelection)
        self.table.horizontalHeader().setStretchLastSection(False)
        self.table.horizontalHeader().setSectionResizeMode(1, QHeaderView.ResizeMode.Stretch)
        self.table.setColumnHidden(_ANSWER, True)
        self.table.selectRow(0)
        self.table.itemSelectionChanged.connect(self._announce)
        self.status = label("Not sure which? Try them on your own data.", "muted")
        self._buttons = [
            button("Try a picture…", lambda: self._rank(pickers.pick_open(self, "Choose a picture", _IMAGE_FILTER))),
            button("Rank on a folder…", lambda: self._rank(pickers.pick_folder(self, "Choose a labelled folder"))),
        ]
        self._buttons[1].setToolTip("A folder with one subfolder of pictures for each class")
        row, column = QHBoxLayout(), QVBoxLayout(self)
        row.addWidget(self.status, 1)
        for push_button in self._buttons:
            row.addWidget(push_button)
        column.setContentsMargins(0, 0, 0, 0)
        column.addWidget(self.table)
        column.addLayout(row)

    def _announce(self) -> None:
        if selected := self.table.selectionModel().selectedRows():
            self.chosen.emit(self.architectures[selected[0].row()])

    def _rank(self, data: Path | None) -> None:
        if data is None:
            return
        path, architectures, key = self._path, self.architectures, self._weights_key
        self._set_busy(True)
        job = self._window.run_job(
            f"Trying architectures on {data.name}",
            lambda: rank_architectures(path, architectures, data, key),
            lambda scores: self._show(scores, data),
            self._failed,
        )
        job.progressed.connect(self._progressed)
        job.finished.connect(self._finished)
        self.destroyed.connect(job.abandon)

    def _progressed(self, stage: str, fraction: float | None) -> None:
        self.status.setText(f"{stage}… {fraction:.0%}" if fraction else f"{stage}…")

    def _finished(self) -> None:
        self._set_busy(False)

    def _set_busy(self, busy: bool) -> None:
        if busy:
            self.status.setText("Loading the networks…")
        for push_button in self._buttons:
            push_button.setEnabled(not busy)

    def _failed(self, error: StudioError) -> None:
        self.status.setText(str(error))

    def _show(self, scores: list[ArchitectureScore], data: Path) -> None:
        for rank, entry in enumerate(scores, 1):
            item = QTableWidgetItem(f"{rank}. {entry.answer}" if entry.score else entry.answer)
            item.setToolTip(plain_tip(item.text()))
            self.table.setItem(self.architectures.index(entry.architecture), _ANSWER, item)
        self.table.setColumnHidden(_ANSWER, False)
        self.table.resizeColumnToContents(_ANSWER)
        best = scores[0]
        if best.score is None:
            self.status.setText(f"These are the answers for {data.name}. The right network is usually the surest.")
        else:
            self.table.selectRow(self.architectures.index(best.architecture))
            self.status.setText(f"{best.architecture.label} does best on {data.name}, and is now selected.")

"""A model's flash and RAM against a microcontroller's, before it is built."""

import contextlib
from collections.abc import Callable

from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QGridLayout, QProgressBar, QWidget

from studio.core.backends.library.micro.footprint import Footprint, usage_text
from studio.core.devices.microcontrollers import BOARDS
from studio.core.formats import Source
from studio.core.jobs import StudioError
from studio.core.workflows.build import footprint_of
from studio.core.workflows.build_plan import BuildRequest
from studio.gui.background.jobs import RunningJob, in_background
from studio.gui.editing.layouts import vbox
from studio.gui.widgets.basic import Banner, label

_DEBOUNCE = 400  # milliseconds
_MEMORIES = ("Flash", "RAM")


class MemoryPanel(QWidget):
    """`request` gives the build as the form has it, and raises while that is incomplete."""

    def __init__(self, request: Callable[[], BuildRequest]) -> None:
        super().__init__()
        self._request = request
        self._job: RunningJob | None = None
        self.problem, self.hint, grid = Banner(), label("", "hint"), QGridLayout()
        self.figures = {name: label("") for name in _MEMORIES}
        self.bars = {name: QProgressBar(textVisible=False) for name in _MEMORIES}
        for column, name in enumerate(_MEMORIES):
            self.bars[name].setAccessibleName(f"{name} used")
            grid.addWidget(self.figures[name], 0, column)
            grid.addWidget(self.bars[name], 1, column)
            grid.setColumnStretch(column, 1)
        grid.setHorizontalSpacing(18)
        vbox(grid, self.hint, self.problem, on=self, spacing=4, margins=(0, 5, 0, 0))
        self._debounce = QTimer(self, singleShot=True, interval=_DEBOUNCE)
        self._debounce.timeout.connect(self._measure)

    def refresh(self) -> None:
        if self._job:
            self._job.abandon()
        for name in _MEMORIES:
            self.figures[name].setText(f"{name}: …")
            self.bars[name].reset()
        self.hint.setText("Working out what the model needs…")
        self.problem.show_message("")
        self._debounce.start()

    def _measure(self) -> None:
        self.hint.setText("What the model needs is shown once it is built.")
        with contextlib.suppress(StudioError):  # settings that are half typed; Build reports them
            request = self._request()
            if self.isVisible() and not _would_run_code(request):
                self.hint.setText("Working out what the model needs…")
                self._job = in_background(
                    self,
                    lambda: footprint_of(request),
                    lambda footprint: self._show(footprint, request.given.board),
                    lambda error: self.hint.setText(f"What the model needs is not known. {error.message}"),
                )

    def _show(self, footprint: Footprint, board_name: str | None) -> None:
        board = BOARDS.get(board_name or "")
        limits = (board.flash_bytes, board.ram_bytes) if board else (None, None)
        for name, used, there in zip(_MEMORIES, (footprint.flash_bytes, footprint.ram_bytes), limits, strict=True):
            self.figures[name].setText(f"{name}: about {usage_text(used, there)}")
            self.bars[name].setVisible(bool(there))
            self.bars[name].setValue(min(100 * used // there, 100) if there else 0)
        self.hint.setText("Your own program needs some of both too.")
        refusal = footprint.refusal(board) if board else None
        self.problem.show_message(f"{refusal.message} {refusal.advice}" if refusal else "", "bad")


def _would_run_code(request: BuildRequest) -> bool:
    source = request.model
    return isinstance(source, Source) and bool(
        source.format.consent(source, source.format.options.from_options(request.given))
    )

"""The status bar: the verdict and whether it is current, the running job, and the size of the model."""

import onnx_ir as ir
from PySide6.QtCore import Qt, QTimer, Signal
from PySide6.QtWidgets import QHBoxLayout, QStatusBar, QWidget

from studio.core.model import all_graphs
from studio.core.model.analysis.describe import weights_of
from studio.core.model.formatting import count_text, plural
from studio.core.project.document import Document
from studio.gui.background.jobs import RunningJob
from studio.gui.background.latest import LatestJob
from studio.gui.widgets import theme
from studio.gui.widgets.basic import (
    VERDICT_KINDS,
    ElidedLabel,
    IconView,
    button,
    icon_button,
    kind_icon,
    label,
    without_flags,
)
from studio.gui.widgets.progress import ProgressLine

_PROGRESS_DELAY_MS = 250  # a job that ends sooner than this shows no progress
_NOTICE_MS = 6000


class StatusBar(QStatusBar):
    check_requested = Signal()

    def __init__(self) -> None:
        super().__init__(sizeGripEnabled=False)
        self._running: list[RunningJob] = []
        self._icon, self.verdict, self.notice, self.size_label = IconView(), ElidedLabel(), label(), label(role="muted")
        self.check_button = button("Check now", self.check_requested.emit)
        self.check_button.setProperty("role", "link")
        self.check_button.setIcon(theme.icon("mdi6.play-circle-outline", "accent"))
        self._progress = ProgressLine()
        self._progress.setFixedWidth(280)
        self.stop_button = icon_button("mdi6.close", "Stop this job", self._stop)
        content = QWidget()
        content.setMinimumHeight(28)
        row = QHBoxLayout(content)
        row.setContentsMargins(8, 0, 8, 0)
        row.setSpacing(8)
        for part in (self._icon, self.verdict, self.check_button, self.notice, self._progress, self.stop_button):
            row.addWidget(part, 1 if part is self.verdict else 0)
        row.addWidget(self.size_label)
        self.addPermanentWidget(content, 1)
        for line in (self.notice, self.size_label):
            line.setWordWrap(False)
        self._notice_timer = QTimer(self, singleShot=True, interval=_NOTICE_MS)
        self._notice_timer.timeout.connect(self.notice.clear)
        self._job_timer = QTimer(self, singleShot=True, interval=_PROGRESS_DELAY_MS)
        self._job_timer.timeout.connect(self._show_job)
        self._counted: object = None
        self._counting = LatestJob(self)
        self._show_job()

    def notify(self, text: str) -> None:
        self.notice.setText(self.fontMetrics().elidedText(text, Qt.TextElideMode.ElideMiddle, 520))
        self._notice_timer.start()

    def show_document(self, document: Document | None) -> None:
        comparison = document and document.version.comparison
        stale = document is not None and not comparison and (document.can_undo or document.path is None)
        is_outdated = document is not None and document.is_outdated
        self._icon.setVisible(bool(comparison or stale or is_outdated))
        self.check_button.setVisible(stale and not is_outdated)
        if is_outdated:
            self._icon.set_icon(kind_icon("warning"))
            self.verdict.setText("Its file has changed since it was read. This tab still holds the earlier model.")
        elif comparison:
            self._icon.set_icon(kind_icon(VERDICT_KINDS[comparison.verdict.kind]))
            self.verdict.setText(without_flags(comparison.verdict.sentence))
        elif document and stale:
            self._icon.set_icon(kind_icon("warning"))
            was_sound = document.loaded.source.format.is_native or any(each.comparison for each in document.versions)
            is_changed = document.can_undo and (was_sound or document.path)
            self.verdict.setText("Changed, and not checked since." if is_changed else "Not checked yet.")
        else:
            self.verdict.setText("As opened, with no changes." if document else "")
        if (model := document and document.model) is not self._counted:
            self._counted = model
            self._counting.run(lambda: _size_text(model) if model else "", self.size_label.setText)

    def show_jobs(self, running: list[RunningJob]) -> None:
        self._running = running
        if self._progress.isHidden():
            self._job_timer.start()
        else:
            self._show_job()

    def _show_job(self) -> None:
        self._progress.setVisible(bool(self._running))
        self.stop_button.setVisible(bool(self._running))
        if self._running:
            self._progress.follow(self._running[-1])

    def _stop(self) -> None:
        for job in self._running[-1:]:
            job.cancel()


def _size_text(model: ir.Model) -> str:
    nodes, weights = sum(map(len, all_graphs(model))), sum(tensor.size for tensor in weights_of(model).values())
    return f"{plural(nodes, 'node')}   {count_text(weights)} weights"

"""A job's stage and its progress bar."""

from PySide6.QtWidgets import QProgressBar, QVBoxLayout, QWidget

from studio.gui.background.jobs import RunningJob
from studio.gui.widgets.basic import ElidedLabel


class ProgressLine(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self._job: RunningJob | None = None
        self.stage, self.bar = ElidedLabel(), QProgressBar(textVisible=False)
        self.bar.setAccessibleName("Progress")
        column = QVBoxLayout(self)
        column.setContentsMargins(0, 0, 0, 0)
        column.setSpacing(3)
        column.addWidget(self.stage)
        column.addWidget(self.bar)

    def follow(self, job: RunningJob) -> None:
        if job is not self._job:
            if self._job:
                self._job.progressed.disconnect(self._show)
            self._job = job
            job.progressed.connect(self._show)
        self._show(job.stage, job.fraction)

    def _show(self, stage: str, fraction: float | None) -> None:
        self.stage.setText(f"{stage.rstrip('.…')}…")
        self.bar.setRange(0, 0 if fraction is None else 1000)
        self.bar.setValue(int(1000 * (fraction or 0)))

"""The part of the convert wizard that asks about the source."""

from collections.abc import Collection
from typing import Any

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QVBoxLayout, QWidget

from studio.core.formats import Proposal, Source
from studio.core.jobs import StudioError
from studio.core.jobs.extras import EXTRAS, MissingExtra
from studio.gui.app.task_dialog import TaskDialog
from studio.gui.background.jobs import in_background
from studio.gui.forms import OptionsForm
from studio.gui.widgets import messages
from studio.gui.widgets.basic import Banner, clear_layout, label
from studio.gui.wizards.extras import ExtraInstaller


class SourcePage(QWidget):
    """Shows what the format proposes, and a form of its options. A subclass overrides `fill` to show more."""

    ready_changed = Signal()

    def __init__(self, wizard: TaskDialog, source: Source) -> None:
        super().__init__()
        self.wizard, self.source = wizard, source
        self.proposal: Proposal | None = None
        self.form: OptionsForm[Any] | None = None
        self.column = QVBoxLayout(self)
        self.column.setContentsMargins(0, 0, 0, 0)
        self.column.setSpacing(10)

    @property
    def ready(self) -> bool:
        """Whether Finish may be pressed."""
        return self.proposal is not None

    def inspect(self, values: dict[str, Any] | None = None) -> None:
        """Looks at the file, with `values` as its options so far, and then fills the page anew."""
        source, options = self.source, self.source.format.options(**(values or {}))
        self.proposal = self.form = None
        clear_layout(self.column)
        self.column.addWidget(label(f"Looking at {source.title}…", "muted"))
        self.ready_changed.emit()
        job = in_background(self, lambda: source.format.inspect(source, options), self._show, self.show_failure)
        self.destroyed.connect(job.cancel)

    def fill(self, proposal: Proposal) -> None:
        self.add_findings(proposal)
        self.add_form(proposal)

    def add_findings(self, proposal: Proposal) -> None:
        if proposal.summary:
            self.column.addWidget(Banner(proposal.summary))
        if proposal.warnings:
            self.column.addWidget(Banner("\n".join(proposal.warnings), "warning"))
        if proposal.obstacles:
            self.column.addWidget(Banner("\n".join(proposal.obstacles), "bad"))

    def add_form(self, proposal: Proposal, exclude: Collection[str] = ()) -> OptionsForm[Any]:
        self.form = OptionsForm(self.source.format.options, proposal.values, exclude=exclude, choices=proposal.choices)
        self.column.addWidget(self.form)
        return self.form

    def values(self) -> dict[str, Any]:
        """The options of the conversion. Raises `StudioError` if something is still to be chosen."""
        return self.form.values() if self.form else {}

    def confirm(self) -> bool:
        """Called when Finish is pressed. A last question, such as whether a program may run, goes here."""
        question = self.source.format.consent(self.source, self.source.format.options(**self.values()))
        return not question or bool(messages.ask(self, question, "", ["Run it"]))

    def converted(self) -> None:
        """Called after a conversion that succeeded."""

    def explained(self, error: StudioError) -> StudioError:
        """The error as the wizard should word it. A page may show part of it itself, such as a table."""
        return error

    def show_failure(self, error: StudioError) -> None:
        clear_layout(self.column)
        if isinstance(error, MissingExtra):
            offer = ExtraInstaller(EXTRAS[error.extra_name])
            offer.installed.connect(self.inspect)
            self.column.addWidget(offer)
        else:
            self.wizard.show_problem(error)

    def _show(self, proposal: Proposal) -> None:
        clear_layout(self.column)
        self.proposal = proposal
        self.fill(proposal)
        self.ready_changed.emit()

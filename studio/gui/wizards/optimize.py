"""The Optimize dialog."""

from collections.abc import Callable
from functools import partial
from typing import Any

from PySide6.QtCore import QEvent, QObject, Signal
from PySide6.QtWidgets import QCheckBox, QGridLayout, QWidget

from studio.core.compare.options import MaxDropOptions
from studio.core.compare.preprocessing import UnknownPreprocessing
from studio.core.jobs import StudioError
from studio.core.project.document import Document, Version
from studio.core.steps.optimize import Rewrite, Simplify
from studio.core.steps.optimize.base import MatchedNames
from studio.core.workflows.model_stats import STATS_HEADINGS, stats_rows
from studio.core.workflows.optimize import Optimized, optimize, rewrites_for
from studio.gui.app.tab import Tab
from studio.gui.app.task_dialog import TaskDialog
from studio.gui.app.window import MainWindow
from studio.gui.background.jobs import in_background
from studio.gui.forms import OptionsForm
from studio.gui.forms.sample_picker import TestDataBox
from studio.gui.widgets.basic import Banner, Collapsible, button, clear_layout, label, stats_grid
from studio.gui.widgets.progress import ProgressLine

_MARKS = "optimize"


def open_dialog(window: MainWindow) -> None:
    OptimizeDialog(window).show()  # not modal, so that the matches can be looked at on the canvas


class RewriteRow(QWidget):
    hovered = Signal()

    def __init__(self, kind: type[Rewrite], matches: list[MatchedNames], defaults: dict[str, Any]) -> None:
        super().__init__()
        self.kind, self.matches = kind, matches
        self.check = QCheckBox(kind.title)
        self.check.setAccessibleDescription(kind.description())
        self.check.setStyleSheet("font-weight: 600")
        self.count = button(f"{len(matches):,} match{'' if len(matches) == 1 else 'es'}", icon="mdi6.eye-outline")
        self.count.setProperty("role", "link")
        self.count.setToolTip("Go to the next one in the graph")
        self.count.setEnabled(any(matches))
        values = {name: value for name, value in defaults.items() if value is not None}
        self.form = OptionsForm(
            kind, values, exclude=kind.model_fields.keys() - defaults, fold_title="Mean and deviation"
        )
        self.form.setContentsMargins(0, 0 if kind is Simplify else 6, 0, 0)
        self._options = Collapsible("Choose its parts", self.form) if kind is Simplify else self.form
        details = label(kind.description(), "muted")
        grid = QGridLayout(self)
        grid.setContentsMargins(0, 0, 0, 0)
        grid.setVerticalSpacing(1)
        grid.setHorizontalSpacing(0)
        grid.setColumnMinimumWidth(0, 23)
        grid.setColumnStretch(1, 1)
        grid.addWidget(self.check, 0, 0, 1, 2)
        grid.addWidget(self.count, 0, 2)
        grid.addWidget(details, 1, 1, 1, 2)
        grid.addWidget(self._options, 2, 1, 1, 2)
        self._options.hide()
        self.check.toggled.connect(lambda chosen: self._options.setVisible(chosen and bool(defaults)))
        self.check.installEventFilter(self)
        self.installEventFilter(self)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() in (QEvent.Type.Enter, QEvent.Type.FocusIn):
            self.hovered.emit()
        return False


class OptimizeDialog(TaskDialog):
    def __init__(self, window: MainWindow) -> None:
        intro = "These rewrites apply to this model. Point at one to see its places in the graph."
        assert window.tab
        super().__init__(window, f"Optimize {window.tab.document.title}", intro, "Optimize")
        self._tab, self.document, self._canvas = window.tab, window.tab.document, window.tab.canvas
        self.rows: dict[str, RewriteRow] = {}
        self._visits, self._version, self._is_committing = 0, self.document.version, False
        self.test_data = TestDataBox()
        self.test_data.set_model(self.document.model)
        self.test_data.set_options(self._tab.test_data)
        self._test_data_fold = Collapsible("Test data for the check", self.test_data, bool(self._tab.test_data.inputs))
        self.limit = OptionsForm(MaxDropOptions, fold_title="Limit of the check")
        self.body.addWidget(self._test_data_fold)
        self.body.addWidget(self.limit)
        self.back_button.clicked.connect(self._find_matches)
        window.tab_removed.connect(self._tab_removed)
        window.tab_changed.connect(self._follow_window)
        self._tab.state_changed.connect(self._follow_window)
        self.finished.connect(lambda: self._canvas.set_marks({}, _MARKS))
        self.resize(560, self.height())
        self.move(window.geometry().right() - self.width() - 12, window.geometry().top() + 70)
        self._find_matches()

    def work(self) -> Callable[[], Optimized]:
        steps = [row.form.options() for row in self.rows.values() if row.check.isChecked()]
        if not steps:
            raise StudioError("No rewrite is chosen.", "Tick at least one.")
        max_drop = self.limit.options().max_drop
        samples = self._tab.test_data = self.test_data.options()
        return lambda: optimize(self.document, steps, samples, max_drop)

    def show_result(self, result: Optimized) -> None:
        started_from, self._version = self._version, self.document.version
        self.main_window.show_tab(self._tab)
        if started_from is not self._version:
            self.show_settings()
            self._find_matches()
            self.show_problem(StudioError("The model was changed meanwhile, so nothing was applied.", "Try again."))
            return
        self._canvas.set_marks({}, _MARKS)
        self.verdict = Banner()
        self.result_body.addWidget(self.verdict)
        if result.comparison and result.figures:
            self.verdict.show_verdict(result.comparison.verdict)
            self.result_body.addWidget(stats_grid(STATS_HEADINGS, stats_rows(result.figures)))
        for sentence in result.dropped:
            self.result_body.addWidget(Banner(sentence, "warning"))
        if result.comparison and result.comparison.verdict.kind != "different":
            self._is_committing = True
            try:
                result.commit(self.document)
            finally:
                self._version, self._is_committing = self.document.version, False
            done = [f"{version.change.summary}." for version in result.versions if version.change]
            self.result_body.addWidget(label("\n".join([*done, "Undo takes back one rewrite at a time."]), "muted"))
            self.add_result_button("Save as a recipe…", partial(self._close_and_trigger, "save-recipe"))
            self.add_result_button("Save…", partial(self._close_and_trigger, "save-as"))
        else:
            self.result_body.addWidget(label("The model is as it was.", "muted"))

    def use_preprocessing(self, question: UnknownPreprocessing, settings: dict[str, Any]) -> None:
        self.keep_preprocessing(self.document, settings)

    def go_on_from(self, document: Document, version: Version) -> None:
        self._version = version  # it has the same graph, so the matches hold
        super().go_on_from(document, version)

    def _close_and_trigger(self, action_id: str) -> None:
        window = self.main_window
        self.accept()
        window.show_tab(self._tab)
        window.action(action_id).trigger()

    def _find_matches(self) -> None:
        self._version, model = self.document.version, self.document.model
        self.run_button.setEnabled(False)
        job = in_background(self, lambda: rewrites_for(model), self._show_rewrites, self.show_problem)
        self.finished.connect(job.cancel)
        progress = ProgressLine()
        progress.follow(job)
        self._clear()
        self.body.addWidget(progress)

    def _clear(self) -> None:
        self.body.removeWidget(self._test_data_fold)
        self.body.removeWidget(self.limit)
        self._test_data_fold.hide()
        clear_layout(self.body)

    def _show_rewrites(self, found: dict[type[Rewrite], list[MatchedNames]]) -> None:
        self._clear()
        self.rows, purpose = {}, ""
        for kind, matches in found.items():
            if not matches:
                continue
            if kind.purpose != purpose:
                purpose = kind.purpose
                self.body.addWidget(label(purpose.upper(), "hint"))
            row = self.rows[kind.id] = RewriteRow(kind, matches, kind.questions(self.document.model))
            self.body.addWidget(row)
            row.check.setChecked(kind is Simplify)
            row.hovered.connect(partial(self._highlight, matches))
            row.count.clicked.connect(lambda _=False, matches=matches: self._visit(matches))
        idle = ", ".join(kind.title for kind, matches in found.items() if not matches)
        self.body.addWidget(label(f"No match in this model: {idle}." if idle else "", "hint"))
        self.body.addWidget(self._test_data_fold)
        self.body.addWidget(self.limit)
        self._test_data_fold.show()
        self.run_button.setEnabled(True)
        self._highlight(found[Simplify])

    def _highlight(self, matches: list[MatchedNames]) -> None:
        self._canvas.set_marks({name: "match" for match in matches for name in match}, _MARKS)

    def _visit(self, matches: list[MatchedNames]) -> None:
        self._highlight(matches)
        self._canvas.select_tensor(matches[self._visits % len(matches)][0])
        self._visits += 1

    def _follow_window(self) -> None:
        """Close when the tab or the version changes, since the matches belong to one version."""
        is_busy = self.job is not None and self.job.state == "running"
        is_left = self.main_window.tab is not self._tab or self.document.version is not self._version
        if is_left and not is_busy and not self._is_committing:
            self.dismiss()

    def _tab_removed(self, tab: Tab) -> None:
        if tab is self._tab:
            self.dismiss()

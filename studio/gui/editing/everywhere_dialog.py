"""Previews the blocks that are built like the edited one, and repeats the edits in them."""

from collections.abc import Callable
from functools import partial
from typing import Any

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QCheckBox, QListWidget, QListWidgetItem

from studio.core.jobs import StudioError
from studio.core.model.formatting import plural
from studio.core.model.subgraphs import first_output_name, node_label
from studio.core.project.document import Version
from studio.core.steps import edit
from studio.core.steps.edit.blocks import Match
from studio.core.steps.edit.everywhere import Blocks, latest_block_edits
from studio.gui.app.task_dialog import TaskDialog
from studio.gui.background.latest import LatestJob
from studio.gui.editing.context import EditContext
from studio.gui.editing.rows import FormRows
from studio.gui.forms.editors import ChoiceEditor
from studio.gui.widgets.basic import label

_LAYER = "everywhere"
_MAX_EDITS = 40
_REACH_LABELS = {
    0: "Only the edited nodes",
    1: "Their neighbours too",
    2: "Two nodes around them",
    4: "Four nodes around them",
    8: "Eight nodes around them",
}


def repeatable_versions(context: EditContext) -> list[Version]:
    """The latest local edits, oldest first."""
    found: list[Version] = []
    for version in context.version.lineage()[:0:-1][:_MAX_EDITS]:
        if not isinstance(version.step, edit.Edit) or any(part.whole_model for part in version.step.parts()):
            break
        found.insert(0, version)
    return found


class EverywhereDialog(TaskDialog):
    """It does not block the window, so that the marked blocks can be looked at."""

    def __init__(self, context: EditContext, versions: list[Version]) -> None:
        intro = "Repeats your latest edits in the blocks of the same structure, which are marked on the graph."
        super().__init__(context.window, edit.Everywhere.title, intro, "Repeat")
        self._context, self._versions = context, versions
        self._blocks: Blocks | None = None
        self.first = ChoiceEditor(
            {n: f"{plural(len(versions) - n, 'edit')}, from: {v.summary}" for n, v in [*enumerate(versions)][::-1]}
        )
        self.reach, self.same_sizes = ChoiceEditor(_REACH_LABELS), QCheckBox("The shapes of the weights too")
        self.reach.set_value(edit.Everywhere.model_fields["reach"].default)
        self.same_sizes.setChecked(True)
        self.found, self.list, rows = label("Looking…", "heading"), QListWidget(), FormRows()
        self.advice = label("More may be found if less must be alike.", "muted")
        self.list.setFixedHeight(150)
        self.list.setAccessibleName("Blocks")
        rows.add("Repeat", self.first)
        rows.add("Must be alike", self.reach)
        rows.add("", self.same_sizes)
        self.body.addLayout(rows)
        self.body.addWidget(self.found)
        self.body.addWidget(self.advice)
        self.body.addWidget(self.list)
        self.advice.hide()
        self.resize(520, self.height())
        self.move(context.window.geometry().right() - self.width() - 8, context.window.geometry().top() + 90)
        self._search = LatestJob(self)
        self._search.failed.connect(self._show_none)
        self.run_button.setEnabled(False)
        self._search.run(lambda: latest_block_edits([(v.base.model, v.step) for v in versions if v.base]), self._begin)
        self.list.itemChanged.connect(self._mark)
        self.list.currentRowChanged.connect(self._go_to)
        self.finished.connect(self._unmark)
        context.window.tab_changed.connect(self.close)
        context.tab.state_changed.connect(self._close_if_outdated)

    def _begin(self, count: int) -> None:
        self.first.set_value(len(self._versions) - count)
        for signal in (self.first.changed, self.reach.changed, self.same_sizes.toggled):
            signal.connect(self._find_blocks)
        self._find_blocks()

    @property
    def _base(self) -> Version:
        base = self._versions[self.first.value()].base
        assert base
        return base

    def _step(self, **more: Any) -> edit.Everywhere:
        steps = [version.step for version in self._versions[self.first.value() :]]
        return edit.Everywhere(steps=steps, reach=self.reach.value(), same_sizes=self.same_sizes.isChecked(), **more)

    def _find_blocks(self) -> None:
        step, base = self._step(), self._base
        self.run_button.setEnabled(False)
        self._search.run(lambda: step.find_blocks(base.model), self._show_blocks)

    def _show_none(self, error: StudioError) -> None:
        self._show_blocks(None)
        self.show_problem(error)

    def _show_blocks(self, blocks: Blocks | None) -> None:
        self._blocks = None
        self.problem.show_message("")
        self.list.clear()
        for match in blocks.others if blocks else ():
            assert blocks
            item = QListWidgetItem(node_label(blocks.root(match)))
            item.setCheckState(Qt.CheckState.Checked)
            self.list.addItem(item)
        self._blocks, count = blocks, self.list.count()
        self.found.setText(f"{plural(count, 'other block')} found" if count else "No other block is built like it")
        self.advice.setVisible(
            blocks is not None and not count and bool(self.reach.value() or self.same_sizes.isChecked())
        )
        self._mark()

    def _matches(self, blocks: Blocks, state: Qt.CheckState) -> list[Match]:
        return [match for row, match in enumerate(blocks.others) if self.list.item(row).checkState() == state]

    def _mark(self) -> None:
        blocks, names = self._blocks, []
        if blocks is not None:
            chosen = self._matches(blocks, Qt.CheckState.Checked)
            names = [first_output_name(match[node]) for match in chosen for node in blocks.anchors]
        self._context.canvas.set_marks(dict.fromkeys(names, "match"), _LAYER)
        self.run_button.setEnabled(bool(names))

    def _unmark(self) -> None:
        if self._context.tab in self.main_window.tabs:
            self._context.canvas.set_marks({}, _LAYER)

    def _go_to(self, row: int) -> None:
        if self._blocks is not None and row >= 0:
            self._context.canvas.select_tensor(first_output_name(self._blocks.root(self._blocks.others[row])))

    def _close_if_outdated(self) -> None:
        if not self._context.is_current:
            self.close()

    def work(self) -> Callable[[], Version]:
        blocks, base = self._blocks, self._base
        assert blocks
        left_out = [blocks.root(match) for match in self._matches(blocks, Qt.CheckState.Unchecked)]
        skip = {"skip": edit.node_addresses(blocks.model, left_out)} if left_out else {}
        return partial(self._context.document.prepare, self._step(**skip), base)

    def show_result(self, result: Version) -> None:
        self.accept()
        self._context.document.commit(result, replacing=True)
        self.main_window.notify(result.summary)

"""Shows on the canvas what deleting a branch would take with it, and asks."""

import onnx_ir as ir
from PySide6.QtCore import Qt
from PySide6.QtGui import QKeyEvent

from studio.core.layout.tags import Tags
from studio.core.model.formatting import plural
from studio.core.model.subgraphs import first_output_name
from studio.core.steps import edit
from studio.core.steps.edit.removal import Branch, find_branch
from studio.core.steps.edit.workspace import listed
from studio.gui.editing.context import EditContext
from studio.gui.widgets.basic import Banner, button

_LAYER = "branch"


class BranchPreview(Banner):
    """A bar above the canvas, so that the graph can be looked through before answering."""

    def __init__(self, context: EditContext, nodes: list[ir.Node]) -> None:
        branch = find_branch(context.query, nodes)
        super().__init__(_question(branch, context.canvas.view.tags), "warning")
        self._context, self._step = context, edit.RemoveBranch(nodes=context.node_refs(nodes))
        for earlier in context.tab.findChildren(BranchPreview):
            earlier.dismiss()
        self.delete_button = button("Delete", self._delete, primary=True)
        self.delete_button.setAutoDefault(True)
        self.row.addWidget(button("Cancel", self.dismiss))
        self.row.addWidget(self.delete_button)
        names = [*map(first_output_name, branch.nodes), *(value.name or "" for value in branch.lost_inputs)]
        context.canvas.set_marks(dict.fromkeys(names, "doomed"), _LAYER)
        context.canvas.view.scene_changed.connect(self._dismiss_if_outdated)
        context.tab.column.insertWidget(0, self)
        self.show()
        self.delete_button.setFocus()

    def dismiss(self) -> None:
        if not self.isHidden():
            self._context.canvas.set_marks({}, _LAYER)
            self._context.canvas.setFocus()
            self.hide()
            self.deleteLater()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        self.dismiss() if event.key() == Qt.Key.Key_Escape else super().keyPressEvent(event)

    def _dismiss_if_outdated(self) -> None:
        if not self._context.is_current:
            self.dismiss()

    def _delete(self) -> None:
        self.dismiss()
        self._context.apply(self._step)


def _question(branch: Branch, tags: Tags) -> str:
    ends = [value.name for value in (*branch.lost_inputs, *branch.lost_outputs)]
    drawn = sum(node.op_type != "Constant" and node not in tags.of_node for node in branch.nodes) or len(branch.nodes)
    parts = [f"Delete the {plural(drawn, 'marked node')}?"]
    if ends:
        parts.append(f"The model loses {listed(ends)}.")
    if branch.new_outputs:
        parts.append(f"It will end at {listed(value.name for value in branch.new_outputs)}.")
    if branch.disconnected:
        parts.append(f"{plural(len(branch.disconnected), 'other node')} will lose an input.")
    return " ".join(parts)

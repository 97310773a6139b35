"""The small dialogs that each ask for one edit."""

from collections.abc import Callable, Mapping
from typing import Any

import onnx_ir as ir
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QCheckBox, QTableWidgetItem

from studio.core.jobs import StudioError
from studio.core.model.formatting import constant_tensor, tensor_type
from studio.core.model.operators import input_name
from studio.core.model.subgraphs import node_label
from studio.core.project.document import Version
from studio.core.steps import Step, edit
from studio.core.steps.edit.fragments import boundary_values
from studio.gui.app.task_dialog import TaskDialog
from studio.gui.canvas.selection import Use
from studio.gui.editing import tag_edits
from studio.gui.editing.context import EditContext
from studio.gui.editing.fields import TYPE_NAMES, is_text_editable, to_text
from studio.gui.editing.operand_editor import OperandEditor, ValueNames, as_operands
from studio.gui.editing.rows import FormRows
from studio.gui.forms import OptionsForm
from studio.gui.forms.editors import Editor
from studio.gui.widgets.basic import label, table

_SHOWN_NUMBERS = 32


class EditDialog(TaskDialog):
    """A subclass supplies `step`. Errors are shown in the dialog, which keeps what was typed."""

    def __init__(
        self, context: EditContext, title: str, intro: str = "", verb: str = "Apply", select: bool = False
    ) -> None:
        super().__init__(context.window, title, intro, verb)
        self.context, self._selects = context, select

    def step(self) -> Step | None:
        """None if nothing was changed."""
        raise NotImplementedError

    def work(self) -> Callable[[], Version] | None:
        if (step := self.step()) is None:
            self.accept()
            return None
        return self.context.prepare_job(step)

    def start(self) -> None:
        super().start()
        if self.job and self.job.state == "running":
            self.job.finish_within()

    def show_result(self, result: Any) -> None:
        self.accept()
        self.context.commit(result, self._selects)


class FormDialog(EditDialog):
    """The step's own form, without the options in `fixed`."""

    def __init__(
        self,
        context: EditContext,
        step: type[edit.Edit],
        fixed: Mapping[str, Any],
        values: Mapping[str, Any] | None = None,
        intro: str = "",
    ) -> None:
        super().__init__(context, step.title, intro or step.description())
        self._fixed = {name: value for name, value in fixed.items() if value not in (None, ())}
        self.form = OptionsForm(step, values, exclude=fixed.keys(), model=context.model, choices={"dtype": TYPE_NAMES})
        self.body.addWidget(self.form)
        if first := self.form.findChild(Editor):
            first.setFocus(Qt.FocusReason.TabFocusReason)  # so that typing replaces what it holds

    def step(self) -> Step | None:
        return self.form.options(**self._fixed)


def edit_weight(context: EditContext, value: ir.Value, step: type[edit.Edit], **values: Any) -> None:
    tensor, target = constant_tensor(value), context.ask_weight_scope(value)
    if tensor is None or target is None:
        return
    if step is edit.InvertInitializer:
        context.apply(step(**target))
        return
    intro = f"{value.name} is {tensor_type(tensor)}. {step.description()}"
    dialog = FormDialog(context, step, {"only_for": None, **target}, values, intro)
    if step is edit.ReplaceInitializer and tensor.size <= _SHOWN_NUMBERS and is_text_editable(tensor):
        dialog.form.editor("values").line.setPlaceholderText(to_text(tensor))
    dialog.open()


class ConnectDialog(EditDialog):
    """Rewires by name, for ends that are too far apart to drag between. `target` is an input or an output."""

    def __init__(self, context: EditContext, target: Use | ir.Value) -> None:
        if isinstance(target, Use):
            is_input, title, what = True, input_name(*target), f"{node_label(target.node)} is to read"
        else:
            is_input, title, what = False, "Value", f"“{target.name}” is to give"
        super().__init__(context, "Connect", f"Choose what {what}.", "Connect")
        self._target, self.operand, rows = target, OperandEditor(ValueNames(context), title, is_input), FormRows()
        rows.add(title, self.operand)
        self.body.addLayout(rows)
        self.operand.setFocus()

    def step(self) -> Step:
        context, target, given = self.context, self._target, self.operand.value()
        if given is None:
            raise StudioError("Nothing is chosen.", "Choose a value from the list.")
        if not isinstance(target, Use):
            assert isinstance(given, ir.Value)
            return edit.ConnectOutput(output=context.value_ref(target), value=context.value_ref(given))
        node, index = target
        inputs = [*node.inputs[:index], given, *node.inputs[index + 1 :]]
        operand = as_operands(context, context.schema(node.domain, node.op_type), inputs)[index]
        return tag_edits.connect_step(context, target, operand, given if isinstance(given, ir.Value) else None)


class OuterValueDialog(FormDialog):
    """For a step in a body that needs one value from `graph`, as its option `option`."""

    def __init__(
        self, context: EditContext, step: type[edit.Edit], fixed: Mapping[str, Any], option: str, graph: ir.Graph | None
    ) -> None:
        super().__init__(context, step, {**fixed, option: None})
        field, rows = step.model_fields[option], FormRows()
        self._option, self.operand = option, OperandEditor(ValueNames(context, graph), field.title or "", False)
        rows.add(field.title or "", self.operand, field.description or "")
        self.body.insertLayout(0, rows)

    def step(self) -> Step:
        value = self.operand.value()
        return self.form.options(
            **self._fixed, **{self._option: (isinstance(value, ir.Value) and self.context.value_ref(value)) or None}
        )


class ExtractDialog(FormDialog):
    def __init__(self, context: EditContext) -> None:
        nodes, value = context.canvas.selected_with_hidden(), context.canvas.selected_value()
        chosen = set(nodes)
        inputs, outputs = boundary_values([node for node in context.graph if node in chosen])
        outputs += [] if value is None else [value]
        ends = {"inputs": [each.name for each in inputs], "outputs": [each.name for each in outputs]}
        super().__init__(context, edit.Extract, {}, ends)
        self.new_tab = QCheckBox("Open the part in a new tab, and leave this model as it is")
        self.new_tab.setChecked(True)
        self.body.addWidget(self.new_tab)

    def step(self) -> Step:
        visible, typed = self.context.visible_values(), self.form.values()
        ends = {
            side: [self.context.value_ref(visible[name]) if name in visible else name for name in names]
            for side, names in typed.items()
            if names
        }
        return edit.Extract(**ends)

    def show_result(self, result: Any) -> None:
        if self.new_tab.isChecked():
            self.accept()
            self.main_window.add_document(self.context.document.branch(result))
        else:
            super().show_result(result)


class MetadataDialog(FormDialog):
    def __init__(self, context: EditContext) -> None:
        model = context.model
        fields = [name for name in edit.SetMetadata.model_fields if name not in ("graph_name", "entries")]
        self._before = {"graph_name": model.graph.name, **{name: getattr(model, name) for name in fields}}
        super().__init__(context, edit.SetMetadata, {"entries": None}, self._before)
        self.entries = table(["Key", "Value"], [*model.metadata_props.items(), ("", "")])
        self.entries.setEditTriggers(self.entries.EditTrigger.AllEditTriggers)
        self.entries.setSelectionBehavior(self.entries.SelectionBehavior.SelectItems)
        self.entries.setShowGrid(True)
        self.entries.setColumnWidth(0, 220)
        self.entries.setFixedHeight(150)
        self.entries.setAccessibleName("Entries")
        self.entries.itemChanged.connect(self._keep_an_empty_row)
        self.body.addWidget(label("Entries. Type in the empty row to add one, and clear a key to remove it.", "muted"))
        self.body.addWidget(self.entries)

    def _keep_an_empty_row(self, item: QTableWidgetItem) -> None:
        if item.row() == self.entries.rowCount() - 1 and item.text():
            self.entries.insertRow(self.entries.rowCount())

    def step(self) -> Step | None:
        self.run_button.setFocus()  # ends the typing in a cell
        typed, present = self.form.values(), self.context.model.metadata_props
        changes = {
            name: typed.get(name, 0 if name == "model_version" else "")
            for name, before in self._before.items()
            if (typed.get(name) or None) != (before or None)
        }
        cells = [[self.entries.item(row, column) for column in (0, 1)] for row in range(self.entries.rowCount())]
        wanted = {key.text(): text.text() if text else "" for key, text in cells if key and key.text().strip()}
        entries = {key: wanted.get(key) for key in {**present, **wanted} if wanted.get(key) != present.get(key)}
        changes |= {"entries": entries} if entries else {}
        return edit.SetMetadata(**changes) if changes else None

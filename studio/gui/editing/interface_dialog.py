"""The model's inputs and outputs as two lists, to rename, retype, reorder, add and remove."""

import onnx_ir as ir
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QLineEdit, QWidget

from studio.core.jobs import StudioError
from studio.core.model import InputShape, real_inputs
from studio.core.model.formatting import ValueType, shape_text
from studio.core.model.specs import parse_shape
from studio.core.steps import Step, edit
from studio.gui.editing.context import EditContext
from studio.gui.editing.dialogs import EditDialog
from studio.gui.editing.fields import TYPE_NAMES
from studio.gui.editing.layouts import vbox
from studio.gui.forms.editors import ChoiceEditor, Editor, TextEditor
from studio.gui.widgets.basic import button, icon_button, label

_INFERRED = "as computed"


class InterfaceRow(Editor):
    """One input or output. `original` is None for one that is being added."""

    def __init__(self, original: ir.Value | None, value_type: ValueType, is_input: bool, names: list[str]) -> None:
        self.original, self.value_type = original, value_type
        self.name = TextEditor(names, "name" if is_input else "the value to give out")
        self.dtype = ChoiceEditor({each: each or _INFERRED for each in (value_type.dtype, *TYPE_NAMES)})
        self.shape = QLineEdit(shape_text(value_type.shape))
        self.shape.setEnabled(is_input)
        super().__init__(self.name, self.dtype, self.shape)
        self.name.set_value(original.name if original else "")
        self.shape.setPlaceholderText("shape, as in 1x3x224x224" if is_input else _INFERRED)
        self.dtype.setFixedWidth(124)
        for index, (part, title) in enumerate(
            ((self.name.line, "Name"), (self.dtype.combo, "Type"), (self.shape, "Shape"))
        ):
            part.setAccessibleName(title)
            self.box.setStretch(index, index != 1)

    @property
    def typed_name(self) -> str:
        kept = self.original is not None and self.name.line.text() == self.original.name
        return self.name.line.text() if kept else self.name.value() or ""

    def new_shape(self) -> tuple[int | str, ...] | None:
        text = self.shape.text()
        try:
            return None if text == shape_text(self.value_type.shape) else parse_shape(text.replace("scalar", ""))
        except ValueError as error:
            raise StudioError(f"The shape of “{self.typed_name}” cannot be used: {error}.") from error


class InterfaceList(QWidget):
    def __init__(self, context: EditContext, is_input: bool) -> None:
        super().__init__()
        self._context, self._is_input = context, is_input
        self.before = real_inputs(context.model) if is_input else list(dict.fromkeys(context.model.graph.outputs))
        self.rows: list[InterfaceRow] = []
        self._column = vbox(label("Inputs" if is_input else "Outputs", "heading"), on=self)
        adder = button(f"Add an {'input' if is_input else 'output'}", lambda: self.add().setFocus(), icon="mdi6.plus")
        self._column.addWidget(adder, 0, Qt.AlignmentFlag.AlignLeft)
        for original in self.before:
            self.add(original)

    def add(self, original: ir.Value | None = None) -> InterfaceRow:
        value_type = (
            self._context.canvas.analysis.type_of(original)
            if original
            else ValueType("float32" if self._is_input else "")
        )
        names = [] if original or self._is_input else list(self._context.visible_values(self._context.model.graph))
        row = InterfaceRow(original, value_type, self._is_input, names)
        row.box.addWidget(icon_button("mdi6.arrow-up", "Move up", lambda: self._move(row, -1)))
        row.box.addWidget(icon_button("mdi6.arrow-down", "Move down", lambda: self._move(row, 1)))
        row.box.addWidget(icon_button("mdi6.trash-can-outline", "Remove", lambda: self._remove(row)))
        self.rows.append(row)
        self._column.insertWidget(len(self.rows), row)
        return row

    def _move(self, row: InterfaceRow, by: int) -> None:
        position = min(max(self.rows.index(row) + by, 0), len(self.rows) - 1)
        self.rows.remove(row)
        self.rows.insert(position, row)
        self._column.removeWidget(row)
        self._column.insertWidget(position + 1, row)

    def _remove(self, row: InterfaceRow) -> None:
        self.rows.remove(row)
        row.hide()
        row.deleteLater()

    def edits(self) -> list[edit.Edit]:
        """Additions come first, since removing an output takes away the nodes that only it needs."""
        rows = [row for row in self.rows if row.original or row.typed_name]
        added, kept = [row for row in rows if row.original is None], {row.original: row for row in rows if row.original}
        remove = edit.RemoveInput if self._is_input else edit.RemoveOutput
        edits = [self._addition(row) for row in added]
        edits += [remove(value=original.name) for original in self.before if original not in kept]
        edits += [
            edit.RenameValue(value=original.name, to=row.typed_name)
            for original, row in kept.items()
            if row.typed_name != original.name
        ]
        reshaped = []
        for row in rows if not self._is_input else kept.values():
            name, shape = row.typed_name, row.new_shape()
            other_rank = shape is not None and len(shape) != len(row.value_type.shape or shape)
            if row.dtype.value() != row.value_type.dtype or other_rank:
                more = {"shape": row.shape.text().replace("scalar", "")} if other_rank else {}
                edits.append(edit.SetType(value=name, dtype=row.dtype.value(), **more))
            if shape is not None and not other_rank:
                reshaped.append(InputShape(name, shape))
        edits += [edit.SetInputShapes(inputs=reshaped)] if reshaped else []
        if rows != [*(kept[original] for original in self.before if original in kept), *added]:
            side = "inputs" if self._is_input else "outputs"
            edits.append(edit.Reorder(side=side, order=[row.typed_name for row in rows]))
        return edits

    def _addition(self, row: InterfaceRow) -> edit.Edit:
        if self._is_input:
            return edit.AddInput(input=InputShape(row.typed_name, row.new_shape(), row.dtype.value()))
        return edit.AddOutput(value=row.typed_name)


class InterfaceDialog(EditDialog):
    def __init__(self, context: EditContext) -> None:
        intro = (
            "A word in place of a size leaves that size open. A changed type gets a Cast, so the nodes work as before."
        )
        super().__init__(context, "Inputs and outputs", intro)
        self.inputs, self.outputs = InterfaceList(context, is_input=True), InterfaceList(context, is_input=False)
        self.body.addWidget(self.inputs)
        self.body.addWidget(self.outputs)
        self.resize(760, self.height())

    def step(self) -> Step | None:
        edits = [*self.outputs.edits(), *self.inputs.edits()]
        return edit.Several(steps=edits) if len(edits) > 1 else next(iter(edits), None)

"""The model's inputs and outputs as two lists, to rename, retype, reorder, add and remove."""

import onnx_ir as ir
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QLineEdit, QVBoxLayout, QWidget

from studio.core.jobs import StudioError
from studio.core.model import InputShape, real_inputs
from studio.core.model.formatting import ValueType, shape_text
from studio.core.model.specs import parse_shape
from studio.core.steps import Step, edit
from studio.gui.editing.context import EditContext
from studio.gui.editing.dialogs import EditDialog
from studio.gui.editing.fields import TYPE_NAMES
from studio.gui.forms.editors import ChoiceEditor, Editor, TextEditor
from studio.gui.widgets.basic import button, icon_button, label

_AS_IT_IS = "as computed"


class EndRow(Editor):
    """One input or output. `end` is None for one that is being added."""

    def __init__(self, end: ir.Value | None, kind: ValueType, is_input: bool, names: list[str]) -> None:
        self.end, self.kind = end, kind
        self.name = TextEditor(names, "name" if is_input else "the value to give out")
        self.dtype = ChoiceEditor({each: each or _AS_IT_IS for each in (kind.dtype, *TYPE_NAMES)})
        self.shape = QLineEdit(shape_text(kind.shape))
        self.shape.setEnabled(is_input)
        super().__init__(self.name, self.dtype, self.shape)
        self.name.set_value(end.name if end else "")
        self.shape.setPlaceholderText("shape, as in 1x3x224x224" if is_input else _AS_IT_IS)
        self.dtype.setFixedWidth(124)
        for index, (part, title) in enumerate(
            ((self.name.line, "Name"), (self.dtype.combo, "Type"), (self.shape, "Shape"))
        ):
            part.setAccessibleName(title)
            self.box.setStretch(index, index != 1)

    @property
    def typed_name(self) -> str:
        kept = self.end is not None and self.name.line.text() == self.end.name
        return self.name.line.text() if kept else self.name.value() or ""

    def new_shape(self) -> tuple[int | str, ...] | None:
        text = self.shape.text()
        try:
            return None if text == shape_text(self.kind.shape) else parse_shape(text.replace("scalar", ""))
        except ValueError as error:
            raise StudioError(f"The shape of “{self.typed_name}” cannot be used: {error}.") from error


class EndList(QWidget):
    def __init__(self, bench: EditContext, is_input: bool) -> None:
        super().__init__()
        self._bench, self._is_input = bench, is_input
        self.before = real_inputs(bench.model) if is_input else list(dict.fromkeys(bench.model.graph.outputs))
        self.rows: list[EndRow] = []
        self._column = QVBoxLayout(self)
        self._column.setContentsMargins(0, 0, 0, 0)
        self._column.addWidget(label("Inputs" if is_input else "Outputs", "heading"))
        adder = button(f"Add an {'input' if is_input else 'output'}", lambda: self.add().setFocus(), icon="mdi6.plus")
        self._column.addWidget(adder, 0, Qt.AlignmentFlag.AlignLeft)
        for end in self.before:
            self.add(end)

    def add(self, end: ir.Value | None = None) -> EndRow:
        kind = self._bench.canvas.analysis.type_of(end) if end else ValueType("float32" if self._is_input else "")
        names = [] if end or self._is_input else list(self._bench.visible_values(self._bench.model.graph))
        row = EndRow(end, kind, self._is_input, names)
        row.box.addWidget(icon_button("mdi6.arrow-up", "Move up", lambda: self._move(row, -1)))
        row.box.addWidget(icon_button("mdi6.arrow-down", "Move down", lambda: self._move(row, 1)))
        row.box.addWidget(icon_button("mdi6.trash-can-outline", "Remove", lambda: self._remove(row)))
        self.rows.append(row)
        self._column.insertWidget(len(self.rows), row)
        return row

    def _move(self, row: EndRow, by: int) -> None:
        place = min(max(self.rows.index(row) + by, 0), len(self.rows) - 1)
        self.rows.remove(row)
        self.rows.insert(place, row)
        self._column.removeWidget(row)
        self._column.insertWidget(place + 1, row)

    def _remove(self, row: EndRow) -> None:
        self.rows.remove(row)
        row.hide()
        row.deleteLater()

    def edits(self) -> list[edit.Edit]:
        """Additions come first, since removing an output takes away the nodes that only it needs."""
        rows = [row for row in self.rows if row.end or row.typed_name]
        added, kept = [row for row in rows if row.end is None], {row.end: row for row in rows if row.end}
        remove = edit.RemoveInput if self._is_input else edit.RemoveOutput
        edits = [self._addition(row) for row in added]
        edits += [remove(value=end.name) for end in self.before if end not in kept]
        edits += [
            edit.RenameValue(value=end.name, to=row.typed_name)
            for end, row in kept.items()
            if row.typed_name != end.name
        ]
        reshaped = []
        for row in rows if not self._is_input else kept.values():
            name, shape = row.typed_name, row.new_shape()
            other_rank = shape is not None and len(shape) != len(row.kind.shape or shape)
            if row.dtype.value() != row.kind.dtype or other_rank:
                more = {"shape": row.shape.text().replace("scalar", "")} if other_rank else {}
                edits.append(edit.SetType(value=name, dtype=row.dtype.value(), **more))
            if shape is not None and not other_rank:
                reshaped.append(InputShape(name, shape))
        edits += [edit.SetInputShapes(inputs=reshaped)] if reshaped else []
        if rows != [*(kept[end] for end in self.before if end in kept), *added]:
            side = "inputs" if self._is_input else "outputs"
            edits.append(edit.Reorder(side=side, order=[row.typed_name for row in rows]))
        return edits

    def _addition(self, row: EndRow) -> edit.Edit:
        if self._is_input:
            return edit.AddInput(input=InputShape(row.typed_name, row.new_shape(), row.dtype.value()))
        return edit.AddOutput(value=row.typed_name)


class InterfaceDialog(EditDialog):
    def __init__(self, bench: EditContext) -> None:
        intro = (
            "A word in place of a size leaves that size open. A changed type gets a Cast, so the nodes work as before."
        )
        super().__init__(bench, "Inputs and outputs", intro)
        self.inputs, self.outputs = EndList(bench, is_input=True), EndList(bench, is_input=False)
        self.body.addWidget(self.inputs)
        self.body.addWidget(self.outputs)
        self.resize(760, self.height())

    def step(self) -> Step | None:
        edits = [*self.outputs.edits(), *self.inputs.edits()]
        return edit.Several(steps=edits) if len(edits) > 1 else next(iter(edits), None)

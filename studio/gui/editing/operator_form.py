"""The form of one operator, made from its schema."""

import re
from typing import Any

import onnx_ir as ir
from onnx.defs import OpSchema
from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QWidget

from studio.core.model.operators import attribute_kind
from studio.core.steps.edit import Constant
from studio.core.steps.edit.operands import parameter_at
from studio.gui.editing.fields import IntegerEditor, attribute_editor, attribute_value
from studio.gui.editing.layouts import vbox
from studio.gui.editing.operand_editor import OperandEditor, ValueNames
from studio.gui.editing.rows import FormRows
from studio.gui.forms.editors import Editor
from studio.gui.widgets.basic import button, label

_OPTION = OpSchema.FormalParameterOption


class OperatorForm(QWidget):
    """`replacing` is the node that is being replaced, whose attributes the form starts from."""

    changed = Signal()

    def __init__(
        self, schema: OpSchema | None, names: ValueNames, given: list[ir.Value | None], replacing: ir.Node | None = None
    ) -> None:
        super().__init__()
        self._schema, self._names, self._input_rows = schema, names, FormRows()
        self.inputs: list[OperandEditor] = []
        self.attributes: dict[str, Editor] = {}
        self.results: IntegerEditor | None = None
        column = vbox(on=self, spacing=4)
        listed = len(schema.inputs) if schema else 1
        is_list = schema is None or (listed > 0 and schema.inputs[-1].option == _OPTION.Variadic)
        if listed:
            column.addWidget(label("Inputs", "heading"))
            column.addLayout(self._input_rows)
        for index in range(max(listed + (replacing is None and listed == 1), len(given)) if is_list else listed):
            editor = self._add_input()
            if index < len(given) and given[index] is not None:
                editor.set_value(given[index])
        if is_list:
            another = button("Another input", lambda: self._add_input().setFocus(), icon="mdi6.plus")
            column.addWidget(another, 0, Qt.AlignmentFlag.AlignRight)
        rows = FormRows()
        self._add_attributes(rows, replacing)
        if replacing is None and (schema is None or schema.min_output != schema.max_output):
            self.results = IntegerEditor()
            self.results.set_value(2 if schema and schema.name == "Split" else None)
            self.results.changed.connect(self.changed)
            rows.add("Results", self.results, "How many results it gives.")
        if not rows.isEmpty():
            column.addWidget(label("Attributes", "heading"))
            column.addLayout(rows)
        self._initial = {name: editor.value() for name, editor in self.attributes.items()}

    def _add_input(self) -> OperandEditor:
        index = len(self.inputs)
        parameter = parameter_at(self._schema.inputs, index) if self._schema else None
        title = f"input {index + 1}" if parameter is None else parameter.name
        if self._schema and parameter and parameter.option == _OPTION.Variadic:
            title = f"{title} {index - len(self._schema.inputs) + 2}"
        editor = OperandEditor(self._names, title)
        editor.configure_for(parameter)
        editor.changed.connect(self.changed)
        described = parameter is not None and self._schema is not None and index < len(self._schema.inputs)
        self._input_rows.add(title, editor, _about(parameter) if parameter and described else "")
        self.inputs.append(editor)
        return editor

    def _add_attributes(self, rows: FormRows, replacing: ir.Node | None) -> None:
        if self._schema is None:
            return
        for name, spec in sorted(self._schema.attributes.items(), key=lambda item: (not item[1].required, item[0])):
            kept = replacing.attributes.get(name) if replacing is not None else None
            kept = kept if kept is not None and kept.type == attribute_kind(spec) else None
            if editor := attribute_editor(self._schema.name, name, kept, spec):
                editor.changed.connect(self.changed)
                rows.add(f"{name} (needed)" if spec.required else name, editor, _without_optional(spec.description))
                self.attributes[name] = editor

    def given_inputs(self) -> list[ir.Value | Constant | None]:
        given = [editor.value() for editor in self.inputs]
        if self._schema and self._schema.inputs and self._schema.inputs[-1].option == _OPTION.Variadic:
            first = len(self._schema.inputs) - 1
            given[first:] = [each for each in given[first:] if each is not None]
        return given

    def changed_attributes(self) -> dict[str, Any]:
        editors = self.attributes.items()
        return {name: attribute_value(editor) for name, editor in editors if editor.value() != self._initial[name]}


def _about(parameter: OpSchema.FormalParameter) -> str:
    return ("Optional. " if parameter.option == _OPTION.Optional else "") + _without_optional(parameter.description)


def _without_optional(description: str) -> str:
    """ONNX says so at the start of some descriptions, and not of others."""
    return re.sub(r"^\s*\(?Optional\)?[.:]? *", "", description)

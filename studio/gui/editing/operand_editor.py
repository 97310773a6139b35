"""One input of an operator: a value of the model, or numbers that become a new weight."""

from typing import Any

import onnx_ir as ir
from onnx.defs import OpSchema
from PySide6.QtCore import QStringListModel, Qt
from PySide6.QtWidgets import QComboBox, QCompleter, QLineEdit

from studio.core.jobs import StudioError
from studio.core.model.formatting import dtype_name
from studio.core.steps.edit import Constant
from studio.core.steps.edit.literals import parse_int, parse_values, tokens
from studio.core.steps.edit.operands import LIST_INPUTS, Operand, default_dtype
from studio.core.steps.edit.value_types import DATA_TYPES
from studio.gui.editing.context import EditContext
from studio.gui.forms.editors import Combo, Editor, choice_list

_VALUE, _NUMBERS = range(2)
_USUALLY_CONSTANT = ("min", "max", "indices", "constant_value", "depth")


class ValueNames:
    """The values that a graph's nodes may read. One list serves every row of a form."""

    def __init__(self, context: EditContext, graph: ir.Graph | None = None) -> None:
        self.values = context.visible_values(graph)
        self.list = QStringListModel(list(self.values))


class OperandEditor(Editor):
    def __init__(self, names: ValueNames, title: str, numbers_allowed: bool = True) -> None:
        self._names, self._title, self._is_list = names, title, False
        self.mode, self.choice, self.line, self.shape = Combo(), Combo(names.values), QLineEdit(), QLineEdit()
        super().__init__(self.mode, self.choice, self.shape)
        self.box.setStretch(1, 1)
        self.mode.addItems(["Value", "Numbers"])
        self.mode.setMinimumContentsLength(7)
        self.mode.setAccessibleName(f"Kind of {title}")
        self.choice.setLineEdit(self.line)
        self.choice.setInsertPolicy(QComboBox.InsertPolicy.NoInsert)
        self.choice.setModel(names.list)
        self.choice.setCurrentIndex(-1)
        self.choice.setAccessibleName(title)
        completer = QCompleter(names.list, self)
        completer.setFilterMode(Qt.MatchFlag.MatchContains)
        completer.setCaseSensitivity(Qt.CaseSensitivity.CaseInsensitive)
        completer.setPopup(choice_list(names.values))
        self._completer = completer
        self.shape.setPlaceholderText("shape")
        self.shape.setToolTip("Optional. One number fills the whole shape.")
        self.shape.setAccessibleName(f"Shape of {title}")
        self.shape.setFixedWidth(96)
        self.setFocusProxy(self.choice)
        self.mode.currentIndexChanged.connect(self._follow_mode)
        self.choice.activated.connect(lambda: self.mode.setCurrentIndex(_VALUE))
        self.line.editingFinished.connect(self._detect_numbers)
        for line in (self.line, self.shape):
            line.textChanged.connect(self.changed)
        if not numbers_allowed:
            self.mode.hide()
        self._numbers_allowed = numbers_allowed
        self._follow_mode()

    def configure_for(self, parameter: OpSchema.FormalParameter | None) -> None:
        """Expects numbers for an input that is usually constant. A plain list, such as a Reshape's, needs no shape."""
        self._is_list = parameter is not None and parameter.name in LIST_INPUTS
        if self._is_list or (parameter is not None and parameter.name in _USUALLY_CONSTANT):
            self.mode.setCurrentIndex(_NUMBERS)

    def set_value(self, value: Any) -> None:
        self.mode.setCurrentIndex(_VALUE)
        self.line.setText(value.name if value is not None else "")

    def value(self) -> ir.Value | Constant | None:
        """Raises `StudioError` for a name that the model does not have."""
        text = self.line.text() if self.line.text() in self._names.values else self.line.text().strip()
        if not text:
            return None
        if self._means_numbers(text):
            if text in self._names.values and not _are_numbers(text):
                return self._names.values[text]
            sizes = tuple(map(parse_int, tokens(self.shape.text())))
            return Constant(values=parse_values(text), **({"shape": sizes} if sizes else {}))
        if text not in self._names.values:
            raise StudioError(f"{self._title}: there is no value called “{text}” here.", "Choose one from the list.")
        return self._names.values[text]

    def _means_numbers(self, text: str) -> bool:
        """Some exporters name values 1, 2, 3, so a number is a name as long as the row says Value and it is one."""
        is_unnamed = text not in self._names.values and _are_numbers(text)
        return self._numbers_allowed and (self.mode.currentIndex() == _NUMBERS or is_unnamed)

    def _detect_numbers(self) -> None:
        if self._means_numbers(self.line.text()):
            self.mode.setCurrentIndex(_NUMBERS)

    def _follow_mode(self) -> None:
        numbers = self.mode.currentIndex() == _NUMBERS
        self.shape.setVisible(numbers and not self._is_list)
        self.line.setPlaceholderText("as in 1, -1, 64" if numbers else "not connected")
        self.choice.setCompleter(None if numbers else self._completer)  # type: ignore[arg-type]
        self.changed.emit()


def _are_numbers(text: str) -> bool:
    try:
        parse_values(text)
    except StudioError:
        return False
    return True


def as_operands(
    context: EditContext, schema: OpSchema | None, given: list[ir.Value | Constant | None]
) -> list[Operand]:
    """Convert to step operands. Constants get their dtype from the inferred types of the other inputs."""
    type_of = context.canvas.analysis.type_of
    known = [DATA_TYPES.get(type_of(each).dtype) if isinstance(each, ir.Value) else None for each in given]
    operands: list[Operand] = []
    for index, each in enumerate(given):
        if isinstance(each, Constant) and (dtype := default_dtype(schema, index, known)):
            each = Constant(**each.model_dump(exclude_unset=True), dtype=dtype_name(dtype))
        operands.append(context.value_ref(each) if isinstance(each, ir.Value) else each)
    while operands and operands[-1] is None:
        operands.pop()
    return operands

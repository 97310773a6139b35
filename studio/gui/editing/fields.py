"""A widget for each type of attribute. An empty one has the value None, which leaves the attribute unset."""

from typing import Any

import numpy as np
import onnx_ir as ir
from onnx.defs import OpSchema
from PySide6.QtCore import Qt, SignalInstance
from PySide6.QtGui import QWheelEvent
from PySide6.QtWidgets import QSizePolicy, QSpinBox

from studio.core.jobs import StudioError
from studio.core.model.formatting import dtype_name
from studio.core.model.operators import attribute_default, attribute_kind
from studio.core.steps.edit.attributes import BOOL_ATTRIBUTES, EDITABLE_KINDS, TYPE_ATTRIBUTES, string_choices
from studio.core.steps.edit.value_types import DATA_TYPES
from studio.gui.forms.editors import ChoiceEditor, Editor, SwitchEditor, TextEditor

Kind = ir.AttributeType
NAME_FIELD = "name"  # the object name of the inspector's editor for a name
_LIMIT = 2**31 - 1
_MAX_TEXT_VALUES = 256  # longer lists and tensors are not edited in one line
_COMMON_TYPES = ["float32", "float16", "int64", "int32", "uint8", "int8", "bool"]
TYPE_NAMES = list(dict.fromkeys([*_COMMON_TYPES, *DATA_TYPES]))


class _Spinner(QSpinBox):
    def wheelEvent(self, event: QWheelEvent) -> None:
        event.ignore()  # scrolling through the inspector must not edit the model

    def textFromValue(self, value: int) -> str:
        return "" if value == self.minimum() else str(value)

    def stepBy(self, steps: int) -> None:
        if self.value() == self.minimum():
            self.setValue(0)
        else:
            super().stepBy(steps)


class IntegerEditor(Editor):
    def __init__(self) -> None:
        self.spinner = _Spinner(minimum=-_LIMIT, maximum=_LIMIT)
        super().__init__(self.spinner)
        self.spinner.setKeyboardTracking(False)
        self.spinner.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.spinner.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.spinner.lineEdit().setPlaceholderText("not set")
        self.spinner.valueChanged.connect(self.changed)

    def value(self) -> int | None:
        self.spinner.interpretText()
        return None if self.spinner.value() == -_LIMIT else self.spinner.value()

    def set_value(self, value: Any) -> None:
        self.spinner.setValue(-_LIMIT if value is None else value)


def attribute_editor(
    op_type: str, name: str, attribute: ir.Attr | None, spec: OpSchema.Attribute | None
) -> Editor | None:
    """An editor with the attribute's value or default. None if the value cannot be edited as text."""
    kind = attribute.type if attribute is not None else attribute_kind(spec) if spec else None
    if kind not in EDITABLE_KINDS or (
        attribute is not None and (attribute.is_ref() or not is_text_editable(attribute.value))
    ):
        return None
    default = attribute_default(spec) if spec else None
    shown = default if attribute is None else attribute.value
    unset = {} if shown is not None else {None: "not set"}
    editor: Editor
    if kind == Kind.INT and name in BOOL_ATTRIBUTES and shown in (0, 1, None):
        editor = SwitchEditor("")
    elif kind == Kind.INT and name in TYPE_ATTRIBUTES and (shown is None or shown in DATA_TYPES.values()):
        editor = ChoiceEditor({**unset, **{each: each for each in TYPE_NAMES}})
        shown = shown and dtype_name(ir.DataType(shown))
    elif kind == Kind.INT and abs(shown or 0) < _LIMIT:
        editor = IntegerEditor()
    elif kind == Kind.STRING and (words := string_choices(op_type, name)):
        editor = ChoiceEditor({**unset, **{word: word for word in (*words, *([shown] if shown else []))}})
    else:
        hint = {Kind.INTS: "numbers, as in 1, 1", Kind.FLOATS: "numbers, as in 0.5, 2"}.get(kind, "not set")
        editor = TextEditor(placeholder=hint if default is None else to_text(default))
        shown = None if attribute is None else to_text(attribute.value)
    editor.set_value(shown)
    if isinstance(editor, TextEditor):
        editor.line.setCursorPosition(0)
    return editor


def when_finished(editor: Editor) -> SignalInstance:
    """The signal that commits an edit: confirming a text field, or any change of another editor."""
    return editor.line.editingFinished if isinstance(editor, TextEditor) else editor.changed


def attribute_value(editor: Editor) -> Any:
    value = editor.value()
    return int(value) if isinstance(value, bool) else value


def to_text(value: Any) -> str:
    if isinstance(value, ir.TensorProtocol):
        array = value.numpy()
        return to_text(array[()]) if array.ndim == 0 else f"[{', '.join(map(_row_to_text, array))}]"
    if isinstance(value, list | tuple):
        return ", ".join(map(to_text, value))
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return str(np.float32(value) if type(value) is float else value)  # the shortest text that gives the same float32


def _row_to_text(row: Any) -> str:
    return to_text(ir.tensor(row)) if isinstance(row, np.ndarray) else to_text(row)


def is_text_editable(value: Any) -> bool:
    if not isinstance(value, ir.TensorProtocol):
        return not (isinstance(value, bytes) or (isinstance(value, list | tuple) and len(value) > _MAX_TEXT_VALUES))
    try:
        return value.size <= _MAX_TEXT_VALUES and value.dtype != ir.DataType.STRING and value.numpy() is not None
    except StudioError:  # it is damaged, or its file is missing
        return False

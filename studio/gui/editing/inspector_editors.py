"""Makes the inspector's names, attributes and weights editable."""

from collections.abc import Callable
from typing import Any

import onnx_ir as ir
import shiboken6
from onnx.defs import OpSchema
from PySide6.QtCore import QEvent, QObject
from PySide6.QtGui import QAction, QKeyEvent, QKeySequence
from PySide6.QtWidgets import QWidget

from studio.core.data.preview import takes_text
from studio.core.jobs import StudioError
from studio.core.model import TensorSpec, real_inputs
from studio.core.steps import Step
from studio.core.steps.edit import RenameNode, RenameValue, SetAttribute, SetCell
from studio.gui.app.window import MainWindow
from studio.gui.editing import context_actions, task_dialogs
from studio.gui.editing.context import EditContext
from studio.gui.editing.fields import NAME_FIELD, attribute_editor, attribute_value, when_finished
from studio.gui.forms.editors import Editor, TextEditor
from studio.gui.inspector import Editors
from studio.gui.inspector.editors import CellWriter, Inspected
from studio.gui.widgets.basic import icon_button, plain_tip


class InspectorEditors(Editors):
    def __init__(self, window: MainWindow) -> None:
        self._window = window

    def attribute(
        self, node: ir.Node, name: str, attribute: ir.Attr | None, spec: OpSchema.Attribute | None
    ) -> QWidget | None:
        if node.op_type == "Constant" and attribute is None:  # its other attributes are other spellings of the one
            return None
        if (editor := attribute_editor(node.op_type, name, attribute, spec)) is None:
            return None
        context = EditContext(self._window)

        def step(value: Any) -> Step:
            return SetAttribute(node=context.node_ref(node), name=name, value=value)

        _apply_when_finished(context, editor, step, name)
        if attribute is not None and not (spec and spec.required) and node.op_type != "Constant":
            editor.box.addWidget(icon_button("mdi6.close", f"Unset {name}", lambda: context.apply(step(None))))
            editor.box.setSpacing(0)
            editor.box.setStretch(0, 1)
        return editor

    def node_name(self, node: ir.Node) -> QWidget:
        context = EditContext(self._window)
        return _name_editor(context, node.name, lambda name: RenameNode(node=context.node_ref(node), to=name or ""))

    def value_name(self, value: ir.Value) -> QWidget:
        context = EditContext(self._window)
        return _name_editor(
            context, value.name, lambda name: RenameValue(value=context.value_ref(value), to=name or "")
        )

    def cell_writer(self, value: ir.Value) -> CellWriter:
        context = EditContext(self._window)

        def write(index: tuple[int, ...], text: str) -> None:
            if context.is_current and (target := context.ask_weight_scope(value)):
                context.apply(SetCell(**target, at=index, to=text))

        return write

    def task_actions(self, model: ir.Model) -> list[QAction]:
        handlers = {"Correct…": task_dialogs.set_task}
        if not takes_text([TensorSpec.of(value) for value in real_inputs(model)]):
            handlers["Preprocessing…"] = task_dialogs.set_preprocessing
        actions = [QAction(text) for text in handlers]
        for action, handler in zip(actions, handlers.values(), strict=True):
            action.triggered.connect(lambda _=False, handler=handler: handler(self._window))
        return actions

    def actions(self, subject: Inspected) -> list[QAction]:
        context = EditContext(self._window)
        if isinstance(subject, ir.Model):
            return context_actions.for_model(context)
        if isinstance(subject, list):
            return context_actions.for_nodes(context, subject)
        return context_actions.for_value(context, subject, context.canvas.selected_use())


class _UndoShortcutFilter(QObject):
    """Passes Undo and Redo to the window once the text is applied. Qt would keep those keys for the field."""

    def __init__(self, editor: Editor, is_being_typed: Callable[[], bool]) -> None:
        super().__init__(editor)
        self._is_being_typed = is_being_typed

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() != QEvent.Type.ShortcutOverride or not isinstance(event, QKeyEvent):
            return False
        is_for_history = event.matches(QKeySequence.StandardKey.Undo) or event.matches(QKeySequence.StandardKey.Redo)
        return is_for_history and not self._is_being_typed()


def _name_editor(context: EditContext, name: str | None, step: Callable[[Any], Step]) -> Editor:
    editor = TextEditor(placeholder="no name")
    editor.setObjectName(NAME_FIELD)
    editor.set_value(name)
    editor.line.setCursorPosition(0)
    editor.setToolTip(plain_tip(name or ""))
    _apply_when_finished(context, editor, step, "Name")
    return editor


def _apply_when_finished(context: EditContext, editor: Editor, step: Callable[[Any], Step], title: str) -> None:
    original = applied = editor.value()

    def revert() -> None:
        nonlocal applied
        applied = original
        if shiboken6.isValid(editor):
            editor.set_value(original)

    def finish() -> None:
        nonlocal applied
        if editor.value() != applied:
            applied = editor.value()
            try:
                context.apply(step(attribute_value(editor)), on_error=revert)
            except StudioError as error:
                revert()
                context.window.report_error(error)

    if field := editor.focusProxy():
        field.setAccessibleName(title)
        field.installEventFilter(_UndoShortcutFilter(editor, lambda: editor.value() != applied))
    when_finished(editor).connect(finish)

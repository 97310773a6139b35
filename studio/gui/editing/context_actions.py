"""The edits that suit a node, a value or the model, for context menus and the inspector's buttons."""

from collections.abc import Callable
from functools import partial

import onnx_ir as ir
from PySide6.QtGui import QAction
from PySide6.QtWidgets import QMenu

from studio.core.model.formatting import constant_tensor
from studio.core.model.operators import input_name
from studio.core.model.subgraphs import node_label
from studio.core.steps import edit
from studio.gui.canvas import Hit
from studio.gui.canvas.selection import Use
from studio.gui.editing import commands
from studio.gui.editing.context import EditContext
from studio.gui.editing.dialogs import ConnectDialog, FormDialog, edit_weight
from studio.gui.editing.insertion_point import InsertionPoint, insertion_point_after
from studio.gui.editing.operator_dialog import OperatorDialog
from studio.gui.widgets.basic import plain_caption

_MAX_INPUTS = 24
_WEIGHT_EDITS: dict[str, type[edit.Edit]] = {
    "Replace the numbers…": edit.ReplaceInitializer,
    "Fill…": edit.FillInitializer,
    "Scale…": edit.ScaleInitializer,
    "Take the reciprocal": edit.InvertInitializer,
    "Cast…": edit.CastInitializer,
    "Reshape…": edit.ReshapeInitializer,
    "Transpose…": edit.TransposeInitializer,
}


def _action(text: str, do: Callable[[], object]) -> QAction:
    action = QAction(plain_caption(text))
    action.triggered.connect(lambda: do())
    return action


def _submenu(title: str, actions: list[QAction]) -> QAction:
    action, menu = QAction(plain_caption(title)), QMenu()
    _fill(menu, actions)
    action.setMenu(menu)
    action.destroyed.connect(menu.deleteLater)
    return action


def _separator() -> QAction:
    action = QAction()
    action.setSeparator(True)
    return action


def _fill(menu: QMenu, actions: list[QAction]) -> None:
    for action in actions:
        if action.parent() is None:
            action.setParent(menu)
        menu.addAction(action)


def _insert(context: EditContext, value: ir.Value, use: Use | None = None) -> None:
    OperatorDialog(context, InsertionPoint(value, use)).open()


def for_model(context: EditContext) -> list[QAction]:
    names = ("edit-interface", "set-input-shapes", "set-batch", "edit-metadata", "extract", "join")
    return [context.window.action(name) for name in names]


def for_nodes(context: EditContext, nodes: list[ir.Node]) -> list[QAction]:
    shared = [context.window.action(name) for name in ("delete", "delete-branch", "cut", "copy", "duplicate")]
    if len(nodes) > 1:
        feed = _action("Add an operator that reads these…", partial(commands.add_operator, context.window))
        return [context.window.action("extract"), feed, _separator(), *shared]
    node = nodes[0]
    inputs = [(index, value) for index, value in enumerate(node.inputs[:_MAX_INPUTS]) if value is not None]
    actions = [_action("Change…", lambda: OperatorDialog(context, replacing=node).open())]
    actions[0].setToolTip("Replace the operator, or choose its inputs")
    if node in context.canvas.view.tags.of_node:
        point = insertion_point_after(context.canvas, node)
        actions.append(_action("Insert an operator…", partial(_insert, context, point.value)))
    else:
        actions += _for_edges(context, node, inputs)
    weights = [(input_name(node, i), value) for i, value in inputs if constant_tensor(value) is not None]
    actions += [_submenu(f"Edit the weight {role}", _for_weight(context, value)) for role, value in weights]
    return [*actions, _separator(), *shared]


def _for_edges(context: EditContext, node: ir.Node, inputs: list[tuple[int, ir.Value]]) -> list[QAction]:
    actions = []
    if inputs:
        before = [
            _action(f"{input_name(node, index)}: {value.name}", partial(_insert, context, value, Use(node, index)))
            for index, value in inputs
        ]
        if len(before) == 1:
            before[0].setText("Insert an operator before…")
        actions.append(_submenu("Insert an operator before", before) if len(before) > 1 else before[0])
    if node.outputs:
        result = node.outputs[0]
        actions += [
            _action("Insert an operator after…", partial(_insert, context, result)),
            *_for_result(context, result),
        ]
    return actions


def _for_result(context: EditContext, value: ir.Value) -> list[QAction]:
    def cut_at(side: str) -> None:
        context.apply(edit.Extract(**{side: [context.value_ref(value)]}))

    add = _action("Add as an output", partial(commands.add_output, context, value))
    end = _action("End the model here", partial(cut_at, "outputs"))
    start = _action("Start the model here", partial(cut_at, "inputs"))
    can_cut = value.graph is context.model.graph and value.producer() is not None
    if value.is_graph_output():
        return [end] if can_cut else []
    return [add, end, start] if can_cut else [add]


def _for_weight(context: EditContext, value: ir.Value) -> list[QAction]:
    return [_action(text, partial(edit_weight, context, value, step)) for text, step in _WEIGHT_EDITS.items()]


def for_value(context: EditContext, value: ir.Value, use: Use | None) -> list[QAction]:
    def form(text: str, step: type[edit.Edit], **values: object) -> QAction:
        return _action(text, lambda: FormDialog(context, step, {"value": context.value_ref(value)}, values).open())

    is_weight = constant_tensor(value) is not None
    actions = [*_for_weight(context, value), _separator()] if is_weight else []
    actions.append(_action("Insert an operator…", partial(_insert, context, value, use)))
    if use is not None:
        actions += _for_port(context, use)
    if is_weight or context.canvas.view.tags.is_weight(value):
        return actions
    actions += _for_result(context, value)
    if value.is_graph_output() or (value.is_graph_input() and value.graph is context.model.graph):
        actions.append(form("Change the type…", edit.SetType, dtype=context.canvas.analysis.type_of(value).dtype))
    if value.is_graph_output():
        actions.append(_action("Connect another value…", lambda: ConnectDialog(context, value).open()))
        actions.append(
            _action("Remove this output", lambda: context.apply(edit.RemoveOutput(value=context.value_ref(value))))
        )
    if value.is_graph_input():
        if value.graph is context.model.graph:
            actions += [context.window.action("set-input-shapes"), context.window.action("set-batch")]
        actions.append(form("Remove this input…", edit.RemoveInput))
    return actions


def _for_port(context: EditContext, use: Use) -> list[QAction]:
    reader = node_label(use.node)
    reader = reader if len(reader) <= 32 else f"…{reader[-30:]}"
    actions = [_action(f"Connect something else to {reader}…", lambda: ConnectDialog(context, use).open())]
    if use.node.inputs[use.idx] is not None:
        actions.append(_action(f"Disconnect from {reader}", partial(commands.disconnect, context, use)))
    return actions


def fill_context_menu(context: EditContext, menu: QMenu, hit: Hit) -> None:
    canvas, window = context.canvas, context.window
    if hit.use and hit.value is None:
        actions = _for_port(context, hit.use)
    elif (value := canvas.selected_value()) is not None:
        actions = [*for_value(context, value, canvas.selected_use()), _separator(), window.action("rename")]
    elif nodes := canvas.selected_nodes():
        actions = [*for_nodes(context, nodes), *([window.action("rename")] if len(nodes) == 1 else [])]
    else:
        actions = [_action("Add an operator…", lambda: OperatorDialog(context).open()), window.action("add-weight")]
        owner = context.query.scope_of(context.graph).owner
        if context.graph is context.model.graph or (owner is not None and owner.op_type == "Loop"):
            actions.append(_action("Add an input…", partial(commands.add_input, context)))
    _fill(menu, [*actions, window.action("paste")])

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
from studio.gui.editing.insertion_point import Spot
from studio.gui.editing.operator_dialog import OperatorDialog
from studio.gui.widgets.basic import plain_caption

_MOST_INPUTS = 24
_WEIGHT_EDITS: dict[str, type[edit.Edit]] = {
    "Replace the numbers…": edit.ReplaceInitializer,
    "Fill…": edit.FillInitializer,
    "Scale…": edit.ScaleInitializer,
    "Take the reciprocal": edit.InvertInitializer,
    "Cast…": edit.CastInitializer,
    "Reshape…": edit.ReshapeInitializer,
    "Transpose…": edit.TransposeInitializer,
}


def _offer(text: str, do: Callable[[], object]) -> QAction:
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


def _insert(bench: EditContext, value: ir.Value, use: Use | None = None) -> None:
    OperatorDialog(bench, Spot(value, use)).open()


def for_model(bench: EditContext) -> list[QAction]:
    names = ("edit-interface", "set-input-shapes", "set-batch", "edit-metadata", "extract", "join")
    return [bench.window.action(name) for name in names]


def for_nodes(bench: EditContext, nodes: list[ir.Node]) -> list[QAction]:
    shared = [bench.window.action(name) for name in ("delete", "delete-branch", "cut", "copy", "duplicate")]
    if len(nodes) > 1:
        feed = _offer("Add an operator that reads these…", partial(commands.add_operator, bench.window))
        return [bench.window.action("extract"), feed, _separator(), *shared]
    node = nodes[0]
    inputs = [(index, value) for index, value in enumerate(node.inputs[:_MOST_INPUTS]) if value is not None]
    actions = [_offer("Change…", lambda: OperatorDialog(bench, replacing=node).open())]
    actions[0].setToolTip("Replace the operator, or choose its inputs")
    if inputs:
        before = [
            _offer(f"{input_name(node, index)}: {value.name}", partial(_insert, bench, value, Use(node, index)))
            for index, value in inputs
        ]
        if len(before) == 1:
            before[0].setText("Insert an operator before…")
        actions.append(_submenu("Insert an operator before", before) if len(before) > 1 else before[0])
    if node.outputs:
        result = node.outputs[0]
        actions += [_offer("Insert an operator after…", partial(_insert, bench, result)), *_at_result(bench, result)]
    weights = [(input_name(node, i), value) for i, value in inputs if constant_tensor(value) is not None]
    actions += [_submenu(f"Edit the weight {role}", _for_weight(bench, value)) for role, value in weights]
    return [*actions, _separator(), *shared]


def _at_result(bench: EditContext, value: ir.Value) -> list[QAction]:
    actions = []
    if not value.is_graph_output():
        actions.append(_offer("Add as an output", partial(commands.add_output, bench, value)))
    if value.graph is bench.model.graph and value.producer() is not None:
        actions.append(_offer("End the model here", lambda: bench.apply(edit.Extract(outputs=[bench.value(value)]))))
        if not value.is_graph_output():
            start = _offer("Start the model here", lambda: bench.apply(edit.Extract(inputs=[bench.value(value)])))
            actions.append(start)
    return actions


def _for_weight(bench: EditContext, value: ir.Value) -> list[QAction]:
    return [_offer(text, partial(edit_weight, bench, value, step)) for text, step in _WEIGHT_EDITS.items()]


def for_value(bench: EditContext, value: ir.Value, use: Use | None) -> list[QAction]:
    def form(text: str, step: type[edit.Edit], **values: object) -> QAction:
        return _offer(text, lambda: FormDialog(bench, step, {"value": bench.value(value)}, values).open())

    is_weight = constant_tensor(value) is not None
    actions = [*_for_weight(bench, value), _separator()] if is_weight else []
    actions.append(_offer("Insert an operator…", partial(_insert, bench, value, use)))
    if use is not None:
        actions += _for_port(bench, use)
    if is_weight:
        return actions
    actions += _at_result(bench, value)
    if value.is_graph_output() or (value.is_graph_input() and value.graph is bench.model.graph):
        actions.append(form("Change the type…", edit.SetType, dtype=bench.canvas.analysis.type_of(value).dtype))
    if value.is_graph_output():
        actions.append(_offer("Connect another value…", lambda: ConnectDialog(bench, value).open()))
        actions.append(_offer("Remove this output", lambda: bench.apply(edit.RemoveOutput(value=bench.value(value)))))
    if value.is_graph_input():
        if value.graph is bench.model.graph:
            actions += [bench.window.action("set-input-shapes"), bench.window.action("set-batch")]
        actions.append(form("Remove this input…", edit.RemoveInput))
    return actions


def _for_port(bench: EditContext, use: Use) -> list[QAction]:
    reader = node_label(use.node)
    reader = reader if len(reader) <= 32 else f"…{reader[-30:]}"
    actions = [_offer(f"Connect something else to {reader}…", lambda: ConnectDialog(bench, use).open())]
    if use.node.inputs[use.idx] is not None:
        actions.append(_offer(f"Disconnect from {reader}", partial(commands.disconnect, bench, use)))
    return actions


def fill_context_menu(bench: EditContext, menu: QMenu, hit: Hit) -> None:
    canvas, window = bench.canvas, bench.window
    if hit.use and hit.value is None:
        actions = _for_port(bench, hit.use)
    elif (value := canvas.selected_value()) is not None:
        actions = [*for_value(bench, value, canvas.selected_use()), _separator(), window.action("rename")]
    elif nodes := canvas.selected_nodes():
        actions = [*for_nodes(bench, nodes), *([window.action("rename")] if len(nodes) == 1 else [])]
    else:
        actions = [_offer("Add an operator…", lambda: OperatorDialog(bench).open()), window.action("add-weight")]
        owner = bench.lookout.place_of(bench.graph).owner
        if bench.graph is bench.model.graph or (owner is not None and owner.op_type == "Loop"):
            actions.append(_offer("Add an input…", partial(commands.add_input, bench)))
    _fill(menu, [*actions, window.action("paste")])

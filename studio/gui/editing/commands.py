"""Handlers of the Edit menu's actions."""

import functools
from collections.abc import Callable

import onnx_ir as ir
from PySide6.QtWidgets import QLineEdit, QWidget

from studio.core.jobs import StudioError
from studio.core.model import TensorSpec, real_inputs
from studio.core.model.formatting import plural
from studio.core.model.subgraphs import bodies
from studio.core.steps import edit
from studio.core.steps.edit.fragments import boundary_values
from studio.core.steps.edit.input_shapes import to_input_shape
from studio.gui.app.window import MainWindow
from studio.gui.canvas.selection import Use
from studio.gui.editing import clipboard, tag_edits
from studio.gui.editing.branch_preview import BranchPreview
from studio.gui.editing.context import EditContext
from studio.gui.editing.dialogs import ExtractDialog, FormDialog, MetadataDialog, OuterValueDialog
from studio.gui.editing.everywhere_dialog import EverywhereDialog, repeatable_versions
from studio.gui.editing.fields import NAME_FIELD
from studio.gui.editing.insertion_point import selected_insertion_point
from studio.gui.editing.interface_dialog import InterfaceDialog
from studio.gui.editing.join_dialog import JoinDialog
from studio.gui.editing.operator_dialog import OperatorDialog, place_operator


def _command(perform: Callable[[EditContext], object]) -> Callable[[MainWindow], None]:
    @functools.wraps(perform)
    def handle(window: MainWindow) -> None:
        try:
            if window.tab:
                perform(EditContext(window))
        except StudioError as error:
            window.report_error(error)

    return handle


def _selected_nodes(context: EditContext) -> list[ir.Node]:
    nodes = context.canvas.selected_nodes()
    if not nodes:
        raise StudioError("No node is selected.", "Click a node first. Shift and a drag selects several.")
    return nodes


def _selected_with_hidden(context: EditContext) -> list[ir.Node]:
    return context.canvas.view.tags.with_hidden(_selected_nodes(context))


def add_at_selection(context: EditContext, operator: str = "") -> None:
    """Insert on the selected edge or after the selected node. Several selected nodes all become its inputs."""
    point, nodes = selected_insertion_point(context.canvas), context.canvas.selected_nodes()
    sources = boundary_values(context.canvas.selected_with_hidden())[1] if len(nodes) > 1 else []
    if operator:
        place_operator(context, operator, point, sources)
    else:
        OperatorDialog(context, point, sources).open()


add_operator = _command(add_at_selection)
replace_operator = _command(lambda context: OperatorDialog(context, replacing=_selected_nodes(context)[0]).open())
add_weight = _command(lambda context: FormDialog(context, edit.AddInitializer, {"graph": context.graph_ref()}).open())


def disconnect(context: EditContext, use: Use) -> None:
    context.apply(tag_edits.connect_step(context, use, None))


@_command
def delete(context: EditContext) -> None:
    value, use = context.canvas.selected_value(), context.canvas.selected_use()
    if use is not None:
        disconnect(context, use)
    elif value is not None and value.is_graph_output():
        context.apply(edit.RemoveOutput(value=context.value_ref(value)))
    elif value is not None and value.is_graph_input():
        context.apply(edit.RemoveInput(value=context.value_ref(value)))
    elif value is not None:
        context.window.notify("Click the branch of the edge that is to go")
    else:
        context.apply(tag_edits.delete_step(context, _selected_nodes(context)))


@_command
def delete_branch(context: EditContext) -> None:
    BranchPreview(context, _selected_nodes(context))


@_command
def copy(context: EditContext) -> None:
    nodes = _selected_nodes(context)
    copied = f"Copied {plural(len(nodes), 'node')}"
    clipboard.copy(context, _selected_with_hidden(context), lambda: context.window.notify(copied))


@_command
def cut(context: EditContext) -> None:
    step = tag_edits.delete_step(context, _selected_nodes(context))
    clipboard.copy(context, _selected_with_hidden(context), lambda: context.apply(step))


@_command
def paste(context: EditContext) -> None:
    if step := clipboard.paste_step(context):
        context.apply(step, select=True)
    else:
        context.window.notify("There are no copied nodes to paste")


@_command
def duplicate(context: EditContext) -> None:
    context.apply(edit.Duplicate(nodes=context.node_refs(_selected_with_hidden(context))), select=True)


@_command
def rename(context: EditContext) -> None:
    page = context.window.show_panel("inspector").page
    field = page.findChild(QWidget, NAME_FIELD) if page else None
    if field and (line := field.findChild(QLineEdit)):
        line.setFocus()
        line.selectAll()
    else:
        context.window.notify("Select one node or one edge to rename it")


def add_input(context: EditContext) -> None:
    owner = context.query.scope_of(context.graph).owner
    if owner is None:
        FormDialog(context, edit.AddInput, {"graph": context.graph_ref(), "start": None}).open()
    else:
        OuterValueDialog(context, edit.AddInput, {"graph": context.graph_ref()}, "start", owner.graph).open()


def add_output(context: EditContext, value: ir.Value) -> None:
    owner = context.query.scope_of(value.graph).owner
    if owner is not None and owner.op_type == "If":
        other = next(body for _, body in bodies(owner) if body is not value.graph)
        OuterValueDialog(context, edit.AddOutput, {"value": context.value_ref(value)}, "otherwise", other).open()
    else:
        context.apply(edit.AddOutput(value=context.value_ref(value)))


@_command
def set_input_shapes(context: EditContext) -> None:
    inputs = [to_input_shape(TensorSpec.of(value)) for value in real_inputs(context.model)]
    FormDialog(context, edit.SetInputShapes, {}, {"inputs": inputs}).open()


edit_interface = _command(lambda context: InterfaceDialog(context).open())
edit_metadata = _command(lambda context: MetadataDialog(context).open())
set_batch = _command(lambda context: FormDialog(context, edit.SetBatch, {}).open())
extract = _command(lambda context: ExtractDialog(context).open())
join = _command(lambda context: JoinDialog(context).open())


@_command
def everywhere(context: EditContext) -> None:
    if not (versions := repeatable_versions(context)):
        raise StudioError("There is no edit to repeat yet.", "Edit one block by hand, and then choose this again.")
    EverywhereDialog(context, versions).show()

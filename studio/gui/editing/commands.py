"""What the editing actions of the menus do."""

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
from studio.gui.editing import clipboard
from studio.gui.editing.branch_preview import BranchPreview
from studio.gui.editing.context import EditContext
from studio.gui.editing.dialogs import ExtractDialog, FormDialog, MetadataDialog, OuterValueDialog
from studio.gui.editing.everywhere_dialog import EverywhereDialog, repeatable_versions
from studio.gui.editing.fields import NAME_FIELD
from studio.gui.editing.insertion_point import selected_spot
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


def _selected_nodes(bench: EditContext) -> list[ir.Node]:
    nodes = bench.canvas.selected_nodes()
    if not nodes:
        raise StudioError("No node is selected.", "Click a node first. Shift and a drag selects several.")
    return nodes


def add_at_selection(bench: EditContext, operator: str = "") -> None:
    """On the selected edge or after the selected node; reading all of several selected nodes."""
    spot, nodes = selected_spot(bench.canvas), bench.canvas.selected_nodes()
    sources = boundary_values(nodes)[1] if len(nodes) > 1 else []
    if operator:
        place_operator(bench, operator, spot, sources)
    else:
        OperatorDialog(bench, spot, sources).open()


add_operator = _command(add_at_selection)


@_command
def replace_operator(bench: EditContext) -> None:
    OperatorDialog(bench, replacing=_selected_nodes(bench)[0]).open()


@_command
def add_weight(bench: EditContext) -> None:
    FormDialog(bench, edit.AddInitializer, {"graph": bench.place()}).open()


def disconnect(bench: EditContext, use: Use) -> None:
    bench.apply(edit.Connect(node=bench.node(use.node), input=use.idx, value=None))


def _delete_nodes(bench: EditContext, nodes: list[ir.Node]) -> None:
    named = bench.nodes(nodes)
    bench.apply(edit.RemoveNodes(nodes=named) if len(named) > 1 else edit.RemoveNode(node=named[0]))


@_command
def delete(bench: EditContext) -> None:
    value, use = bench.canvas.selected_value(), bench.canvas.selected_use()
    if use is not None:
        disconnect(bench, use)
    elif value is not None and value.is_graph_output():
        bench.apply(edit.RemoveOutput(value=bench.value(value)))
    elif value is not None and value.is_graph_input():
        bench.apply(edit.RemoveInput(value=bench.value(value)))
    elif value is not None:
        bench.window.notify("Click the branch of the edge that is to go")
    else:
        _delete_nodes(bench, _selected_nodes(bench))


@_command
def delete_branch(bench: EditContext) -> None:
    BranchPreview(bench, _selected_nodes(bench))


@_command
def copy(bench: EditContext) -> None:
    nodes = _selected_nodes(bench)
    clipboard.copy(bench, nodes, lambda: bench.window.notify(f"Copied {plural(len(nodes), 'node')}"))


@_command
def cut(bench: EditContext) -> None:
    nodes = _selected_nodes(bench)
    clipboard.copy(bench, nodes, lambda: _delete_nodes(bench, nodes))


@_command
def paste(bench: EditContext) -> None:
    if step := clipboard.paste_step(bench):
        bench.apply(step, select=True)
    else:
        bench.window.notify("There are no copied nodes to paste")


@_command
def duplicate(bench: EditContext) -> None:
    bench.apply(edit.Duplicate(nodes=bench.nodes(_selected_nodes(bench))), select=True)


@_command
def rename(bench: EditContext) -> None:
    page = bench.window.show_panel("inspector").page
    field = page.findChild(QWidget, NAME_FIELD) if page else None
    if field and (line := field.findChild(QLineEdit)):
        line.setFocus()
        line.selectAll()
    else:
        bench.window.notify("Select one node or one edge to rename it")


def add_input(bench: EditContext) -> None:
    owner = bench.lookout.place_of(bench.graph).owner
    if owner is None:
        FormDialog(bench, edit.AddInput, {"graph": bench.place(), "start": None}).open()
    else:
        OuterValueDialog(bench, edit.AddInput, {"graph": bench.place()}, "start", owner.graph).open()


def add_output(bench: EditContext, value: ir.Value) -> None:
    owner = bench.lookout.place_of(value.graph).owner
    if owner is not None and owner.op_type == "If":
        other = next(body for _, body in bodies(owner) if body is not value.graph)
        OuterValueDialog(bench, edit.AddOutput, {"value": bench.value(value)}, "otherwise", other).open()
    else:
        bench.apply(edit.AddOutput(value=bench.value(value)))


@_command
def edit_interface(bench: EditContext) -> None:
    InterfaceDialog(bench).open()


@_command
def set_input_shapes(bench: EditContext) -> None:
    inputs = [to_input_shape(TensorSpec.of(value)) for value in real_inputs(bench.model)]
    FormDialog(bench, edit.SetInputShapes, {}, {"inputs": inputs}).open()


@_command
def set_batch(bench: EditContext) -> None:
    FormDialog(bench, edit.SetBatch, {}).open()


@_command
def edit_metadata(bench: EditContext) -> None:
    MetadataDialog(bench).open()


@_command
def extract(bench: EditContext) -> None:
    ExtractDialog(bench).open()


@_command
def join(bench: EditContext) -> None:
    JoinDialog(bench).open()


@_command
def everywhere(bench: EditContext) -> None:
    if not (versions := repeatable_versions(bench)):
        raise StudioError("There is no edit to repeat yet.", "Edit one block by hand, and then choose this again.")
    EverywhereDialog(bench, versions).show()

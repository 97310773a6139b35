"""Deleting and rewiring, with the nodes that tags hide: a tag goes as a whole, and with the last edge that has it."""

from collections.abc import Callable

import onnx_ir as ir

from studio.core.jobs import StudioError
from studio.core.layout.tags import Tags
from studio.core.model.formatting import plural
from studio.core.model.operators import input_name
from studio.core.model.subgraphs import node_label
from studio.core.passes.matching import operand, operands
from studio.core.steps import edit
from studio.core.steps.edit.operands import Operand
from studio.gui.canvas.selection import Use
from studio.gui.editing.context import EditContext


def connect_step(context: EditContext, use: Use, given: Operand, value: ir.Value | None = None) -> edit.Edit:
    """Make an input read `given`, which names `value` unless it is a new constant or None."""
    step = edit.Connect(node=context.node_ref(use.node), input=use.idx, value=given)
    tags, old = context.canvas.view.tags, operand(use.node, use.idx)
    if old is None:
        return step
    still_read = set() if value is None else set(tags.nodes_before(value))
    before = [node for node in tags.nodes_before(old) if node not in still_read]
    if not (unread := _unread(before, lambda other: other == use)):
        return step
    port = f"{input_name(*use)} of {node_label(use.node)}"
    summary = (
        f"Disconnected {port}" if given is None else f"Connected {value.name if value else 'a constant'} to {port}"
    )
    return edit.Several(steps=[step, edit.RemoveNodes(nodes=context.node_refs(unread))], summary=summary)


def delete_step(context: EditContext, chosen: list[ir.Node]) -> edit.Edit:
    tags = context.canvas.view.tags
    cards = [node for node in chosen if node not in tags.of_node]
    hidden = _hidden_to_delete(context.graph, tags, chosen) if tags else []
    named = context.node_refs([*cards, *hidden])
    step = edit.RemoveNodes(nodes=named) if len(named) > 1 else edit.RemoveNode(node=named[0])
    # A gap is healed with the first input that is no constant. A tag that stays would make a weight pass for that.
    plain_weights = [
        edit.Connect(node=context.node_ref(node), input=slot, value=context.value_ref(tags.origin(value)))
        for node in cards
        for slot, value in enumerate(node.inputs[: _passed_slot(tags, node)])
        if value is not None and value in tags.of_value and value.producer() not in hidden
    ]
    if not hidden and not plain_weights:
        return step
    return edit.Several(steps=[*plain_weights, step], summary=_deleted_text(tags, chosen, cards))


def _hidden_to_delete(graph: ir.Graph, tags: Tags, chosen: list[ir.Node]) -> list[ir.Node]:
    """Return the nodes of the chosen tags, of those between chosen cards, and of those that would be left unread."""
    going = set(chosen)
    for tag in {tags.of_node[node] for node in chosen if node in tags.of_node}:
        if tag.holds_integers and not going.issuperset(node for node, _ in tags.readers(tag.main.outputs[0])):
            raise StudioError(
                f"This weight is stored as {tag.label}, and means nothing without its mark.",
                "To delete the node all the same, choose View ▸ Show Quantize and Dequantize nodes.",
            )
        going.update(tag.nodes)
    for tag in {tags.of_node[node] for node in tags.with_hidden(chosen) if node in tags.of_node}:
        stays_inside = going.issuperset(node for node, _ in tags.readers(tag.main.outputs[0]))
        gives_output = any(value.is_graph_output() for value in tag.results)
        if stays_inside and not gives_output and not tags.is_weight(tag.source):
            going.update(tag.nodes)

    dropped: set[ir.Node] = set()  # those that go, and whose input nothing reads in their place

    def is_cut(use: Use) -> bool:
        return use.node in dropped or (use.node in going and use.idx != _passed_slot(tags, use.node))

    for node in reversed(graph):
        if (node in going or node in tags.of_node) and _is_unread(node, is_cut):
            dropped.add(node)
    return [node for node in graph if node in tags.of_node and (node in going or node in dropped)]


def _unread(nodes: list[ir.Node], is_cut: Callable[[Use], bool]) -> list[ir.Node]:
    """Return those of a chain of nodes, given from its end, that nothing reads once some uses are cut."""
    unread: list[ir.Node] = []
    for node in nodes:
        if _is_unread(node, lambda use: use.node in unread or is_cut(use)):
            unread.append(node)
    return unread


def _is_unread(node: ir.Node, is_cut: Callable[[Use], bool]) -> bool:
    return not any(
        value.is_graph_output() or not all(is_cut(Use(*use)) for use in value.uses()) for value in node.outputs
    )


def _passed_slot(tags: Tags, node: ir.Node) -> int:
    """Return the input that the readers of a deleted node read in its place."""
    passed = min(operands(node), key=tags.is_weight, default=None)
    return 0 if passed is None else node.inputs.index(passed)


def _deleted_text(tags: Tags, chosen: list[ir.Node], cards: list[ir.Node]) -> str:
    if len(cards) == 1:
        return f"Deleted {node_label(cards[0])} ({cards[0].op_type})"
    if cards:
        return f"Deleted {plural(len(cards), 'node')}"
    first, *others = {tags.of_node[node] for node in chosen}
    return f"Deleted {len(others) + 1} marks" if others else f"Deleted the {first.label} mark on {first.source.name}"

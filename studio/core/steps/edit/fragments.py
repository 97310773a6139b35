"""Copying nodes, and putting copies or whole models into a graph."""

from collections.abc import Mapping, Sequence
from typing import Annotated

import onnx_ir as ir
from pydantic import Field

from studio.core.jobs import StudioError
from studio.core.jobs.options import FilePicker
from studio.core.model import all_nodes, copy_model, opset_of, real_inputs
from studio.core.model.analysis.validate import ModelAnalysis
from studio.core.model.formatting import constant_tensor, declared_type, plural
from studio.core.model.operators import schema_for
from studio.core.model.subgraphs import ScopeKey, all_inputs
from studio.core.passes.matching import is_constant
from studio.core.steps.edit.addresses import NodeRef, ValueRef, values_of
from studio.core.steps.edit.attachments import ModelFile
from studio.core.steps.edit.extract import drop_unused_functions
from studio.core.steps.edit.value_types import clear_type_pending, declare, mark_type_pending
from studio.core.steps.edit.wiring import hoist_before
from studio.core.steps.edit.workspace import Edit, Workspace, rename


def boundary_values(nodes: Sequence[ir.Node]) -> tuple[list[ir.Value], list[ir.Value]]:
    """Return the nodes' non-constant external inputs, and their outputs that are used outside or not at all."""
    chosen = set(nodes)
    inside = {
        inner for node in nodes for inner in ir.traversal.RecursiveGraphIterator(ir.GraphView([], [], nodes=[node]))
    }
    read = dict.fromkeys(value for node in nodes for value in all_inputs(node))
    inputs = [value for value in read if value.producer() not in chosen and not is_constant(value)]
    outputs: list[ir.Value] = []
    for node in nodes:
        used = [value for value in node.outputs if value.uses() or value.is_graph_output()]
        leaving = [v for v in used if v.is_graph_output() or any(use.node not in inside for use in v.uses())]
        if node.op_type != "Constant" or not any(value in read for value in node.outputs):
            outputs += leaving if used else node.outputs[:1]
    return inputs, outputs


def copy_nodes(model: ir.Model, nodes: Sequence[ir.Node], analysis: ModelAnalysis | None = None) -> ir.Model:
    """Build a model of just these nodes and their weights. The weight data is shared, not copied."""
    graph, chosen = nodes[0].graph, set(nodes)
    if graph is None or any(node.graph is not graph for node in nodes):
        raise StudioError("The nodes lie in different graphs.", "Choose the nodes of one graph.")
    ordered = [node for node in graph if node in chosen]
    inputs, outputs = boundary_values(ordered)
    constants = dict.fromkeys(
        v for node in ordered for v in all_inputs(node) if is_constant(v) and v.producer() not in chosen
    )
    producers = [producer for value in constants if (producer := value.producer())]
    weights = [value for value in constants if value.producer() is None]
    view = ir.GraphView(inputs, outputs, nodes=[*producers, *ordered], initializers=weights, name="part")
    try:
        part = view.clone()
    except RuntimeError as error:
        raise StudioError("These nodes are out of running order.", "Mend the model's problems first.") from error
    part.opset_imports.update({**model.opset_imports, **graph.opset_imports})
    for copied, value in zip([*part.inputs, *part.outputs], [*inputs, *outputs], strict=True):
        copied.const_value = None if copied.is_graph_input() else copied.const_value
        declare(copied, analysis.type_of(value) if analysis else declared_type(value))
        mark_type_pending(copied)
    fragment = ir.Model(part, ir_version=max(model.ir_version, 4), functions=list(model.functions.values()))
    drop_unused_functions(fragment)
    return fragment


def move_to_opset(model: ir.Model, opset: int) -> None:
    """Set the opset, converting only if one of the model's operators differs between the two."""
    current = opset_of(model)
    used = {node.op_type for node in all_nodes(model) if not node.domain}
    versions = [[getattr(schema_for("", op, each), "since_version", 0) for op in used] for each in (current, opset)]
    if versions[0] != versions[1]:
        from studio.core.passes.opset import change_opset

        change_opset(model, opset)
    for graph in (model.graph, *(function.graph for function in model.functions.values())):
        graph.opset_imports.pop("ai.onnx", None)
        graph.opset_imports[""] = opset


def graft(
    work: Workspace, other: ir.Model, graph: ir.Graph, feeds: Mapping[ir.Value, ir.Value | None], first: bool = False
) -> list[ir.Value]:
    """Move all of `other`, a private copy, to the end or the start of `graph`, under unique names.

    `feeds` gives replacements for some of its inputs. Return the values that were its outputs.
    """
    _merge_imports(work, other, graph)
    part = other.graph
    nodes, outputs, weights = list(part), list(part.outputs), list(part.initializers.values())
    for inner in (part, *part.subgraphs()):
        for value in list(values_of(inner)):
            if value.name and value not in feeds and (unique := work.names.new(value.name)) != value.name:
                rename(value, unique)
        for node in inner:
            node.name, node.version = node.name and work.names.new(node.name), None
    part.inputs.clear()
    part.outputs.clear()
    part.remove(nodes)
    if first and len(graph):
        graph.insert_before(graph[0], nodes)
    else:
        graph.extend(nodes)
    replacements = dict(feeds)
    for value in weights:
        del part.initializers[value.name or ""]
        if (tensor := constant_tensor(value)) is not None:
            replacements[value] = work.new_constant(tensor, value.name or "", graph)
    for value, replacement in replacements.items():
        for consumer, index in value.uses():
            consumer.replace_input_with(index, replacement)
            if value in feeds:
                work.changed(consumer)
        if replacement is not None and replacement.graph is not graph and nodes:
            hoist_before(work, replacement, nodes[0])
    for node in nodes:
        work.created += [node, *node.outputs]
    return [replacements.get(value) or value for value in outputs]


def _merge_imports(work: Workspace, other: ir.Model, graph: ir.Graph) -> None:
    model = work.model
    for domain in dict.fromkeys(node.domain for node in all_nodes(other) if node.domain in other.opset_imports):
        for imports in (model.opset_imports, work.root_of(graph).opset_imports):
            version = imports.setdefault(domain, other.opset_imports[domain])
            if domain and version != other.opset_imports[domain]:
                raise StudioError(
                    f"One model uses version {version} of “{domain}”, and the other {other.opset_imports[domain]}.",
                    "Export both with the same version.",
                )
    for key, function in list(other.functions.items()):
        if key in model.functions:  # the same name need not mean the same function
            while function.identifier() in (*model.functions, *other.functions):
                function.name += "_2"
            for node in all_nodes(other):
                if node.op_identifier() == key:
                    node.op_type = function.name
        model.functions[function.identifier()] = function
    if other.ir_version > model.ir_version and (model.ir_version >= 4 or other.functions):
        set_ir_version(model, other.ir_version)


def set_ir_version(model: ir.Model, version: int) -> None:
    if model.ir_version < 4 <= version:
        model.graph.inputs[:] = real_inputs(model)
    model.ir_version = version


def _paste(work: Workspace, part: ir.Model, graph: ir.Graph, links: Mapping[str | None, ir.Value]) -> int:
    count, start = sum(node.op_type != "Constant" for node in part.graph) or len(part.graph), len(work.created)
    for value in part.graph.outputs:
        clear_type_pending(value)
    graft(work, part, graph, {value: links.get(value.name) for value in real_inputs(part)})
    work.touch(*(item for item in work.created[start:] if isinstance(item, ir.Value) and not is_constant(item)))
    return count


class Duplicate(Edit):
    """Adds a copy of some nodes beside them. It reads what they read, and has weights of its own."""

    id = "duplicate"
    title = "Duplicate nodes"

    nodes: list[NodeRef] = Field(min_length=1, title="Nodes", description="The nodes to copy.")

    def edit(self, work: Workspace) -> str:
        nodes = work.nodes(self.nodes)
        part, graph = copy_nodes(work.model, nodes), nodes[0].graph
        assert graph is not None
        part.functions.clear()  # the model has them
        count = _paste(work, part, graph, {value.name: value for value in boundary_values(nodes)[0]})
        return f"Duplicated {plural(count, 'node')}"


class Paste(Edit):
    """Adds the nodes and weights of another model, or of a copied part of one."""

    id = "paste"
    title = "Paste nodes"

    file: Annotated[ModelFile, FilePicker("open", "ONNX (*.onnx)")] = Field(title="Part", description="An ONNX file.")
    links: dict[str, ValueRef] = Field(
        {}, title="Links", description="For each input of the part, the value to read. Others stay unconnected."
    )
    graph: ScopeKey = Field((), title="Body", description="The body to add them to. By default, the main graph.")

    def edit(self, work: Workspace) -> str:
        graph, part = work.graph(self.graph), copy_model(self.file.model)
        if (opset := work.opset(graph)) and opset != opset_of(part):
            move_to_opset(part, opset)
            work.is_redoable = False
        for name in self.links.keys() - {value.name for value in real_inputs(part)}:
            raise StudioError(f"{self.file} has no input called “{name}”.", "Link only its inputs.")
        count = _paste(work, part, graph, {name: work.value(ref) for name, ref in self.links.items()})
        return f"Pasted {plural(count, 'node')}"

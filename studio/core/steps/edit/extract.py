"""Cutting a model down to the part between some of its tensors."""

from typing import Annotated

import onnx_ir as ir
from pydantic import Field

from studio.core.data import set_class_names, set_preprocessing
from studio.core.data.audio.record import set_sound_features
from studio.core.data.task_spec import TaskSpec, set_task, stored_task
from studio.core.jobs import StudioError
from studio.core.jobs.options import RefersTo
from studio.core.model import all_nodes, real_inputs
from studio.core.model.formatting import declared_type
from studio.core.model.subgraphs import all_inputs, bodies
from studio.core.passes.matching import is_constant
from studio.core.steps.edit.addresses import ValueAddress
from studio.core.steps.edit.value_types import declare, declare_types, find_types
from studio.core.steps.edit.wiring import require_visible, upstream
from studio.core.steps.edit.workspace import Edit, Workspace, listed

Tensors = Annotated[list[str | ValueAddress], RefersTo("value")]


class Extract(Edit):
    """Keeps only the part of the model between chosen tensors. A part of a body becomes a model of its own."""

    id = "extract"
    title = "Extract a part"
    whole_model = True

    inputs: Tensors = Field(
        [], title="Start at", description="These become inputs. The model's own inputs stay if they are still needed."
    )
    outputs: Tensors = Field(
        [], title="End at", description="These become the outputs. If empty, they stay as they are."
    )

    def edit(self, work: Workspace) -> str:
        model, work.is_redoable = work.model, False
        inputs = list(dict.fromkeys(work.value(ref) for ref in self.inputs))
        outputs = list(dict.fromkeys(work.value(ref) for ref in self.outputs)) or list(model.graph.outputs)
        if not outputs:
            raise StudioError("The model has no outputs.", "Choose the tensors to end at.")
        graph = outputs[0].graph
        assert graph is not None
        if any(value.graph is not graph for value in outputs):
            raise StudioError("The outputs lie in different graphs.", "Choose them from one graph or body.")
        for value in inputs:
            require_visible(work, value, graph)
        work.invalidate_stale_types()
        first_input = [value.name for value in real_inputs(model)[:1]]
        task = stored_task(model)
        is_detector = task is not None and task.decoder is not None  # whose raw heads still mean its classes
        if not (is_detector or any(map(_holds_class_scores, outputs))):
            set_class_names(model, [])
            set_task(model, task and TaskSpec(evidence="its being cut before its answer"))
        _cut(model, graph, inputs, outputs)
        work.graphs_changed()
        if not any(value.name in first_input for value in model.graph.inputs):
            set_preprocessing(model, None)
            set_sound_features(model, None)
        work.touch(*model.graph.outputs)
        start = f" from {listed(self.inputs)}" if inputs else ""
        return f"Kept the part{start} up to {listed(value.name for value in outputs)}"


def _holds_class_scores(value: ir.Value) -> bool:
    """Check whether the value is an output, or the logits of one, so that the class names still apply."""
    last = [node.outputs[0] for node in value.consumers() if node.op_type in ("Softmax", "LogSoftmax", "Sigmoid")]
    return any(each.is_graph_output() for each in (value, *last))


def _cut(model: ir.Model, graph: ir.Graph, named: list[ir.Value], outputs: list[ir.Value]) -> None:
    needed = upstream(outputs, named)
    # From outer scopes only constants come along; every other captured value becomes an input.
    captured = [
        v for node in graph if node in needed for v in all_inputs(node) if v.graph is not graph and not is_constant(v)
    ]
    needed = upstream(outputs, [*named, *captured]) if captured else needed
    nodes = [node for node in all_nodes(model) if node in needed and node.graph is not graph]
    nodes += [node for node in graph if node in needed]
    read = dict.fromkeys([*(value for node in nodes for value in all_inputs(node)), *outputs])
    own_inputs = [value for value in graph.inputs if value in read and not value.is_initializer()]
    inputs = list(dict.fromkeys([*named, *own_inputs, *(value for value in captured if value in read)]))
    weights = [value for value in read if value.is_initializer() and value not in inputs]

    declare_types(model)
    types = {value: declared_type(value) for value in (*inputs, *outputs)}
    if unknown := [value for value, value_type in types.items() if not value_type.dtype or value_type.shape is None]:
        types |= find_types(model, unknown)
    for value in inputs:
        if not types[value].dtype:
            raise StudioError(
                f"The type of “{value.name}” cannot be worked out, so it cannot become an input.",
                "Fix the problems before it, or start at another tensor.",
            )

    inside = {*nodes, *(inner for node in nodes for _, body in bodies(node) for inner in body.all_nodes())}
    _detach_kept(graph, nodes, weights, inside)
    new_inputs = {value: ir.Value(name=value.name, doc_string=value.doc_string) for value in inputs}
    for old, new in new_inputs.items():
        declare(new, types[old])
        for consumer, index in old.uses():
            if consumer in inside:
                consumer.replace_input_with(index, new)
        if old.producer() in needed:  # the producer stays for its other outputs
            old.name = f"{old.name}_unused"
    for value in outputs:
        if value not in new_inputs and (value.type is None or value.shape is None):
            declare(value, types[value])
    model.graph = ir.Graph(
        [*new_inputs.values(), *(weights if model.ir_version < 4 else [])],
        [new_inputs.get(value, value) for value in outputs],
        nodes=nodes,
        initializers=weights,
        name=graph.name or model.graph.name,
        doc_string=model.graph.doc_string,
        opset_imports={**model.opset_imports, **graph.opset_imports},
        metadata_props=dict(model.graph.metadata_props),
    )
    drop_unused_functions(model)


def _detach_kept(graph: ir.Graph, nodes: list[ir.Node], weights: list[ir.Value], inside: set[ir.Node]) -> None:
    """Take the kept nodes and weights out of their graphs, and disconnect all other nodes from them."""
    graphs = [graph, *(node.graph for node in nodes), *(value.graph for value in weights)]
    unique_graphs = [owner for owner in dict.fromkeys(graphs) if owner is not None]
    for owner in unique_graphs:
        owner.inputs.clear()
        owner.outputs.clear()
        for name in list(owner.initializers):
            del owner.initializers[name]
        owner.remove([node for node in owner if node in inside])
    for value in [*weights, *(value for node in nodes for value in node.outputs)]:
        for consumer, index in value.uses():
            if consumer not in inside:
                consumer.replace_input_with(index, None)


def drop_unused_functions(model: ir.Model) -> None:
    used, stack = set(), [model.graph]
    while stack and model.functions:
        for node in stack.pop().all_nodes():
            if (key := node.op_identifier()) in model.functions and key not in used:
                used.add(key)
                stack.append(model.functions[key].graph)
    for key in model.functions.keys() - used:
        del model.functions[key]

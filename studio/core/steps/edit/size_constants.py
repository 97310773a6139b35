"""Gives a node other sizes, when the batch size or the picture size changes."""

import numpy as np
import onnx_ir as ir

from studio.core.model.subgraphs import node_label
from studio.core.steps.edit.wiring import drop_unused_constants
from studio.core.steps.edit.workspace import Workspace


def constant_for(work: Workspace, node: ir.Node, array: np.ndarray) -> ir.Value:
    return work.new_constant(ir.tensor(array), work.names.new(f"{node_label(node)}_sizes"), node.graph)


def set_constant_input(work: Workspace, node: ir.Node, index: int, array: np.ndarray) -> None:
    """An initializer that only this input reads keeps its name, by which later steps may know it."""
    value = node.inputs[index]
    if value is not None and value.is_initializer() and len(value.uses()) == 1 and not value.is_graph_output():
        value.const_value, value.shape = ir.tensor(array, name=value.name), ir.Shape(array.shape)
        work.consumers_changed(value)
    else:
        set_input(work, node, index, constant_for(work, node, array))


def set_input(work: Workspace, node: ir.Node, index: int, value: ir.Value) -> None:
    """Also removes the constants and nodes that only the former input needed."""
    unused = [node.inputs[index]]
    node.replace_input_with(index, value)
    work.changed(node)
    while unused:
        former = unused.pop()
        producer = former.producer() if former else None
        if producer is None or producer.graph is None:
            drop_unused_constants([former] if producer is None else [])
        elif not any(output.uses() or output.is_graph_output() for output in producer.outputs):
            unused += producer.inputs
            producer.graph.remove(producer, safe=True)

"""Frees a graph node by node. Its parts refer to each other, so Python would free it only whole, in one long pause."""

import onnx_ir as ir

from studio.core.model.graphs import subgraphs


def dismantle(graph: ir.Graph) -> None:
    """Cuts the links within the graph and its bodies. Any later use of them raises AttributeError."""
    chain = graph._nodes
    del graph._nodes, graph._inputs, graph._outputs, graph._initializers
    del chain._root.prev, chain._root.next, chain._root
    while chain._value_ids_to_boxes:
        box = chain._value_ids_to_boxes.popitem()[1]
        node = box.value
        assert node is not None
        for body in subgraphs(node):
            dismantle(body)
        del box.prev, box.next, node._inputs, node._outputs, node._attributes, node._graph

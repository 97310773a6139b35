"""Walks over a model that is still a protobuf message."""

from collections.abc import Iterator

import onnx
from google.protobuf.message import Message

Body = onnx.GraphProto | onnx.FunctionProto


def messages_in(message: Message) -> Iterator[Message]:
    """Yield the message and every nested one. This is too slow to call for each node of a large graph."""
    yield message
    for field, content in message.ListFields():
        if field.message_type is not None:
            for inner in [content] if isinstance(content, Message) else content:
                yield from messages_in(inner)


def proto_graphs(model: onnx.ModelProto) -> list[Body]:
    """Return every graph and function, in the order of `all_scopes`."""
    return with_subgraphs([model.graph, *model.functions])


def with_subgraphs(graphs: list[Body]) -> list[Body]:
    found = list(graphs)
    for graph in found:
        found += [body for node in graph.node if node.attribute for body in proto_bodies(node)]
    return found


def proto_bodies(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    own = [attribute for attribute in node.attribute if not attribute.ref_attr_name]
    return [body for a in own for body in ([a.g] if a.type == a.GRAPH else a.graphs if a.type == a.GRAPHS else ())]

"""Subgraph matching: finds the other blocks of a model with the same structure as a given set of nodes."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import onnx_ir as ir

from studio.core.jobs import StudioError, check_cancelled
from studio.core.model import all_nodes
from studio.core.model.formatting import constant_tensor, tensor_type

MAX_PATTERN_NODES = 400
_MAX_FAN_OUT = 8  # a value with more consumers, such as an attention mask, belongs to no single block
_MAX_TRIES = 20_000  # for each candidate
_BLOCK_NAME = re.compile(r".*?[./_]\d+[./]")  # "/encoder/layer.3/"
_SCALAR_TYPES = (ir.AttributeType.INT, ir.AttributeType.FLOAT, ir.AttributeType.STRING)
_LIST_TYPES = (ir.AttributeType.INTS, ir.AttributeType.FLOATS, ir.AttributeType.STRINGS)

Match = dict[ir.Node, ir.Node]


def _neighbours(node: ir.Node, past_hubs: bool = False) -> Iterator[ir.Node]:
    for value in node.inputs:
        producer = value.producer() if value is not None else None
        if value is None or producer is None or producer.graph is not node.graph or producer.op_type == "Constant":
            continue
        if past_hubs or len(value.uses()) <= _MAX_FAN_OUT:
            yield producer
    for value in node.outputs:
        if past_hubs or len(value.uses()) <= _MAX_FAN_OUT:
            yield from (consumer for consumer in value.consumers() if consumer.graph is node.graph)


def pattern_around(anchors: Sequence[ir.Node], reach: int) -> list[ir.Node]:
    """Return the anchors, the paths between them, and `reach` hops around. Each node adjoins an earlier one."""
    graph = anchors[0].graph
    if graph is None or any(node.graph is not graph for node in anchors):
        raise StudioError("The edits lie in different graphs.", "Repeat the edits of one graph at a time.")
    order = {node: position for position, node in enumerate(graph)}
    found = {anchors[0]: None}
    for anchor in anchors[1:]:
        path = _path(list(found), anchor, order, past_hubs=False) or _path(list(found), anchor, order, past_hubs=True)
        if path is None:
            raise StudioError("The edited nodes are not linked to one another.", "Repeat fewer edits at a time.")
        found.update(dict.fromkeys(path))
    # Stay within the block if names reveal it: the first and last blocks have different neighbours.
    block = named[0] if (named := _BLOCK_NAME.match(anchors[0].name or "")) else ""
    for _ in range(reach):
        around = {other for node in found for other in _neighbours(node) if (other.name or "").startswith(block)}
        found.update(dict.fromkeys(sorted(around, key=order.__getitem__)))
    if len(found) > MAX_PATTERN_NODES:
        raise StudioError(
            f"The edits and their surroundings span more than {MAX_PATTERN_NODES} nodes.",
            "Repeat only the edits that lie in one block, or compare less of their surroundings.",
        )
    return list(found)


def _path(starts: list[ir.Node], goal: ir.Node, order: dict[ir.Node, int], past_hubs: bool) -> list[ir.Node] | None:
    came_from: dict[ir.Node, ir.Node | None] = dict.fromkeys(starts)
    for node in (queue := list(starts)):
        if node is goal:
            path = [node]
            while earlier := came_from[path[-1]]:
                path.append(earlier)
            return path[::-1]
        for other in sorted(set(_neighbours(node, past_hubs)) - came_from.keys(), key=order.__getitem__):
            came_from[other] = node
            queue.append(other)
    return None


@dataclass(frozen=True)
class _Link:
    producer: ir.Node
    output: int
    consumer: ir.Node
    input: int

    def holds(self, match: Match) -> bool:
        return match[self.consumer].inputs[self.input] is match[self.producer].outputs[self.output]


class Matcher:
    def __init__(self, model: ir.Model, pattern: list[ir.Node], same_sizes: bool) -> None:
        self._pattern, self._same_sizes, self._tries = pattern, same_sizes, 0
        self._order = {node: position for position, node in enumerate(all_nodes(model))}
        self._signature = cache(self._node_signature)
        rank = {node: position for position, node in enumerate(pattern)}
        self._links: list[list[_Link]] = [[] for _ in pattern]  # each node's edges to earlier pattern nodes
        for node in pattern:
            for index, value in enumerate(node.inputs):
                if value is not None and (producer := value.producer()) is not None and producer in rank:
                    link = _Link(producer, value.index() or 0, node, index)
                    self._links[max(rank[producer], rank[node])].append(link)

    def matches(self) -> Iterator[Match]:
        """Yield the matches in graph order, including the pattern itself."""
        root = self._pattern[0]
        for node in self._order:
            if node.op_type == root.op_type and self._signature(node) == self._signature(root):
                check_cancelled()
                self._tries, match = 0, {root: node}
                if node is root:
                    yield {member: member for member in self._pattern}
                elif self._extend(match):
                    yield match

    def _extend(self, match: Match) -> bool:
        if len(match) == len(self._pattern):
            return True
        node, links = self._pattern[len(match)], self._links[len(match)]
        for candidate in self._candidates(node, links[0], match):
            self._tries += 1
            if self._tries > _MAX_TRIES:
                return False
            if self._signature(candidate) == self._signature(node) and candidate not in match.values():
                match[node] = candidate
                if all(link.holds(match) for link in links) and self._extend(match):
                    return True
                del match[node]
        return False

    def _candidates(self, node: ir.Node, link: _Link, match: Match) -> list[ir.Node]:
        if node is link.producer:
            value = match[link.consumer].inputs[link.input]
            return [producer] if value is not None and (producer := value.producer()) else []
        ours, theirs = (
            sorted(producer.outputs[link.output].consumers(), key=self._order.__getitem__)
            for producer in (link.producer, match[link.producer])
        )
        # Among identical consumers, such as query, key and value, prefer the one at the same position.
        position = ours.index(node)
        return theirs[position:] + theirs[:position]

    def _node_signature(self, node: ir.Node) -> object:
        attributes = {
            name: attribute.value if attribute.type in _SCALAR_TYPES else tuple(attribute.value or ())
            for name, attribute in node.attributes.items()
            if attribute.type in _SCALAR_TYPES + _LIST_TYPES
        }
        return (node.op_identifier(), attributes, [self._input_key(value) for value in node.inputs], len(node.outputs))

    def _input_key(self, value: ir.Value | None) -> object:
        if value is None or (tensor := constant_tensor(value)) is None:
            return value is None
        return tensor_type(tensor) if self._same_sizes else tensor.dtype.name

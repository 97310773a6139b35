"""Finds the other places in a model that are built like a given handful of nodes."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import onnx_ir as ir

from studio.core.jobs import StudioError, check_cancelled
from studio.core.model import all_nodes
from studio.core.model.formatting import constant_tensor, tensor_type

LARGEST_PATTERN = 400
_HUB = 8  # a value with more readers, such as an attention mask, belongs to no one block
_MOST_TRIES = 20_000  # for each candidate
_BLOCK_NAME = re.compile(r".*?[./_]\d+[./]")  # "/encoder/layer.3/"
_PLAIN = (ir.AttributeType.INT, ir.AttributeType.FLOAT, ir.AttributeType.STRING)
_LISTS = (ir.AttributeType.INTS, ir.AttributeType.FLOATS, ir.AttributeType.STRINGS)

Match = dict[ir.Node, ir.Node]


def _neighbours(node: ir.Node, past_hubs: bool = False) -> Iterator[ir.Node]:
    for value in node.inputs:
        producer = value.producer() if value is not None else None
        if value is None or producer is None or producer.graph is not node.graph or producer.op_type == "Constant":
            continue
        if past_hubs or len(value.uses()) <= _HUB:
            yield producer
    for value in node.outputs:
        if past_hubs or len(value.uses()) <= _HUB:
            yield from (reader for reader in value.consumers() if reader.graph is node.graph)


def pattern_around(anchors: Sequence[ir.Node], reach: int) -> list[ir.Node]:
    """The anchors, the nodes that link them, and their surroundings. Each is linked to one before it."""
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
    # Where names tell the blocks apart, the surroundings end with the block: the first and last have other neighbours.
    block = named[0] if (named := _BLOCK_NAME.match(anchors[0].name or "")) else ""
    for _ in range(reach):
        around = {other for node in found for other in _neighbours(node) if (other.name or "").startswith(block)}
        found.update(dict.fromkeys(sorted(around, key=order.__getitem__)))
    if len(found) > LARGEST_PATTERN:
        raise StudioError(
            f"The edits and their surroundings span more than {LARGEST_PATTERN} nodes.",
            "Repeat only the edits that lie in one block, or compare less of their surroundings.",
        )
    return list(found)


def _path(starts: list[ir.Node], goal: ir.Node, order: dict[ir.Node, int], past_hubs: bool) -> list[ir.Node] | None:
    came_from: dict[ir.Node, ir.Node | None] = dict.fromkeys(starts)
    for node in (waiting := list(starts)):
        if node is goal:
            path = [node]
            while earlier := came_from[path[-1]]:
                path.append(earlier)
            return path[::-1]
        for other in sorted(set(_neighbours(node, past_hubs)) - came_from.keys(), key=order.__getitem__):
            came_from[other] = node
            waiting.append(other)
    return None


@dataclass(frozen=True)
class _Link:
    maker: ir.Node
    result: int
    reader: ir.Node
    input: int

    def holds(self, match: Match) -> bool:
        return match[self.reader].inputs[self.input] is match[self.maker].outputs[self.result]


class Matcher:
    def __init__(self, model: ir.Model, pattern: list[ir.Node], same_sizes: bool) -> None:
        self._pattern, self._same_sizes, self._tries = pattern, same_sizes, 0
        self._order = {node: position for position, node in enumerate(all_nodes(model))}
        self._signature = cache(self._describe)
        rank = {node: position for position, node in enumerate(pattern)}
        self._links: list[list[_Link]] = [[] for _ in pattern]  # of each node, to those before it
        for node in pattern:
            for index, value in enumerate(node.inputs):
                if value is not None and (maker := value.producer()) is not None and maker in rank:
                    self._links[max(rank[maker], rank[node])].append(_Link(maker, value.index() or 0, node, index))

    def matches(self) -> Iterator[Match]:
        """In the order of the graph, the pattern itself included."""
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
            if self._tries > _MOST_TRIES:
                return False
            if self._signature(candidate) == self._signature(node) and candidate not in match.values():
                match[node] = candidate
                if all(link.holds(match) for link in links) and self._extend(match):
                    return True
                del match[node]
        return False

    def _candidates(self, node: ir.Node, link: _Link, match: Match) -> list[ir.Node]:
        if node is link.maker:
            value = match[link.reader].inputs[link.input]
            return [maker] if value is not None and (maker := value.producer()) else []
        ours, theirs = (
            sorted(maker.outputs[link.result].consumers(), key=self._order.__getitem__)
            for maker in (link.maker, match[link.maker])
        )
        # Among readers that look alike, such as query, key and value, the one in the same place is meant.
        place = ours.index(node)
        return theirs[place:] + theirs[:place]

    def _describe(self, node: ir.Node) -> object:
        attributes = {
            name: attribute.value if attribute.type in _PLAIN else tuple(attribute.value or ())
            for name, attribute in node.attributes.items()
            if attribute.type in _PLAIN + _LISTS
        }
        return node.op_identifier(), attributes, [self._kind(value) for value in node.inputs], len(node.outputs)

    def _kind(self, value: ir.Value | None) -> object:
        if value is None or (tensor := constant_tensor(value)) is None:
            return value is None
        return tensor_type(tensor) if self._same_sizes else tensor.dtype.name

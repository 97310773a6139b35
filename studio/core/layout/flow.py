"""A graph as it is drawn: items in topological order and the links between them, with constants shown inline.

Any graph has a flow, however invalid. Unsorted nodes are sorted, and a value that nothing produces, or that closes a
cycle, becomes a terminal of its own. The nodes of a tag are no items: a link runs through them.
"""

import heapq
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import onnx_ir as ir

from studio.core.layout.operator_families import cost_of, family_of
from studio.core.layout.tag_patterns import find_tags
from studio.core.layout.tags import Tag, Tags
from studio.core.model.subgraphs import bodies, captured_values, first_output_name

Role = Literal["input", "output", "outer", "constant", "missing", "cycle"]


@dataclass(frozen=True, eq=False)
class Terminal:
    """Where a value enters or leaves the graph."""

    role: Role
    value: ir.Value


Item = ir.Node | Terminal
CAPTURED = -1


class Link(NamedTuple):
    source: int
    target: int
    value: ir.Value  # links of one value share a line; past a tag, it is the result of the last tag's main node
    slot: int  # which of the target's inputs, or CAPTURED when its body reads the value


@dataclass
class Flow:
    graph: ir.Graph
    items: list[Item]
    links: list[Link]
    tags: Tags

    def reordered(self, order: list[int]) -> "Flow":
        position = [0] * len(order)
        for new, old in enumerate(order):
            position[old] = new
        links = [Link(position[source], position[target], value, slot) for source, target, value, slot in self.links]
        return Flow(self.graph, [self.items[old] for old in order], links, self.tags)

    @cached_property
    def index_of(self) -> dict[Item, int]:
        return {item: index for index, item in enumerate(self.items)}

    @cached_property
    def links_of(self) -> dict[ir.Value, list[int]]:
        numbers: dict[ir.Value, list[int]] = {}
        for number, link in enumerate(self.links):
            numbers.setdefault(link.value, []).append(number)
        return numbers

    def value_read(self, link: Link) -> ir.Value:
        """Return the value that arrives at a link's target, after any tags."""
        if link.value not in self.tags.of_value:
            return link.value
        target = self.items[link.target]
        return target.value if isinstance(target, Terminal) else target.inputs[link.slot] or link.value

    def links_through(self, value: ir.Value) -> list[int]:
        """Return the links that carry a value for some of their way: before, inside or after their tags."""
        return [
            *self._tagged_links.get(value, ()),
            *(() if value in self.tags.of_value else self.links_of.get(value, ())),
        ]

    @cached_property
    def _tagged_links(self) -> dict[ir.Value, list[int]]:
        numbers: dict[ir.Value, list[int]] = {}
        for number, link in enumerate(self.links if self.tags else ()):
            if link.value in self.tags.of_value:
                passed = [node.outputs[0] for node in self.tags.nodes_before(self.value_read(link))]
                for value in (*passed, self.tags.origin(link.value)):
                    numbers.setdefault(value, []).append(number)
        return numbers

    @cached_property
    def ends(self) -> np.ndarray:
        """The source and target of each link."""
        return np.array([[link.source for link in self.links], [link.target for link in self.links]], int).T

    @cached_property
    def value_ids(self) -> np.ndarray:
        """An id for each link's value, equal for links that carry the same value."""
        return np.array([self.links_of[link.value][0] for link in self.links], int)

    @cached_property
    def live_count(self) -> np.ndarray:
        """For each position in the order, the number of earlier items that are still live."""
        last_use = np.arange(len(self.items))
        np.maximum.at(last_use, *self.ends.T)
        finished = np.cumsum(np.bincount(last_use, minlength=len(last_use)))
        return np.arange(len(last_use) + 1) - np.concatenate(([0], finished))

    @cached_property
    def path_cost(self) -> list[float]:
        """For each item, the cost of the heaviest path that ends with it."""
        own = [cost_of(family_of(item.op_type)) if isinstance(item, ir.Node) else 0.0 for item in self.items]
        total = list(own)
        for source, target in self.ends[np.argsort(self.ends[:, 0], kind="stable")].tolist():
            total[target] = max(total[target], total[source] + own[target])
        return total

    def nodes(self, start: int = 0, stop: int | None = None) -> list[ir.Node]:
        """Return the nodes in a range of the items."""
        return [item for item in self.items[start:stop] if isinstance(item, ir.Node)]

    def key_of(self, index: int) -> str:
        """Return a key for an item that is stable across edits elsewhere."""
        item = self.items[index]
        return f"{item.role}:{item.value.name}" if isinstance(item, Terminal) else f":{first_output_name(item)}"

    def items_showing(self, subject: ir.Node | ir.Value) -> list[int]:
        """Return the items that show a node or value: its own, its producer, or the nodes that show it inline.

        A tag belongs to the item that its edge leaves, or to those that show its weight.
        """
        if isinstance(subject, ir.Node):
            if subject in self.index_of:
                return [self.index_of[subject]]
            if subject in self.tags.of_node:
                return self._holders(subject.outputs[0])
            readers = [index for value in subject.outputs for index in self._consumers(value)]
            return self._with_tags(readers, self.tags.showing(subject))
        links = [self.links[number] for number in self.links_through(subject)]
        ends = [k.target for k in links if isinstance(self.items[k.target], Terminal) and self.value_read(k) is subject]
        if subject in self.tags.of_value:
            return [*ends, *self._holders(subject)]
        if (producer := subject.producer()) is not None and producer in self.index_of:
            return [*ends, self.index_of[producer]]
        own = [i for i, item in enumerate(self.items) if isinstance(item, Terminal) and item.value is subject]
        return own or self._with_tags(self._consumers(subject), self.tags.showing(subject))

    def items_with_tensor(self, name: str) -> list[int]:
        """Return the tensor's producer; else its terminal, or the nodes that hold it in a row, tag or body."""
        if (producer := self.producer_index.get(name)) is not None:
            return [producer]
        return self._with_tags(self.holder_indices.get(name, []), self.tags.by_tensor.get(name, ()))

    @cached_property
    def producer_index(self) -> dict[str | None, int]:
        return {v.name: i for i, item in enumerate(self.items) if not isinstance(item, Terminal) for v in item.outputs}

    @cached_property
    def holder_indices(self) -> dict[str | None, list[int]]:
        constants = [value for node in self.graph if node.op_type == "Constant" for value in node.outputs]
        holders = {value.name: self._consumers(value) for value in (*self.graph.initializers.values(), *constants)}
        for index, item in enumerate(self.items):
            for name in [item.value.name] if isinstance(item, Terminal) else _names_in_bodies(item):
                holders.setdefault(name, []).append(index)
        return holders

    def _consumers(self, value: ir.Value) -> list[int]:
        return [self.index_of[node] for node in value.consumers() if node in self.index_of]

    def _with_tags(self, items: list[int], tags: Iterable[Tag]) -> list[int]:
        return [*items, *(index for tag in tags for index in self._holders(tag.nodes[0].outputs[0]))]

    def _holders(self, tagged: ir.Value) -> list[int]:
        """Return the items that a value from a tag is drawn with."""
        items = [self.links[number].source for number in self.links_through(tagged)]
        if self.tags.is_weight(tagged):
            items += [self.index_of[node] for node, _ in self.tags.readers(tagged)]
        return list(dict.fromkeys(items))

    def successors(self) -> list[list[int]]:
        successors: list[list[int]] = [[] for _ in self.items]
        for source, target, _, _ in self.links:
            successors[source].append(target)
        return successors

    def reach(self, starts: list[int], downstream: bool) -> np.ndarray:
        """Return a mask of `starts` and their descendants, or their ancestors if not `downstream`."""
        ends = self.ends if downstream else self.ends[:, ::-1]
        reached = [False] * len(self.items)
        for start in starts:
            reached[start] = True
        nearer, farther = ends[np.argsort(ends[:, 0] if downstream else -ends[:, 0])].T.tolist()
        for near, far in zip(nearer, farther, strict=True):
            if reached[near]:
                reached[far] = True
        return np.array(reached, bool)


def _names_in_bodies(node: ir.Node) -> list[str | None]:
    inner = [inner for _, body in bodies(node) for inner in body] if node.attributes.data else []
    return [name for each in inner for name in (*(value.name for value in each.outputs), *_names_in_bodies(each))]


def is_inline_constant(value: ir.Value) -> bool:
    """Whether the value is shown inside the nodes that use it."""
    producer = value.producer()
    if producer is None:
        return value.is_initializer()
    return producer.op_type == "Constant" and not producer.domain


def build_flow(graph: ir.Graph, tagging: bool = True) -> Flow:
    items: list[Item] = [Terminal("input", value) for value in graph.inputs if not value.is_initializer()]
    origin = {item.value: index for index, item in enumerate(items) if isinstance(item, Terminal)}
    nodes = [node for node in graph if node.op_type != "Constant" or _is_drawn_as_node(node)]
    tags = find_tags(nodes) if tagging else Tags()
    if tags:
        nodes = [node for node in nodes if node not in tags.of_node]
    first_node = len(items)
    items += nodes
    for index, node in enumerate(nodes, first_node):
        for value in node.outputs:
            origin[value] = index

    links = []

    def connect_indirectly(read: ir.Value, target: int, slot: int) -> None:
        """Link a value that comes through tags, or from outside."""
        value = tags.origin(read)
        if value not in origin:
            origin[value] = len(items)
            role: Role = "missing" if value.graph in (None, graph) else "outer"
            items.append(Terminal("constant" if is_inline_constant(value) else role, value))
        links.append(Link(origin[value], target, read if read is value else tags.of_value[read].main.outputs[0], slot))

    for target, node in enumerate(nodes, first_node):
        reads = list(enumerate(node.inputs))
        if node.attributes.data:
            reads += [(CAPTURED, value) for value in captured_values(node)]
        for slot, read in reads:
            if read in origin:
                links.append(Link(origin[read], target, read, slot))
            elif read is not None and not is_inline_constant(read) and not tags.is_weight(read):
                connect_indirectly(read, target, slot)

    for value in graph.outputs:
        items.append(Terminal("output", value))
        if value in origin:
            links.append(Link(origin[value], len(items) - 1, value, 0))
        else:
            connect_indirectly(value, len(items) - 1, 0)

    flow = Flow(graph, items, links, tags)
    return flow if all(link.source < link.target for link in links) else _sort_flow(flow)


def _is_drawn_as_node(constant: ir.Node) -> bool:
    return bool(constant.domain) or not any(value.uses() and not value.is_graph_output() for value in constant.outputs)


def _sort_flow(flow: Flow) -> Flow:
    """Sort the flow topologically, cutting each cycle open."""
    order = _topological_order(flow)
    flow = flow.reordered(order)
    backward = [index for index, link in enumerate(flow.links) if link.source >= link.target]
    if not backward:
        return flow
    count = len(flow.items)
    for index in backward:
        link = flow.links[index]
        flow.links[index] = link._replace(source=len(flow.items))
        flow.items.append(Terminal("cycle", flow.tags.origin(link.value)))
    return flow.reordered([*range(count, len(flow.items)), *range(count)])


def _topological_order(flow: Flow) -> list[int]:
    """Sort topologically, keeping the file's order where possible. If only cycles are left, break one."""
    successors = flow.successors()
    predecessors: list[list[int]] = [[] for _ in flow.items]
    for link in flow.links:
        predecessors[link.target].append(link.source)
    in_degree = [len(sources) for sources in predecessors]
    ready = [index for index, count in enumerate(in_degree) if count == 0]
    placed: dict[int, None] = {}
    unplaced = (index for index in range(len(in_degree)) if index not in placed)
    stuck = None
    while len(placed) < len(in_degree):
        if not ready:
            stuck = next(unplaced) if stuck is None or stuck in placed else stuck
            ready.append(_cycle_member(stuck, predecessors, placed))
        index = heapq.heappop(ready)
        placed[index] = None
        for target in successors[index]:
            in_degree[target] -= 1
            if in_degree[target] == 0 and target not in placed:
                heapq.heappush(ready, target)
    return list(placed)


def _cycle_member(start: int, predecessors: list[list[int]], placed: dict[int, None]) -> int:
    """Find an item on a cycle. Every item left has an unplaced source, so walking upstream must loop."""
    seen = set()
    while start not in seen:
        seen.add(start)
        start = next(source for source in predecessors[start] if source not in placed)
    return start

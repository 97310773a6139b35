"""First stage of the layered (Sugiyama) layout: assigns blocks to rows, and finds the main path."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

TOP, FREE, BOTTOM = -1, 0, 1
MAX_INLINE_SPAN = 200  # in rows; longer edges run down the side of the page
MAX_PULLING_FAN_OUT = 4
LANE_WIDTH = 2.0


class Block(NamedTuple):
    """Something to place. It reaches `left` and `right` from its axis, where the main path runs."""

    left: float
    right: float
    height: float
    cost: float = 1.0
    pin: int = FREE
    foot: float = 0.0  # how far its edges run straight down before they fork, to carry tags
    tag_step: float = 0.0  # how far apart they leave for that


class Edge(NamedTuple):
    """Edges from one port share their line until they part. Blocks are numbered so that source < target."""

    source: int
    port: int
    target: int
    start: float | None = None  # distance from the block's axis, if the layout may not choose it
    end: float | None = None


class Hop(NamedTuple):
    """The part of an edge between two neighbouring rows."""

    upper: int
    lower: int
    edge: int
    start: float
    end: float


@dataclass
class Layers:
    """Vertices are the blocks, then a dummy for each row that an edge passes through."""

    block_count: int
    row: list[int]
    left: list[float]
    right: list[float]
    hops: list[Hop] = field(default_factory=list)
    side_edges: list[int] = field(default_factory=list)
    spine: list[int] = field(default_factory=list)  # the main path, one vertex per row

    def add_vertex(self, row: int) -> int:
        self.row.append(row)
        self.left.append(LANE_WIDTH)
        self.right.append(LANE_WIDTH)
        return len(self.row) - 1


def make_layers(blocks: tuple[Block, ...], edges: tuple[Edge, ...]) -> Layers:
    row = _rows(blocks, edges)
    layers = Layers(len(blocks), list(row), [block.left for block in blocks], [block.right for block in blocks])
    side_ports = _side_ports(row, edges)
    chains: dict[tuple[int, int], list[int]] = {}
    for number, (source, port, target, start, end) in enumerate(edges):
        span = row[target] - row[source]
        if span > 1 and (source, port) in side_ports:
            layers.side_edges.append(number)
            continue
        chain = chains.setdefault((source, port), [source])
        while len(chain) < span:
            dummy = layers.add_vertex(row[source] + len(chain))
            layers.hops.append(Hop(chain[-1], dummy, number, (start or 0.0) if len(chain) == 1 else 0.0, 0.0))
            chain.append(dummy)
        layers.hops.append(Hop(chain[span - 1], target, number, (start or 0.0) if span == 1 else 0.0, end or 0.0))
    layers.spine = _spine(layers, blocks)
    return layers


def _rows(blocks: tuple[Block, ...], edges: tuple[Edge, ...]) -> list[int]:
    """Place blocks as late as possible, then move them up wherever that shortens more edges than it stretches."""
    in_edges: list[list[Edge]] = [[] for _ in blocks]
    out_edges: list[list[Edge]] = [[] for _ in blocks]
    fan_out: dict[tuple[int, int], int] = defaultdict(int)
    for edge in edges:
        in_edges[edge.target].append(edge)
        out_edges[edge.source].append(edge)
        fan_out[edge[:2]] += 1

    first = int(any(block.pin == TOP for block in blocks))
    row = [0 if block.pin == TOP else first for block in blocks]
    for index, incoming in enumerate(in_edges):
        if incoming:
            row[index] = max([row[edge.source] for edge in incoming]) + 1
    last = max(at for at, block in zip(row, blocks, strict=True) if block.pin != BOTTOM) + 1
    for index in reversed(range(len(blocks))):
        if blocks[index].pin == BOTTOM:
            row[index] = last
        elif out_edges[index] and blocks[index].pin == FREE:
            row[index] = min([row[edge.target] for edge in out_edges[index]]) - 1
    for index, incoming in enumerate(in_edges):
        if incoming and blocks[index].pin == FREE:
            pulling_up = {edge[:2] for edge in incoming if fan_out[edge[:2]] <= MAX_PULLING_FAN_OUT}
            if len(pulling_up) >= len({edge.port for edge in out_edges[index]}):
                row[index] = max([row[edge.source] for edge in incoming]) + 1
    dense = {at: number for number, at in enumerate(sorted(set(row)))}
    return [dense[at] for at in row]


def _side_ports(row: list[int], edges: tuple[Edge, ...]) -> set[tuple[int, int]]:
    """Choose the ports to route at the side. This caps the dummy vertices, and so keeps the time linear."""
    spans: dict[tuple[int, int], int] = {}
    for edge in edges:
        if (span := row[edge.target] - row[edge.source]) > 1:
            spans[edge[:2]] = max(span, spans.get(edge[:2], 0))
    budget = 2 * len(row) + 10_000
    side_ports = set()
    for port in sorted(spans, key=spans.__getitem__):
        budget -= spans[port] - 1
        if budget < 0 or spans[port] > MAX_INLINE_SPAN:
            side_ports.add(port)
    return side_ports


def _spine(layers: Layers, blocks: tuple[Block, ...]) -> list[int]:
    """Return the costliest path, extended by dummy vertices to the first and last rows."""
    count = len(layers.row)
    cost = [block.cost + 1e-3 for block in blocks] + [0.0] * (count - len(blocks))
    total = list(cost)
    previous = [-1] * count
    for upper, lower, _, _, _ in sorted(layers.hops, key=lambda hop: layers.row[hop.upper]):
        if total[upper] + cost[lower] > total[lower]:
            total[lower] = total[upper] + cost[lower]
            previous[lower] = upper
    on_path = {}
    vertex = max(range(count), key=total.__getitem__)
    while vertex >= 0:
        on_path[layers.row[vertex]] = vertex
        vertex = previous[vertex]
    return [on_path[row] if row in on_path else layers.add_vertex(row) for row in range(max(layers.row) + 1)]

"""Layered layout of blocks and edges, top to bottom.

Edges run straight down beside the blocks of a row and move sideways only in the gaps between rows, so none can pass
through a block. A route is made of pieces, each a curve that leaves and arrives vertically.
"""

import heapq
from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from studio.core.layout.coordinates import BLOCK_GAP, assign_x
from studio.core.layout.ordering import order_rows
from studio.core.layout.ranking import FREE, Block, Edge, Layers, make_layers

ROW_GAP = 38.0
PIN_GAP = 14.0
PORT_STEP = 16.0
PORT_MARGIN = 14.0
SIDE_LANE_STEP = 8.0
FOOT_OVERLAP = 8.0  # how much of a foot comes out of the gap below it

# Flags of a piece
BRANCH = 1  # leads to its edge's target alone
ARRIVES = 2  # ends at the target
LEAVES = 4  # begins at the source
LABELLED = 8  # the one piece of its port that has room for a label


@dataclass(frozen=True)
class Arrangement:
    x: np.ndarray  # each block's axis; the main path starts at 0
    y: np.ndarray  # each block's top
    pieces: np.ndarray  # rows of x0, y0, x1, y1
    piece_edge: np.ndarray
    piece_flags: np.ndarray
    left: float
    right: float
    height: float


@lru_cache(maxsize=256)  # repeated blocks, and everything that an edit left alone, are laid out once
def arrange(blocks: tuple[Block, ...], edges: tuple[Edge, ...]) -> Arrangement:
    if not blocks:
        return Arrangement(np.zeros(0), np.zeros(0), np.zeros((0, 4)), np.zeros(0, int), np.zeros(0, int), 0, 0, 0)
    layers = make_layers(blocks, edges)
    x = assign_x(layers, order_rows(layers))
    router = _Router(blocks, edges, layers, x)
    pieces = np.array(router.pieces, float).reshape(-1, 6)
    axes = np.array(x)
    return Arrangement(
        x=axes[: len(blocks)],
        y=np.array(router.top[: len(blocks)]),
        pieces=pieces[:, :4],
        piece_edge=pieces[:, 4].astype(int),
        piece_flags=pieces[:, 5].astype(int),
        left=float((axes - layers.left).min()),
        right=float(max((axes + layers.right).max(), pieces[:, 2].max(initial=0))),
        height=router.row_bottom[-1],
    )


class _Router:
    def __init__(self, blocks: tuple[Block, ...], edges: tuple[Edge, ...], layers: Layers, x: list[float]) -> None:
        self.blocks, self.edges, self.layers, self.x = blocks, edges, layers, x
        self.pieces: list[tuple[float, float, float, float, int, int]] = []
        self.lanes = self._side_lanes()
        self._choose_ports()
        self._stack_rows()
        self.drawn_ports: set[tuple[int, int]] = set()
        self._route_hops()
        self._route_side_edges()

    def _side_lanes(self) -> dict[tuple[int, int], float]:
        """Assign each side-routed port the x of a lane, reusing lanes once they are free."""
        row = self.layers.row
        last_row: dict[tuple[int, int], int] = defaultdict(int)
        for number in self.layers.side_edges:
            edge = self.edges[number]
            last_row[edge[:2]] = max(last_row[edge[:2]], row[edge.target])
        lanes: dict[tuple[int, int], float] = {}
        busy: list[tuple[int, float]] = []
        margin = max(x + right for x, right in zip(self.x, self.layers.right, strict=True)) + BLOCK_GAP
        for port in sorted(last_row, key=lambda port: row[port[0]]):
            is_free = busy and busy[0][0] <= row[port[0]]
            lanes[port] = heapq.heappop(busy)[1] if is_free else margin + SIDE_LANE_STEP * len(busy)
            heapq.heappush(busy, (last_row[port], lanes[port]))
        return lanes

    def _choose_ports(self) -> None:
        """Spread the ends of edges along their blocks, ordered by where they lead."""
        x, edges, count = self.x, self.edges, len(self.blocks)
        outgoing: list[dict[int, float]] = [{} for _ in range(count)]
        incoming: list[dict[int, float]] = [{} for _ in range(count)]
        for number in self.layers.side_edges:
            source, port, target, _, _ = edges[number]
            outgoing[source][port] = self.lanes[source, port] - x[source]
            incoming[target][number] = self.lanes[source, port] - x[target]
        for upper, lower, number, start, end in self.layers.hops:
            dx = x[lower] + end - x[upper] - start
            if upper < count:
                port = edges[number].port
                outgoing[upper][port] = min(dx, outgoing[upper].get(port, dx), key=abs)
            if lower < count:
                incoming[lower][number] = -dx
        starts = [_spread(dx, block, block.tag_step) for dx, block in zip(outgoing, self.blocks, strict=True)]
        ends = [_spread(dx_by_port, block) for dx_by_port, block in zip(incoming, self.blocks, strict=True)]
        self.start = [x[e.source] + (starts[e.source][e.port] if e.start is None else e.start) for e in edges]
        self.end = [x[e.target] + (ends[e.target][n] if e.end is None else e.end) for n, e in enumerate(edges)]

    def _stack_rows(self) -> None:
        """Set each row's y. Gaps grow with the horizontal distance that edges cover, to keep the curves gentle."""
        row, blocks = self.layers.row, self.blocks
        count = len(self.layers.spine)
        heights, max_dx, pinned = [0.0] * count, [0.0] * count, [False] * (count + 1)
        feet = [0.0] * count
        for index, block in enumerate(blocks):
            if block.foot:
                feet[row[index]] = max(feet[row[index]], block.foot)
            heights[row[index]] = max(heights[row[index]], block.height)
            pinned[row[index]] = block.pin != FREE
        for upper, lower, _, start, end in self.layers.hops:
            max_dx[row[upper]] = max(max_dx[row[upper]], abs(self.x[lower] + end - self.x[upper] - start))
        self.row_top, self.row_bottom = [], []
        y = 0.0
        for number, height in enumerate(heights):
            self.row_top.append(y)
            self.row_bottom.append(y + height + feet[number])
            if pinned[number] or pinned[number + 1]:
                gap = PIN_GAP + min(max_dx[number] * 0.25, ROW_GAP)
            else:
                gap = ROW_GAP + min(max_dx[number] * 0.08, 3 * ROW_GAP) - (FOOT_OVERLAP if feet[number] else 0)
            y = self.row_bottom[-1] + round(gap)
        self.top = [self.row_top[row[i]] + (heights[row[i]] - b.height) / 2 for i, b in enumerate(blocks)]

    def _route_hops(self) -> None:
        count, x, row = len(self.blocks), self.x, self.layers.row

        def dx(hop: tuple[int, int, int, float, float]) -> float:
            return abs(x[hop[1]] + hop[4] - x[hop[0]] - hop[3])

        targets = defaultdict(list)
        for number, edge in enumerate(self.edges):
            targets[edge[:2]].append((row[edge.target], number))
        farthest = {port: heapq.nlargest(2, [(0, 0), *found]) for port, found in targets.items()}

        # The straightest edge from a port comes first, and gets the label.
        for upper, lower, number, _, _ in sorted(self.layers.hops, key=dx):
            gap_top, gap_bottom, row_end = (
                self.row_bottom[row[upper]],
                self.row_top[row[lower]],
                self.row_bottom[row[lower]],
            )
            x0 = self.start[number] if upper < count else x[upper]
            flags = self._leave(number) if upper < count else 0
            if lower < count:
                self._arrive(number, x0, gap_top, flags)
                continue
            (_, last), (last_shared_row, _) = farthest[self.edges[number][:2]]
            alone = BRANCH if row[lower] >= last_shared_row else 0
            if abs(x0 - x[lower]) < 0.01 and not flags:
                self.pieces.append((x0, gap_top, x0, row_end, last, alone))
            else:
                self.pieces.append((x0, gap_top, x[lower], gap_bottom, last, flags | alone))
                self.pieces.append((x[lower], gap_bottom, x[lower], row_end, last, alone))

    def _route_side_edges(self) -> None:
        row = self.layers.row
        reached: dict[tuple[int, int], float] = {}
        for number in sorted(self.layers.side_edges, key=lambda number: row[self.edges[number].target]):
            source, port, target, _, _ = self.edges[number]
            lane = self.lanes[source, port]
            if (source, port) not in reached:
                reached[source, port] = self.row_top[row[source] + 1]
                turn = (self.start[number], self.row_bottom[row[source]], lane, reached[source, port])
                self.pieces.append((*turn, number, self._leave(number)))
            exit_y = self.row_bottom[row[target] - 1]
            if exit_y > reached[source, port]:
                self.pieces.append((lane, reached[source, port], lane, exit_y, number, 0))
                reached[source, port] = exit_y
            self._arrive(number, lane, exit_y, 0)

    def _leave(self, number: int) -> int:
        """Draws from the port to the bottom of its row, once. Returns the flags of the piece that comes next."""
        source, port = self.edges[number][:2]
        if (source, port) in self.drawn_ports:
            return 0
        self.drawn_ports.add((source, port))
        block, gap_top = self.blocks[source], self.row_bottom[self.layers.row[source]]
        bottom = self.top[source] + (block.height if block.pin == FREE else 0)  # edges run across a gate
        if gap_top - bottom < 0.01:
            return LEAVES | LABELLED
        self.pieces.append((self.start[number], bottom, self.start[number], gap_top, number, LEAVES))
        return LABELLED

    def _arrive(self, number: int, x0: float, y0: float, flags: int) -> None:
        target, x1 = self.edges[number].target, self.end[number]
        row_top, top = self.row_top[self.layers.row[target]], self.top[target]
        if top - row_top < 0.01:
            self.pieces.append((x0, y0, x1, top, number, flags | BRANCH | ARRIVES))
        else:
            self.pieces.append((x0, y0, x1, row_top, number, flags | BRANCH))
            self.pieces.append((x1, row_top, x1, top, number, BRANCH | ARRIVES))


def _spread(dx_by_port: dict[int, float], block: Block, tag_step: float = 0.0) -> dict[int, float]:
    """Return each port's offset from the block's axis. The straightest edge keeps the axis."""
    if len(dx_by_port) <= 1:
        return dict.fromkeys(dx_by_port, 0.0)
    ports = sorted(dx_by_port, key=dx_by_port.__getitem__)
    straightest = min(range(len(ports)), key=lambda index: abs(dx_by_port[ports[index]]))
    middle = straightest if abs(dx_by_port[ports[straightest]]) < PORT_STEP else (len(ports) - 1) / 2
    room = max(min(block.left, block.right) - PORT_MARGIN, 0)
    if tag_step * max(middle, len(ports) - 1 - middle) > room:
        middle = (len(ports) - 1) / 2
    step = tag_step or min(PORT_STEP, room / max(middle, len(ports) - 1 - middle))
    return {port: (index - middle) * step for index, port in enumerate(ports)}

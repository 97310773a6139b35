"""Third stage of the layered (Sugiyama) layout: assigns each vertex its x coordinate.

Linked vertices are stacked into rigid columns, the main path first and long edges next, so that those run straight.
The other columns are packed against the main path and then eased towards what they are linked to.
"""

from bisect import bisect_left
from itertools import pairwise
from statistics import median

from studio.core.layout.ranking import Hop, Layers

BLOCK_GAP = 28.0
LANE_GAP = 12.0


def assign_x(layers: Layers, rows: list[list[int]]) -> list[float]:
    max_width = max(sum(layers.left[vertex] + layers.right[vertex] + BLOCK_GAP for vertex in row) for row in rows)
    # Overlapping long columns can push each other outwards like a staircase; shorter ones cannot.
    for max_height in (len(rows), 48, 8):
        x = _Columns(layers, rows, max_height).place()
        if max(x) - min(x) < 2.5 * max_width + 400:
            break
    return x


class _Columns:
    def __init__(self, layers: Layers, rows: list[list[int]], max_height: int) -> None:
        self.layers, self.rows = layers, rows
        count = len(layers.row)
        self.position = [0] * count
        for row in rows:
            for position, vertex in enumerate(row):
                self.position[vertex] = position
        self.column = list(range(count))  # named after its top vertex
        self.shift = [0.0] * count  # from the column's line to the vertex's axis
        leaving: list[list[Hop]] = [[] for _ in rows]
        for hop in layers.hops:
            leaving[layers.row[hop.upper]].append(hop)
        for number, (upper, lower) in enumerate(pairwise(layers.spine)):
            hops = leaving[number]
            main = next((hop for hop in hops if hop[:2] == (upper, lower)), Hop(upper, lower, -1, 0.0, 0.0))
            self._stack(main)
            if hops != [main] and (number + 1) % max_height:
                self._stack_others(main, hops)

    def _stack(self, hop: Hop) -> None:
        self.column[hop.lower] = self.column[hop.upper]
        self.shift[hop.lower] = self.shift[hop.upper] + hop.start - hop.end

    def _stack_others(self, main: Hop, hops: list[Hop]) -> None:
        """Stack as many hops as possible without two columns crossing or sharing a vertex."""
        position, blocks = self.position, self.layers.block_count
        uppers, lowers = [position[main.upper]], [position[main.lower]]
        for hop in sorted(hops, key=lambda hop: (hop.upper < blocks or hop.lower < blocks, hop.lower >= blocks)):
            upper, lower = position[hop.upper], position[hop.lower]
            index = bisect_left(uppers, upper)
            clear_before = index == 0 or lowers[index - 1] < lower
            clear_after = index == len(uppers) or (uppers[index] > upper and lowers[index] > lower)
            if clear_before and clear_after:
                uppers.insert(index, upper)
                lowers.insert(index, lower)
                self._stack(hop)

    def place(self) -> list[float]:
        to_left, to_right = self._min_gaps()
        order = _left_to_right(to_left, to_right)
        spine = self.layers.spine
        x = {self.column[spine[0]]: 0.0}
        side = {column: self.position[column] - self.position[spine[self.layers.row[column]]] for column in order}
        right = [column for column in order if side[column] > 0]
        left = [column for column in reversed(order) if side[column] < 0]
        for column in right:
            x[column] = max([x[other] + gap for other, gap in to_left[column].items()])
        for column in left:
            x[column] = min([x[other] - gap for other, gap in to_right[column].items()])

        links = self._links()
        for column in [*reversed(right), *reversed(left)] * 2:
            if column in links:
                min_x = max([x[other] + gap for other, gap in to_left[column].items()], default=-float("inf"))
                max_x = min([x[other] - gap for other, gap in to_right[column].items()], default=float("inf"))
                x[column] = min(max(median([x[other] + step for other, step in links[column]]), min_x), max_x)
        return [x[column] + shift for column, shift in zip(self.column, self.shift, strict=True)]

    def _min_gaps(self) -> tuple[dict[int, dict[int, float]], dict[int, dict[int, float]]]:
        """Return each column's minimum distance to each neighbour on its left, and on its right."""
        layers, column, shift = self.layers, self.column, self.shift
        to_left: dict[int, dict[int, float]] = {name: {} for name in column}
        to_right: dict[int, dict[int, float]] = {name: {} for name in to_left}
        for row in self.rows:
            for first, second in pairwise(row):
                gap = LANE_GAP if min(first, second) >= layers.block_count else BLOCK_GAP
                gap += shift[first] + layers.right[first] + layers.left[second] - shift[second]
                one, other = column[first], column[second]
                to_right[one][other] = to_left[other][one] = max(gap, to_right[one].get(other, gap))
        return to_left, to_right

    def _links(self) -> dict[int, list[tuple[int, float]]]:
        """Return each column's linked columns, with the offset at which the link would be straight."""
        links: dict[int, list[tuple[int, float]]] = {}
        for upper, lower, _, start, end in self.layers.hops:
            if self.column[upper] != self.column[lower]:
                step = self.shift[upper] + start - end - self.shift[lower]
                links.setdefault(self.column[lower], []).append((self.column[upper], step))
                links.setdefault(self.column[upper], []).append((self.column[lower], -step))
        return links


def _left_to_right(to_left: dict[int, dict[int, float]], to_right: dict[int, dict[int, float]]) -> list[int]:
    in_degree = {column: len(others) for column, others in to_left.items()}
    order = [column for column, count in in_degree.items() if count == 0]
    for column in order:
        for other in to_right[column]:
            in_degree[other] -= 1
            if in_degree[other] == 0:
                order.append(other)
    return order

"""Second stage of the layered (Sugiyama) layout: reduces edge crossings with barycenter sweeps."""

from bisect import bisect_right, insort
from itertools import pairwise

from studio.core.layout.ranking import Layers

Neighbours = list[list[tuple[int, float]]]
PORT_NUDGE = 1e-5  # ports order edges within a block, and never across blocks


def order_rows(layers: Layers) -> list[list[int]]:
    rows: list[list[int]] = [[] for _ in layers.spine]
    for vertex, row in enumerate(layers.row):
        rows[row].append(vertex)
    above: Neighbours = [[] for _ in layers.row]
    below: Neighbours = [[] for _ in layers.row]
    for upper, lower, _, start, end in layers.hops:
        above[lower].append((upper, start * PORT_NUDGE))
        below[upper].append((lower, end * PORT_NUDGE))

    sorter = _Sorter(rows, layers.spine, above, below)
    # Rows of one vertex split the graph into independent segments.
    cuts = [-1, *(number for number, row in enumerate(rows) if len(row) == 1), len(rows)]
    for before, after in pairwise(cuts):
        if after - before > 1:
            sorter.reduce_crossings(range(before + 1, after))
    return rows


class _Sorter:
    def __init__(self, rows: list[list[int]], spine: list[int], above: Neighbours, below: Neighbours) -> None:
        self.rows, self.spine, self.above, self.below = rows, spine, above, below
        self.offset = [0.0] * len(above)  # counted from the main path, so that rows of any length line up
        self.sweeps = 8 if len(above) < 6000 else 3

    def reduce_crossings(self, segment: range) -> None:
        for number in segment:
            self._update_offsets(number)
        best, min_crossings = [], -1
        for sweep in range(self.sweeps):
            self._sweep(segment, downward=sweep % 2 == 0)
            if sweep:
                self._swap_neighbours(segment)
            crossings = sum(self._crossings(number) for number in segment)
            if min_crossings < 0 or crossings < min_crossings:
                best, min_crossings = [list(self.rows[number]) for number in segment], crossings
            if crossings == 0:
                break
        self.rows[segment.start : segment.stop] = best

    def _update_offsets(self, number: int) -> None:
        row = self.rows[number]
        for position, vertex in enumerate(row, -row.index(self.spine[number])):
            self.offset[vertex] = position

    def _sweep(self, segment: range, downward: bool) -> None:
        neighbours, offset = self.above if downward else self.below, self.offset

        def barycenter(vertex: int) -> float:
            others = neighbours[vertex]
            return sum([offset[other] + nudge for other, nudge in others]) / len(others) if others else offset[vertex]

        for number in segment if downward else reversed(segment):
            self.rows[number].sort(key=barycenter)
            self._update_offsets(number)

    def _swap_neighbours(self, segment: range) -> None:
        offset = self.offset
        for number in segment:
            row = self.rows[number]
            for position in range(len(row) - 1):
                first, second = row[position], row[position + 1]
                if self._gain(self.above, first, second) + self._gain(self.below, first, second) > 0:
                    row[position], row[position + 1] = second, first
                    offset[first], offset[second] = offset[second], offset[first]
            self._update_offsets(number)

    def _gain(self, neighbours: Neighbours, first: int, second: int) -> int:
        """Count the crossings on one side that swapping two adjacent vertices would remove."""
        gain = 0
        for one, one_nudge in neighbours[first][:16]:
            for other, other_nudge in neighbours[second][:16]:
                lead = self.offset[one] + one_nudge - self.offset[other] - other_nudge
                gain += (lead > 0) - (lead < 0)
        return gain

    def _crossings(self, number: int) -> int:
        seen: list[float] = []
        count = 0
        for vertex in self.rows[number]:
            ends = [self.offset[other] + nudge for other, nudge in self.below[vertex]]
            count += sum([len(seen) - bisect_right(seen, end) for end in ends])
            for end in ends:
                insort(seen, end)
        return count

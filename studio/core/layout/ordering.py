"""Second stage of the layered layout: orders each row so that few edges cross."""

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
    # Rows that hold one vertex part the graph into stretches that do not affect each other.
    cuts = [-1, *(number for number, row in enumerate(rows) if len(row) == 1), len(rows)]
    for before, after in pairwise(cuts):
        if after - before > 1:
            sorter.untangle(range(before + 1, after))
    return rows


class _Sorter:
    def __init__(self, rows: list[list[int]], spine: list[int], above: Neighbours, below: Neighbours) -> None:
        self.rows, self.spine, self.above, self.below = rows, spine, above, below
        self.place = [0.0] * len(above)  # counted from the main path, so that rows of any length line up
        self.sweeps = 8 if len(above) < 6000 else 3

    def untangle(self, stretch: range) -> None:
        for number in stretch:
            self._number(number)
        best, fewest = [], -1
        for sweep in range(self.sweeps):
            self._sweep(stretch, downward=sweep % 2 == 0)
            if sweep:
                self._swap_neighbours(stretch)
            crossings = sum(self._crossings(number) for number in stretch)
            if fewest < 0 or crossings < fewest:
                best, fewest = [list(self.rows[number]) for number in stretch], crossings
            if crossings == 0:
                break
        self.rows[stretch.start : stretch.stop] = best

    def _number(self, number: int) -> None:
        row = self.rows[number]
        for position, vertex in enumerate(row, -row.index(self.spine[number])):
            self.place[vertex] = position

    def _sweep(self, stretch: range, downward: bool) -> None:
        neighbours, place = self.above if downward else self.below, self.place

        def pull(vertex: int) -> float:
            others = neighbours[vertex]
            return sum([place[other] + nudge for other, nudge in others]) / len(others) if others else place[vertex]

        for number in stretch if downward else reversed(stretch):
            self.rows[number].sort(key=pull)
            self._number(number)

    def _swap_neighbours(self, stretch: range) -> None:
        place = self.place
        for number in stretch:
            row = self.rows[number]
            for position in range(len(row) - 1):
                first, second = row[position], row[position + 1]
                if self._gain(self.above, first, second) + self._gain(self.below, first, second) > 0:
                    row[position], row[position + 1] = second, first
                    place[first], place[second] = place[second], place[first]
            self._number(number)

    def _gain(self, neighbours: Neighbours, first: int, second: int) -> int:
        """How many crossings on one side go away if two neighbours in a row change places."""
        gain = 0
        for one, one_nudge in neighbours[first][:16]:
            for other, other_nudge in neighbours[second][:16]:
                lead = self.place[one] + one_nudge - self.place[other] - other_nudge
                gain += (lead > 0) - (lead < 0)
        return gain

    def _crossings(self, number: int) -> int:
        seen: list[float] = []
        count = 0
        for vertex in self.rows[number]:
            ends = [self.place[other] + nudge for other, nudge in self.below[vertex]]
            count += sum([len(seen) - bisect_right(seen, end) for end in ends])
            for end in ends:
                insort(seen, end)
        return count

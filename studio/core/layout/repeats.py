"""Finds blocks that repeat back to back, for graphs whose names do not reveal them."""

import numpy as np

SHORTEST_BLOCK = 5
LONGEST_BLOCK = 600
FEWEST_REPEATS = 2


def find_repeats(operators: np.ndarray, crossing: np.ndarray) -> list[tuple[int, int]]:
    """The (start, stop) of each block, in order.

    `operators` holds one code per node, and `crossing[i]` counts the links that pass from before node i to it or
    beyond. A repeating run can be cut at any phase; the cut that severs the fewest links is the real block boundary.
    """
    runs = [run for period in _periods(operators) for run in _runs(operators, period)]
    taken = np.zeros(len(operators), bool)
    blocks = []
    # Multiples of the true period cover the same nodes but repeat fewer of them, so they lose.
    for start, stop, period in sorted(runs, key=lambda run: (run[0] - run[1] + run[2], run[2])):
        free = np.flatnonzero(~taken[start:stop])
        if len(free) < FEWEST_REPEATS * period or free[-1] - free[0] >= len(free):
            continue
        first, end = start + int(free[0]), start + int(free[-1]) + 1
        phases = range(first, min(first + period, end - FEWEST_REPEATS * period + 1))
        phase = min(phases, key=lambda at: (crossing[at + period], -((end - at) // period), -at))
        for at in range(phase, end - period + 1, period):
            blocks.append((at, at + period))
            taken[at : at + period] = True
    return sorted(blocks)


def _periods(operators: np.ndarray) -> range:
    return range(SHORTEST_BLOCK, min(len(operators) // FEWEST_REPEATS, LONGEST_BLOCK) + 1)


def _runs(operators: np.ndarray, period: int) -> list[tuple[int, int, int]]:
    differs = np.flatnonzero(operators[period:] != operators[:-period])
    bounds = np.concatenate(([-1], differs, [len(operators) - period]))
    long_enough = np.flatnonzero(np.diff(bounds) > (FEWEST_REPEATS - 1) * period)
    runs = [(int(bounds[i]) + 1, int(bounds[i + 1]) + period, period) for i in long_enough]
    return [run for run in runs if not _is_monotonous(operators[run[0] : run[1]])]


def _is_monotonous(operators: np.ndarray) -> bool:
    """Conv, Relu, Conv, Relu... has no blocks worth folding."""
    return any(np.array_equal(operators[period:], operators[:-period]) for period in range(1, SHORTEST_BLOCK))

"""Finds blocks that repeat back to back, for graphs whose names do not reveal them."""

import numpy as np
import onnx_ir as ir

from studio.core.layout.flow import Flow

SHORTEST_BLOCK = 5
LONGEST_BLOCK = 600
FEWEST_REPEATS = 2
FEWEST_NODES = 24  # in all the repeats together
PHASES_TRIED = 16


def find_repeats(flow: Flow, first_item: int, end_item: int) -> list[tuple[int, int]]:
    """The (start, stop) of each block within a range of the flow's items, in order."""
    codes: dict[object, int] = {}
    kinds = (item.op_type if isinstance(item, ir.Node) else item for item in flow.items[first_item:end_item])
    operators = np.array([codes.setdefault(kind, len(codes)) for kind in kinds], np.int32)
    runs = [run for period in _periods(operators) for run in _runs(operators, period)]
    taken = np.zeros(len(operators), bool)
    blocks = []
    # Multiples of the true period cover the same nodes but repeat fewer of them, so they lose.
    for start, stop, period in sorted(runs, key=lambda run: (run[0] - run[1] + run[2], run[2])):
        free = np.flatnonzero(~taken[start:stop]) + start + first_item
        if len(free) < max(FEWEST_REPEATS * period, FEWEST_NODES) or free[-1] - free[0] >= len(free):
            continue
        for at in _block_starts(flow, int(free[0]), int(free[-1]) + 1, period):
            blocks.append((at, at + period))
            taken[at - first_item : at - first_item + period] = True
    return sorted(blocks)


def _block_starts(flow: Flow, start: int, stop: int, period: int) -> range:
    """A run can be cut at any phase. The real boundary severs the fewest values and leaves each block in one piece."""
    phases = range(start, min(start + period, stop - FEWEST_REPEATS * period + 1))
    ranked = sorted(phases, key=lambda at: (flow.alive[at + period], -((stop - at) // period), -at))
    whole = (at for at in ranked[:PHASES_TRIED] if _is_connected(flow, at, at + period))
    return range(next(whole, stop), stop - period + 1, period)


def _is_connected(flow: Flow, start: int, stop: int) -> bool:
    """Branches that start from the same node count as joined."""
    joined: dict[int, set[int]] = {}
    sources, targets = flow.ends.T
    for source, target in flow.ends[(targets >= start) & (targets < stop) & (sources >= start - 1)].tolist():
        one, other = joined.setdefault(source, {source}), joined.setdefault(target, {target})
        if one is not other:
            one |= other
            joined.update(dict.fromkeys(other, one))
    return joined.get(stop - 1, set()) >= set(range(start, stop))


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

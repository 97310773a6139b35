"""Finds blocks that repeat back to back, for graphs whose names do not reveal them."""

import numpy as np
import onnx_ir as ir

from studio.core.layout.flow import Flow

MIN_BLOCK_SIZE = 5
MAX_BLOCK_SIZE = 600
MIN_REPEATS = 2
MIN_NODES = 24  # in all the repeats together
MAX_PHASES = 16


def find_repeats(flow: Flow, first_item: int, end_item: int) -> list[tuple[int, int]]:
    """Return the (start, stop) of each repeated block within a range of the flow's items, in order."""
    codes: dict[object, int] = {}
    kinds = (item.op_type if isinstance(item, ir.Node) else item for item in flow.items[first_item:end_item])
    operators = np.array([codes.setdefault(kind, len(codes)) for kind in kinds], np.int32)
    periods = range(MIN_BLOCK_SIZE, min(len(operators) // MIN_REPEATS, MAX_BLOCK_SIZE) + 1)
    runs = [run for period in periods for run in _runs(operators, period)]
    taken = np.zeros(len(operators), bool)
    blocks = []
    # Multiples of the true period cover the same nodes but repeat fewer of them, so they lose.
    for start, stop, period in sorted(runs, key=lambda run: (run[0] - run[1] + run[2], run[2])):
        free = np.flatnonzero(~taken[start:stop]) + start + first_item
        if len(free) < max(MIN_REPEATS * period, MIN_NODES) or free[-1] - free[0] >= len(free):
            continue
        for at in _block_starts(flow, int(free[0]), int(free[-1]) + 1, period):
            blocks.append((at, at + period))
            taken[at - first_item : at - first_item + period] = True
    return sorted(blocks)


def _block_starts(flow: Flow, start: int, stop: int, period: int) -> range:
    """Choose the phase at which to cut a run: the one with the fewest live values and connected blocks."""
    phases = range(start, min(start + period, stop - MIN_REPEATS * period + 1))
    ranked = sorted(phases, key=lambda at: (flow.live_count[at + period], -((stop - at) // period), -at))
    whole = (at for at in ranked[:MAX_PHASES] if _is_connected(flow, at, at + period))
    return range(next(whole, stop), stop - period + 1, period)


def _is_connected(flow: Flow, start: int, stop: int) -> bool:
    """Check that the range is connected. Branches that start from the same node count as joined."""
    joined: dict[int, set[int]] = {}
    sources, targets = flow.ends.T
    for source, target in flow.ends[(targets >= start) & (targets < stop) & (sources >= start - 1)].tolist():
        one, other = joined.setdefault(source, {source}), joined.setdefault(target, {target})
        if one is not other:
            one |= other
            joined.update(dict.fromkeys(other, one))
    return joined.get(stop - 1, set()) >= set(range(start, stop))


def _runs(operators: np.ndarray, period: int) -> list[tuple[int, int, int]]:
    differs = np.flatnonzero(operators[period:] != operators[:-period])
    bounds = np.concatenate(([-1], differs, [len(operators) - period]))
    long_enough = np.flatnonzero(np.diff(bounds) > (MIN_REPEATS - 1) * period)
    runs = [(int(bounds[i]) + 1, int(bounds[i + 1]) + period, period) for i in long_enough]
    return [run for run in runs if not _has_short_period(operators[run[0] : run[1]])]


def _has_short_period(operators: np.ndarray) -> bool:
    """Detect runs such as Conv, Relu, Conv, Relu..., which have no blocks worth collapsing."""
    return any(np.array_equal(operators[period:], operators[:-period]) for period in range(1, MIN_BLOCK_SIZE))

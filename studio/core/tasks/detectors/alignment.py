"""Aligns the rows that two detectors give after NMS. Runtimes sort, pad and break ties differently."""

import numpy as np

from studio.core.data.task_spec import TaskSpec
from studio.core.runtime.engine import Arrays
from studio.core.tasks.detectors.table import FORMATS

_MAX_ROWS = 2000
LOSSY_SLACK, EXACT_SLACK = 0.1, 1e-4  # between scores that count as tied


def lists_detections(task: TaskSpec | None) -> bool:
    """Whether the model is a detector that picks its best boxes itself, so that their order carries no meaning."""
    return task is not None and task.decoder in FORMATS and FORMATS[task.decoder].is_final


def align_detections(a: Arrays, b: Arrays, slack: float) -> tuple[Arrays, Arrays]:
    """The outputs, which have the same keys, with matching rows side by side and padding left out.

    A row without a partner stands against zeros, unless its score ties, within `slack`, with where the list was cut.
    """
    tabular = [name for name, array in a.items() if array.ndim >= 2 and array.shape[-1] >= 4]
    anchor = min(
        tabular, key=lambda name: (a[name].shape[-1] > 7, a[name].ndim > 3 and a[name].shape[1] > 1), default=None
    )
    if anchor is None or b[anchor].shape[-1:] != a[anchor].shape[-1:]:
        return a, b
    counts = [side[anchor].size // side[anchor].shape[-1] for side in (a, b)]
    widths = {name: width for name in a if (width := _row_width(a[name], b[name], counts))}
    if anchor not in widths or max(counts) > _MAX_ROWS:
        return a, b
    tables = [
        np.hstack([side[name].reshape(count, width).astype(np.float64) for name, width in widths.items()])
        for side, count in zip((a, b), counts, strict=True)
    ]
    if not all(np.isfinite(table).all() for table in tables):
        return a, b
    matched = _matched(tables[0][_is_used(tables[0])], tables[1][_is_used(tables[1])], slack)
    cuts = np.cumsum(list(widths.values()))[:-1]
    first, second = (
        {
            **side,
            **{name: part.astype(side[name].dtype) for name, part in zip(widths, np.hsplit(table, cuts), strict=True)},
        }
        for side, table in zip((a, b), matched, strict=True)
    )
    for name in a.keys() - widths.keys():  # the number of rows, which the rows themselves now answer for
        is_count = all(side[name].size == 1 and side[name].item() in range(_MAX_ROWS + 1) for side in (a, b))
        if is_count and a[name].item() - b[name].item() == _is_used(tables[0]).sum() - _is_used(tables[1]).sum():
            second[name] = first[name]
    return first, second


def _is_used(table: np.ndarray) -> np.ndarray:
    return np.asarray(np.any((table != 0) & (table != -1), axis=1))


def _row_width(a: np.ndarray, b: np.ndarray, counts: list[int]) -> int:
    """How many columns an output adds to the table of rows; 0 if it is no part of it."""
    widths = (1, *a.shape[-1:]) if a.dtype.kind in "iuf" else ()
    return next((width for width in widths if [a.size, b.size] == [count * width for count in counts]), 0)


def _matched(a: np.ndarray, b: np.ndarray, slack: float) -> tuple[np.ndarray, np.ndarray]:
    both = np.vstack([a, b])
    is_id = np.all(both == both.round(), axis=0)
    scale = np.where(is_id, 1, np.maximum(np.abs(both).max(0, initial=0), 1e-9))
    distances = np.zeros((len(a), len(b)))
    for column in range(both.shape[1]):
        np.maximum(distances, np.abs(a[:, column, None] - b[:, column]) / scale[column], out=distances)
    partners: dict[int, int] = {}
    taken: set[int] = set()
    near = np.argwhere(distances <= max(2 * slack, 0.02))
    for row_a, row_b in near[np.argsort(distances[tuple(near.T)], kind="stable")].tolist():
        if row_a not in partners and row_b not in taken:
            partners[row_a] = row_b
            taken.add(row_b)
    lone_a, lone_b = np.delete(a, list(partners), 0), np.delete(b, list(taken), 0)
    if (score := _score_column(a, b, is_id)) is not None:
        # The slack never covers the best rows: a list of one would otherwise agree with anything.
        lowest = both[:, score].min()
        cut = min(lowest + slack, 0.9 * both[:, score].max())
        is_tie = sum(np.count_nonzero(rows[:, score] <= cut) for rows in (a, lone_b)) > 1
        if is_tie or abs(lowest - round(lowest, 2)) < slack / 10:  # or just at a threshold, which is a round number
            lone_a, lone_b = (lone[lone[:, score] > cut] for lone in (lone_a, lone_b))
    return (
        np.vstack([a[list(partners)], lone_a, np.zeros_like(lone_b)]),
        np.vstack([b[list(partners.values())], np.zeros_like(lone_a), lone_b]),
    )


def _score_column(a: np.ndarray, b: np.ndarray, is_id: np.ndarray) -> int | None:
    both = np.vstack([a, b])
    shares = np.flatnonzero(~is_id & np.all((both > 0) & (both <= 1), axis=0)).tolist()
    falling = [
        column for column in shares if any(len(side) > 3 and np.all(np.diff(side[:, column]) <= 0) for side in (a, b))
    ]
    usual = {7: 2, 6: 4}.get(both.shape[1])
    return falling[0] if falling else usual if usual in shares else None

"""Finds the nested loops that copy elements from some places to others."""

import numpy as np

from studio.core.backends.library.micro.layers import Block, Layer
from studio.core.backends.unsupported import CannotEmit


def copy_layer(source: Block, places: np.ndarray, target: Block, new_places: np.ndarray) -> Layer:
    moves = np.stack([places.ravel(), new_places.ravel()], 1)[np.argsort(new_places.ravel())]
    loops, (start, new_start) = list[tuple[int, ...]](), moves[0].tolist()
    while len(moves) > 1:
        step = moves[1] - moves[0]
        is_regular = np.append((np.diff(moves, axis=0) == step).all(1), False)
        counts = (count for count in range(int(is_regular.argmin()) + 1, 1, -1) if len(moves) % count == 0)
        count = next((count for count in counts if is_regular.reshape(-1, count)[:, :-1].all()), 0)
        if not count:
            raise CannotEmit("it moves its elements irregularly")
        loops.insert(0, (count, *step))
        moves = moves[::count]
    fields = {
        "rank": len(loops) or 1,
        "loops": np.array(loops or [(1, 0, 0)], np.int32),
        "from": start,
        "to": new_start,
    }
    return Layer("copy", "copying", fields, [source], target, description="Copy")

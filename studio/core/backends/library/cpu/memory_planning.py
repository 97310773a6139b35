"""Places buffers in one block of memory, so that those alive at the same time do not overlap."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TypeVar

Key = TypeVar("Key", bound=Hashable)

ALIGNMENT = 64


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def plan_memory(steps: Sequence[Iterable[Key]], sizes: Mapping[Key, int]) -> tuple[dict[Key, int], int]:
    """Return each key's offset, and the total size. A key lives from the first step that names it to the last.

    The lowest free offset is taken (first fit), since it is the likeliest to be still in the cache.
    """
    last_use = {key: index for index, keys in enumerate(steps) for key in keys}
    offsets: dict[Key, int] = {}
    live: list[tuple[int, int, int]] = []
    total = 0
    for index, keys in enumerate(steps):
        live = [(start, end, last) for start, end, last in live if last >= index]
        for key in keys:
            if key in offsets:
                continue
            size, offset = aligned(sizes[key]), 0
            for start, end, _ in sorted(live):
                if start - offset >= size:
                    break
                offset = max(offset, end)
            offsets[key] = offset
            live.append((offset, offset + size, last_use[key]))
            total = max(total, offset + size)
    return offsets, total

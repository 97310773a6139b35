"""Times calls. It imports little, so that a worker that only runs a library starts at once."""

import time
from collections.abc import Callable


def time_calls(call: Callable[[], object], seconds: float) -> list[float]:
    """Call it at least once, and for about that long. Return the time of each call."""
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while not times or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return times

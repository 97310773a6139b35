import sys

import psutil
import pytest

ROOM = 1 << 30  # bytes


@pytest.fixture
def capped_memory():
    """For fuzzing. Only Linux enforces the cap."""
    if sys.platform != "linux":
        yield
        return
    process = psutil.Process()
    before = process.rlimit(psutil.RLIMIT_AS)
    process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + ROOM, before[1]))
    yield
    process.rlimit(psutil.RLIMIT_AS, before)

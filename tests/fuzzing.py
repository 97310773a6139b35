"""What the fuzzers share. Each runs in a worker of its own."""

import sys
import time
import traceback
from collections import Counter

import psutil

from studio.core.jobs import StudioError

ROOM = 1 << 30  # bytes
LONGEST = 5  # seconds of processor time for one attempt


def damaged_bytes(whole, rng):
    """Headers are short and weights long, so most damage is done near the ends."""
    data = bytearray(whole)
    for _ in range(rng.randint(1, 3)):
        near = rng.randrange(min(len(data), 300))
        at = rng.choice((near, len(data) - 1 - near, rng.randrange(len(data))))
        data[at : at + rng.choice((0, 1, 1, 1))] = rng.choice((rng.randbytes(1), b"\xff" * 9, b"\0"))
    return data[: rng.randrange(len(data))] if rng.random() < 0.1 else data


def tally(attempt, rounds):
    """Caps the memory. Gives how many attempts were accepted and refused, and a traceback for each other outcome."""
    if sys.platform == "linux":
        process = psutil.Process()
        process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + ROOM, psutil.RLIM_INFINITY))
    counts, faults = Counter(), {}
    for number in range(rounds):
        started = time.process_time()
        try:
            attempt()
            counts["accepted"] += 1
        except StudioError:
            counts["refused"] += 1
        except Exception as error:
            faults[str(traceback.extract_tb(error.__traceback__)[-3:])] = traceback.format_exc(-5)
        if time.process_time() - started > LONGEST:
            faults[number] = f"attempt {number} was slow"
    return dict(counts), list(faults.values())

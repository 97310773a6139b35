"""Feeds the reader damaged files. It runs in a worker of its own, whose memory it caps."""

import random
import struct
import sys
import traceback
from collections import Counter

import psutil

from studio.core.formats.tflite.options import TFLiteOptions
from studio.core.formats.tflite.reading import propose, read
from studio.core.jobs import StudioError

ROOM = 1 << 30  # bytes
NUMBERS = (0, 1, 2, 3, 5, -1, -2, 255, 1 << 16, 1 << 24, (1 << 31) - 1, -(1 << 31))


def mutated(whole, rng):
    data = bytearray(whole)
    if rng.random() < 0.05:
        return data[: rng.randrange(len(data))]
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(data) - 4)
        if rng.random() < 0.5:
            data[at] = rng.randrange(256)
        else:
            struct.pack_into("<i", data, at & ~3, rng.choice(NUMBERS))
    return data


def fuzz(paths, folder, rounds, seed=0):
    """How many were converted and refused, and the traceback of each that was neither."""
    if sys.platform == "linux":
        process = psutil.Process()
        process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + ROOM, psutil.RLIM_INFINITY))
    counts, faults, damaged = Counter(), [], folder / "damaged.tflite"
    for number, path in enumerate(paths):
        whole, rng = path.read_bytes(), random.Random(seed + number)
        for _ in range(rounds):
            damaged.write_bytes(mutated(whole, rng))
            try:
                propose(damaged, TFLiteOptions())
                read(damaged, TFLiteOptions())
                counts["converted"] += 1
            except StudioError:
                counts["refused"] += 1
            except Exception:
                faults.append(traceback.format_exc(-3))
    return dict(counts), faults

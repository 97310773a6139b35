"""Times engines, and formats the times."""

import statistics
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from pydantic import BaseModel

from studio.core.jobs import report
from studio.core.model.formatting import plural
from studio.core.runtime.device_timing import DeviceTiming, ThreadTiming
from studio.core.runtime.engine import Arrays, Engine
from studio.core.runtime.profile import Profile

KERNEL_HEADINGS = ("Time", "Share", "Gop/s", "Kernel", "Nodes")
THREAD_HEADINGS = ("Threads", "Median", "95th percentile", "Runs")
_ROUNDS = 5
_TURN_SECONDS, _MAX_DECIDING_SECONDS = 0.01, 6
_CLEAR_MAJORITY = 3  # in standard deviations of a fair coin's count
_BRIEF_RUNS, _BRIEF_SECONDS = 500, (0.05, 0.3)


class Timing(BaseModel):
    """Medians, in seconds."""

    threads: int
    seconds: float
    onnx_runtime_seconds: float | None = None
    kernel_seconds: list[float] = []
    device: DeviceTiming | None = None  # if it was taken on a board or a phone

    @property
    def on_device(self) -> ThreadTiming | None:
        """The runs that `seconds` is the median of."""
        timed = self.device.by_threads if self.device else []
        return next((each for each in timed if each.threads == self.threads), None)


@dataclass(frozen=True)
class KernelTime:
    description: str
    nodes: tuple[str, ...]
    seconds: float
    share: float
    operations_per_second: float


def interleaved_medians(runs: Sequence[tuple[Engine, Arrays]], seconds: float) -> list[float]:
    """Warm each engine up, then time them alternately for `seconds` each, so that a busy computer slows all alike."""
    times: list[list[float]] = [[] for _ in runs]
    for engine, feeds in runs:
        engine.time(feeds, 0)
    deadline = time.monotonic() + 10 * seconds * len(runs)
    for done in range(_ROUNDS):
        report("Timing", done / _ROUNDS)
        for (engine, feeds), own in zip(runs, times, strict=True):
            own += engine.time(feeds, seconds / _ROUNDS)
        if time.monotonic() > deadline:
            break
    return [statistics.median(own) for own in times]


def time_ratio(first: Engine, second: Engine, feeds: Arrays, limit: float, floor: float) -> float:
    """How many times as long the first takes as the second, or as `floor` seconds if that is longer.

    They take short turns until a sign test tells the ratio from `limit`, which needs more turns on a busy computer.
    """
    for engine in (first, second):
        engine.time(feeds, 0)
    ratios: list[float] = []
    lead, deadline = 0, time.monotonic() + _MAX_DECIDING_SECONDS
    while not ratios or (lead**2 < _CLEAR_MAJORITY**2 * len(ratios) and time.monotonic() < deadline):
        report("Timing")
        ours, theirs = (min(engine.time(feeds, _TURN_SECONDS)) for engine in (first, second))
        ratios.append(ours / max(theirs, floor))
        lead += 1 if ratios[-1] > limit else -1
    return statistics.median(ratios)


def measure(engine: Engine, feeds: Arrays, seconds: float, baseline: Engine | None = None) -> tuple[Timing, Profile]:
    """Time and profile an engine. `baseline` is its model in ONNX Runtime."""
    own, *other = interleaved_medians([(each, feeds) for each in (engine, baseline) if each], seconds)
    profile = engine.profile(feeds, seconds / 2)
    timing = Timing(threads=engine.threads, seconds=own, kernel_seconds=[node.seconds for node in profile.nodes])
    timing.onnx_runtime_seconds = other[0] if other else None
    return timing, profile


def measure_briefly(engine: Engine, feeds: Arrays, baseline: Engine | None = None) -> Timing:
    """The timing that follows a build. A small model has run often enough long before the time is up."""
    shortest, longest = _BRIEF_SECONDS
    seconds = min(max(_BRIEF_RUNS * engine.time(feeds, 0)[0], shortest), longest)
    return measure(engine, feeds, seconds, baseline)[0]


def slowest_kernels(kernels: Iterable[tuple[str, tuple[str, ...], int]], timing: Timing) -> list[KernelTime]:
    """`kernels` gives the description, the nodes and the operation count of each."""
    total = sum(timing.kernel_seconds) or 1
    timed = [
        KernelTime(description, nodes, seconds, seconds / total, seconds and operations / seconds)
        for (description, nodes, operations), seconds in zip(kernels, timing.kernel_seconds, strict=False)
    ]
    return sorted(timed, key=lambda kernel: -kernel.seconds)


def kernel_row(kernel: KernelTime) -> tuple[str, ...]:
    speed = f"{kernel.operations_per_second / 1e9:.1f}" if kernel.operations_per_second else ""
    return time_text(kernel.seconds), f"{kernel.share:.1%}", speed, kernel.description, ", ".join(kernel.nodes)


def thread_row(timed: ThreadTiming) -> tuple[str, ...]:
    p95 = time_text(timed.p95_seconds) if timed.p95_seconds else "too few runs"
    return str(timed.threads), time_text(timed.seconds), p95, f"{timed.runs:,}"


def time_text(seconds: float) -> str:
    scale, unit = next((pair for pair in ((1, "s"), (1e-3, "ms")) if seconds >= 0.9995 * pair[0]), (1e-6, "µs"))
    return f"{seconds / scale:.3g} {unit}"


def threads_text(threads: int) -> str:
    return {0: "all cores", 1: "one thread"}.get(threads, f"{threads} threads")


def timing_sentence(timing: Timing, on_opencl: bool) -> str:
    threads = threads_text(timing.threads)
    sentence = f"One run takes {time_text(timing.seconds)} on {'the OpenCL device' if on_opencl else threads}."
    if timing.device and (runs := timing.on_device):
        spread = f"the median of {plural(runs.runs, 'run')}"
        spread += f"; 95th percentile {time_text(runs.p95_seconds)}" if runs.p95_seconds else ""
        conditions = [f"{title}: {text}." for title, text in timing.device.conditions().items()]
        return " ".join([f"{sentence[:-1]} of {timing.device.name} ({spread}).", *conditions, *timing.device.remarks])
    if (theirs := timing.onnx_runtime_seconds) is None:
        return sentence
    where = f" on {threads}" if on_opencl else ""
    return (
        f"{sentence} ONNX Runtime takes {time_text(theirs)}{where}, "
        f"so the library has {theirs / timing.seconds:.2f}× its speed."
    )

"""Times a library, and ONNX Runtime in turns with it, so that a busy computer slows both alike."""

import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import onnx_ir as ir

from studio.core.backends.library.manifest import Manifest, Timing
from studio.core.backends.library.running.engine import NativeEngine
from studio.core.jobs import report, worker
from studio.core.runtime import Arrays
from studio.core.runtime.ort.engine import ONNX_RUNTIME

_TURNS = 5

Timer = Callable[[Arrays, float], list[float]]


@dataclass(frozen=True)
class KernelTime:
    description: str
    nodes: tuple[str, ...]
    seconds: float
    share: float
    operations_per_second: float


@contextmanager
def runtime_timer(model: ir.Model, threads: int, sparing: bool = False) -> Iterator[Timer]:
    with worker(ONNX_RUNTIME) as runtime:
        session = runtime.create("studio.core.backends.library.running.reference:TimedSession", model, threads, sparing)
        yield lambda feeds, seconds: session.call("time", feeds, seconds)


def interleaved_medians(timers: Sequence[Timer], feeds: Arrays, seconds: float) -> list[float]:
    """Each gets about `seconds`, after one run to warm it up."""
    times: list[list[float]] = [[] for _ in timers]
    for timer in timers:
        timer(feeds, 0)
    deadline = time.monotonic() + 10 * seconds * len(timers)
    for turn in range(_TURNS):
        report("Timing", turn / _TURNS)
        for timer, own in zip(timers, times, strict=True):
            own += timer(feeds, seconds / _TURNS)
        if time.monotonic() > deadline:
            break
    return [statistics.median(own) for own in times]


def time_library(library: NativeEngine, beside: Timer | None, feeds: Arrays, seconds: float) -> Timing:
    library.run(feeds)  # only this call reports the library's errors
    ours, *theirs = interleaved_medians([library.time, *filter(None, [beside])], feeds, seconds)
    return Timing(
        threads=library.threads,
        seconds=ours,
        onnx_runtime_seconds=theirs[0] if theirs else None,
        kernel_seconds=library.profile(feeds, seconds / 2),
    )


def slowest_kernels(deploy: Manifest, timing: Timing) -> list[KernelTime]:
    total = sum(timing.kernel_seconds) or 1
    kernels = [
        KernelTime(kernel.description, kernel.nodes, seconds, seconds / total, seconds and kernel.operations / seconds)
        for kernel, seconds in zip(deploy.build.kernels, timing.kernel_seconds, strict=False)
    ]
    return sorted(kernels, key=lambda kernel: -kernel.seconds)


KERNEL_HEADINGS = ("Time", "Share", "Gop/s", "Kernel", "Nodes")


def kernel_row(kernel: KernelTime) -> tuple[str, ...]:
    speed = f"{kernel.operations_per_second / 1e9:.1f}" if kernel.operations_per_second else ""
    return time_text(kernel.seconds), f"{kernel.share:.1%}", speed, kernel.description, ", ".join(kernel.nodes)


def time_text(seconds: float) -> str:
    scale, unit = next((pair for pair in ((1, "s"), (1e-3, "ms")) if seconds >= 0.9995 * pair[0]), (1e-6, "µs"))
    return f"{seconds / scale:.3g} {unit}"


def threads_text(threads: int) -> str:
    return {0: "all cores", 1: "one thread"}.get(threads, f"{threads} threads")


def timing_sentence(timing: Timing, accelerator: str = "cpu") -> str:
    threads = threads_text(timing.threads)
    sentence = (
        f"One run takes {time_text(timing.seconds)} on {'the OpenCL device' if accelerator == 'gpu' else threads}."
    )
    if (theirs := timing.onnx_runtime_seconds) is None:
        return sentence
    where = f" on {threads}" if accelerator == "gpu" else ""
    return (
        f"{sentence} ONNX Runtime takes {time_text(theirs)}{where}, "
        f"so the library has {theirs / timing.seconds:.2f}× its speed."
    )

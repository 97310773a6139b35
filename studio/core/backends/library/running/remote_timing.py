"""Times a library on a board or a phone. The device holds the stopwatch, so the cable is not in the times."""

import math
import time
from contextlib import closing

import numpy as np

from studio.core.backends.library.running.remote import RemoteEngine
from studio.core.backends.library.running.runner import Runner
from studio.core.backends.library.selftest import dense_arrays
from studio.core.devices.facts import DeviceFacts
from studio.core.devices.remote.sensors import Sensors
from studio.core.jobs import report
from studio.core.model.formatting import plural
from studio.core.runtime import Arrays, Engine
from studio.core.runtime.device_timing import DeviceTiming, ThreadTiming
from studio.core.runtime.timing import Timing, threads_text

_BURSTS, _LONGEST_BURST = 5, 1.0  # seconds; a runner notices only between bursts that we have gone
_ENOUGH_RUNS = 20  # for a 95th percentile
_PATIENCE, _FIRST_PATIENCE_SECONDS = 5, 15  # how many times longer than asked it waits for those, and at least how long
_SLOWED = 1.15
_BRIEF_SECONDS = 0.5


def thread_counts(facts: DeviceFacts) -> list[int]:
    """The one that a library takes by itself comes first."""
    others = [count for count in (*range(1, 9), 16, 32, 64) if count < facts.core_count]
    return list(dict.fromkeys(min(count, 64) for count in (facts.big_core_count, *others, facts.core_count)))


def time_briefly(engine: Engine, feeds: Arrays) -> Timing:
    """For a build, which does not wait for a slow model on every number of threads."""
    return time_on_device(engine, feeds, _BRIEF_SECONDS, longest_run=_LONGEST_BURST)


def time_on_device(
    engine: Engine, feeds: Arrays, seconds: float, threads: int | None = None, longest_run: float = math.inf
) -> Timing:
    """Each number of threads is timed for about `seconds`, unless `threads` names one (0 for the big cores).

    The first gives the median and the kernels' times. The others are left out if its runs exceed `longest_run`.
    """
    assert isinstance(engine, RemoteEngine)
    counts = thread_counts(engine.device.facts)
    if threads is not None or engine.manifest.target.uses_opencl:
        counts = [threads or counts[0]]
    device, inputs = engine.device, dense_arrays(engine.manifest.model.inputs, feeds)
    sensors, by_threads, kernels, remarks = Sensors(device.facts), [], np.zeros(0), []
    for done, threads in enumerate(counts):
        with closing(Runner(device, engine.interface, threads)) as runner:
            runner.start()
            stage = f"Timing {device.place}, on {threads_text(threads)}"
            bursts = _Bursts(runner, inputs, stage, done / len(counts))
            longest = max(_PATIENCE * seconds, 0 if done else _FIRST_PATIENCE_SECONDS)
            times = bursts.time(seconds, longest, sensors, threads >= device.facts.big_core_count or done == 0)
            median, p95 = np.median(times), np.percentile(times, 95) if len(times) >= _ENOUGH_RUNS else None
            by_threads.append(ThreadTiming(threads=threads, seconds=median, p95_seconds=p95, runs=len(times)))
            if not done:
                kernels, remarks = bursts.profile(seconds / 2), _remarks_on(times)
        if by_threads[0].seconds > longest_run:
            break
    details = DeviceTiming(
        name=device.saved.name,
        by_threads=sorted(by_threads, key=lambda each: each.threads),
        peak_memory_bytes=sensors.peak_memory_bytes,
        celsius=sensors.celsius,
        megahertz=sensors.megahertz,
        remarks=[*sensors.remarks(), *remarks],
    )
    return Timing(threads=counts[0], seconds=by_threads[0].seconds, kernel_seconds=list(kernels), device=details)


class _Bursts:
    def __init__(self, runner: Runner, inputs: list[np.ndarray], stage: str, fraction: float) -> None:
        self._runner, self._inputs, self._progress = runner, inputs, (stage, fraction)

    def time(self, seconds: float, longest: float, sensors: Sensors, clock_counts: bool) -> np.ndarray:
        """The warm-up is the run that brings the inputs and, unless that alone took longer, one burst."""
        report(*self._progress)
        length, started, times = min(seconds / _BURSTS, _LONGEST_BURST), time.monotonic(), list[float]()
        self._runner.run(self._inputs)
        if time.monotonic() - started < _LONGEST_BURST:
            self._runner.time(self._inputs, length)
        started = time.monotonic()
        while not times or time.monotonic() - started < (seconds if len(times) >= _ENOUGH_RUNS else longest):
            report(*self._progress)
            rows, texts = self._runner.time(self._inputs, length, files=sensors.files)
            sensors.take(texts, clock_counts)
            times += list(rows[:, 0])
        return np.array(times)

    def profile(self, seconds: float) -> np.ndarray:
        rows, started = list[np.ndarray](), time.monotonic()
        while not rows or time.monotonic() - started < seconds:
            report(*self._progress)
            rows += list(self._runner.time(self._inputs, min(seconds, _LONGEST_BURST), each_kernel=True)[0])
        return np.median(rows, axis=0)


def _remarks_on(times: np.ndarray) -> list[str]:
    if len(times) < _ENOUGH_RUNS:
        return [f"There was time for only {plural(len(times), 'run')}, too few for a 95th percentile."]
    first, *_, last = (np.median(part) for part in np.array_split(times, 4))
    if last > _SLOWED * first:
        return [f"The last runs took {last / first - 1:.0%} longer than the first, from heat or from other programs."]
    return []

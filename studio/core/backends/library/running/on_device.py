"""A library that is run by its self-test program, on any device."""

from pathlib import Path

import numpy as np

from studio.core.backends.library.counts import without_padding
from studio.core.backends.library.linking import linker_for
from studio.core.backends.library.running.engine import LibraryEngine
from studio.core.backends.library.selftest import RESULTS_SUFFIX, TIMES_FILE, write_program, write_samples
from studio.core.jobs import WorkerFailure, scratch_folder
from studio.core.runtime import Arrays, CannotRun
from studio.core.runtime.profile import Profile


class DeviceEngine(LibraryEngine):
    def _start(self) -> None:
        self._folder = self.resources.enter_context(scratch_folder())
        program = write_program(self.manifest, [self.library], linker_for(self.manifest.target), self._folder)
        if program is None:
            raise CannotRun(f"no self-test can be linked for {self.manifest.target.title}.")
        self.device.push([self.library, program])
        self._program, self._results = program.name, self._folder / f"{self.manifest.model.name}{RESULTS_SUFFIX}"
        self._last: tuple[bytes, Arrays] | None = None

    def run(self, feeds: Arrays) -> Arrays:
        samples = write_samples(self.manifest, [(feeds, None)], self._folder)
        given = samples.read_bytes()
        if self._last is None or self._last[0] != given:  # a run is slow, and a comparison asks more than once
            self._execute(samples)
            self.device.pull(self._results.name, self._results)
            model = self.manifest.model
            self._last = given, without_padding(model, {x.name: self._recorded(f"out:{x.name}") for x in model.outputs})
        return self._last[1]

    def time(self, feeds: Arrays, seconds: float) -> list[float]:
        return list(self._times(feeds, seconds)[:, 0])

    def profile(self, feeds: Arrays, seconds: float) -> Profile:
        return self._profile_of(np.median(self._times(feeds, seconds)[:, 1:], axis=0))

    def _times(self, feeds: Arrays, seconds: float) -> np.ndarray:
        """For each run, its whole time and then each kernel's."""
        self._execute(write_samples(self.manifest, [(feeds, None)], self._folder), str(seconds))
        self.device.pull(TIMES_FILE, self._folder / TIMES_FILE)
        return np.fromfile(self._folder / TIMES_FILE).reshape(-1, 1 + len(self.manifest.build.kernels))

    def _execute(self, samples: Path, *timing: str) -> None:
        self._last = None
        self.device.push([samples])
        finished = self.device.execute(self._program, [str(self.threads), "0", *timing])
        if finished.status:
            cause = finished.output.rpartition("\n")[2].removeprefix("FAILED: ")
            raise WorkerFailure(f"{self.title} stopped {self.device.place}.", cause, finished.output)

    def _layer(self, index: int) -> np.ndarray:
        return self._recorded(self.manifest.build.layers[index].recorded_as)

    def _recorded(self, key: str) -> np.ndarray:
        with np.load(self._results) as results:
            return np.asarray(results[f"0/{key}"])

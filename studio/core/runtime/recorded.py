"""Outputs that were written elsewhere, such as on a device, as an engine."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from studio.core.data import Preprocessing, Sample, Samples
from studio.core.data.arrays import read_arrays
from studio.core.jobs import StudioError
from studio.core.model import TensorSpec
from studio.core.runtime.engine import Arrays, CannotRun, Engine


@dataclass(frozen=True)
class Recording:
    name: str
    feeds: Arrays
    outputs: Arrays


class RecordedEngine(Engine):
    """Replays recorded outputs. A comparison runs the other side on the recorded feeds."""

    def __init__(
        self,
        title: str,
        inputs: Sequence[TensorSpec],
        recordings: Sequence[Recording],
        preprocessing: Preprocessing | None = None,
    ) -> None:
        super().__init__(title, inputs, list(recordings[0].outputs), preprocessing)
        self._recordings = recordings
        self.recorded = Samples([partial(Sample, each.name, each.feeds) for each in recordings])

    def run(self, feeds: Arrays) -> Arrays:
        for recording in self._recordings:
            if all(_are_alike(feeds[name], feed) for name, feed in recording.feeds.items()):
                return recording.outputs
        raise CannotRun(f"{self.title} holds no results for that test data.")


def _are_alike(a: np.ndarray, b: np.ndarray) -> bool:
    """The feeds may have been put into the other side's form and back."""
    if a.shape != b.shape or a.dtype.kind != "f":
        return np.array_equal(a, b)
    return np.allclose(a, b, rtol=1e-4, atol=1e-4 * float(np.abs(b).max(initial=0)), equal_nan=True)


def open_recording(path: Path) -> Engine:
    """A .npz of `in:NAME` and `out:NAME` arrays, or of outputs alone, which are taken to be those of the test data."""
    arrays = read_arrays(path)
    feeds = {key[3:]: array for key, array in arrays.items() if key.startswith("in:")}
    outputs = {
        key.removeprefix("out:") or "output": array for key, array in arrays.items() if not key.startswith("in:")
    }
    if not outputs:
        raise StudioError(f"{path.name} holds no outputs.", "Name its arrays after the model's outputs.")
    inputs = [TensorSpec(name, array.shape, array.dtype.name) for name, array in feeds.items()]
    return RecordedEngine(path.name, inputs, [Recording(path.name, feeds, outputs)])

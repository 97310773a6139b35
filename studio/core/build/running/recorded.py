"""What the self-test recorded on a device, as one side of a comparison."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from studio.core.compare import Arrays, CannotRun, Engine, Layer
from studio.core.jobs import StudioError
from studio.core.model import TensorSpec
from studio.core.samples import Sample, Samples
from studio.core.samples.arrays import stored_shapes


class RecordedEngine(Engine):
    """Its keys are "<sample>/in:<name>", "<sample>/out:<name>" and, from a debug build, "<sample>/layer:<name>"."""

    def __init__(self, path: Path) -> None:
        keys = list(stored_shapes(path))
        self._names = {
            kind: [key.removeprefix(f"0/{kind}:") for key in keys if key.startswith(f"0/{kind}:")]
            for kind in ("in", "out", "layer")
        }
        if not self._names["out"]:
            raise StudioError(f"{path.name} was not written by a self-test.", "Copy the self-test's results again.")
        self._stored, self._count = np.load(path), len({key.partition("/")[0] for key in keys})
        inputs = [TensorSpec(name, array.shape, array.dtype.name) for name, array in self._arrays(0, "in").items()]
        super().__init__(path.name, inputs, self._names["out"])
        self.resources.enter_context(self._stored)
        self.remark = "These results were recorded by the self-test."
        self.recorded_samples = Samples([partial(self._sample, number) for number in range(self._count)])

    def run(self, feeds: Arrays) -> Arrays:
        return self._arrays(self._number_of(feeds), "out")

    def layers(self) -> list[Layer]:
        return [Layer(name) for name in dict.fromkeys([*self._names["layer"], *self.outputs])]

    def trace(self, feeds: Arrays, names: Sequence[str]) -> Iterator[tuple[str, np.ndarray]]:
        number, wanted = self._number_of(feeds), set(names)
        for name in (layer.name for layer in self.layers() if layer.name in wanted):
            yield name, self._stored[f"{number}/{'out' if name in self.outputs else 'layer'}:{name}"]

    def _sample(self, number: int) -> Sample:
        return Sample(f"sample {number + 1} of the self-test", self._arrays(number, "in"))

    def _arrays(self, number: int, kind: str) -> Arrays:
        return {name: self._stored[f"{number}/{kind}:{name}"] for name in self._names[kind]}

    def _number_of(self, feeds: Arrays) -> int:
        for number in range(self._count):
            if all(np.array_equal(feeds.get(name, ()), array) for name, array in self._arrays(number, "in").items()):
                return number
        raise CannotRun(
            f"{self.title} holds results for the self-test's own samples only.", "Leave the test data empty."
        )

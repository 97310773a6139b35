"""What the self-test recorded on a device, as one side of a comparison."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from studio.core.backends.library.counts import used_part
from studio.core.data.arrays import read_arrays
from studio.core.jobs import StudioError
from studio.core.model import TensorSpec
from studio.core.runtime import Arrays, Layer, RecordedEngine, Recording


class SelfTestEngine(RecordedEngine):
    """Its keys are "<sample>/in:<name>", "<sample>/out:<name>" and, from a debug build, "<sample>/layer:<name>".

    "<sample>/count:<axis>:<name>" holds the name of the output that counts the used part of another's axis.
    """

    def __init__(self, path: Path) -> None:
        samples: dict[str, dict[str, Arrays]] = {}
        for key, array in read_arrays(path).items():
            number, _, rest = key.partition("/")
            kind, _, name = rest.partition(":")
            samples.setdefault(number, {"in": {}, "out": {}, "layer": {}}).setdefault(kind, {})[name] = array
        if not samples or not all(number.isdecimal() and parts["out"] for number, parts in samples.items()):
            raise StudioError(f"{path.name} was not written by a self-test.", "Copy the self-test's results again.")
        self._samples = [_without_padding(parts) for parts in samples.values()]
        recordings = [Recording(f"sample {at + 1}", each["in"], each["out"]) for at, each in enumerate(self._samples)]
        inputs = [TensorSpec(name, array.shape, array.dtype.name) for name, array in recordings[0].feeds.items()]
        super().__init__(path.name, inputs, recordings)
        self.remark = "These results were recorded by the self-test."

    def layers(self) -> list[Layer]:
        """Quantized integers are left out: the file does not have their scales."""
        arrays = self._samples[0]["layer"] | self._samples[0]["out"]
        return [Layer(name) for name, array in arrays.items() if array.dtype.kind not in "iu" or array.itemsize > 2]

    def trace(self, feeds: Arrays, names: Sequence[str]) -> Iterator[tuple[str, np.ndarray]]:
        outputs, wanted = self.run(feeds), set(names)
        arrays = next(each["layer"] for each in self._samples if each["out"] is outputs) | outputs
        return ((name, array) for name, array in arrays.items() if name in wanted)


def _without_padding(parts: dict[str, Arrays]) -> dict[str, Arrays]:
    outputs, counts = dict(parts["out"]), set()
    for key, letters in parts.get("count", {}).items():
        (axis, _, name), count = key.partition(":"), letters.tobytes().decode(errors="replace")
        if not (axis.isdecimal() and name in outputs and count in outputs and int(axis) < outputs[name].ndim):
            raise StudioError("The self-test's results are damaged.", "Copy them again.")
        outputs[name] = used_part(outputs[name], {int(axis): outputs[count]})
        counts.add(count)
    return parts | {"out": {name: array for name, array in outputs.items() if name not in counts}}

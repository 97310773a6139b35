"""Lets two models with different static batch sizes be compared."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from studio.core.runtime.engine import Arrays, Engine, Layer, Parameter


def with_one_batch(a: Engine, b: Engine) -> tuple[Engine, Engine]:
    """Wrap the engine with the larger static batch so that it takes the smaller one."""
    shapes = [side.inputs[0].shape if side.inputs and not side.recorded else None for side in (a, b)]
    first, second = (shape[0] if shape and len(shape) > 1 else None for shape in shapes)
    if not (isinstance(first, int) and isinstance(second, int)) or min(first, second) < 1 or first == second:
        return a, b
    if len(shapes[0] or ()) != len(shapes[1] or ()):
        return a, b
    return (SmallerBatch(a, first, second), b) if first > second else (a, SmallerBatch(b, second, first))


class SmallerBatch(Engine):
    """Fills the batch with copies, and gives back the first rows."""

    def __init__(self, engine: Engine, real: int, taken: int) -> None:
        self._engine, self._real, self._taken = engine, real, taken
        self._batched = {spec.name for spec in engine.inputs if spec.shape and spec.shape[0] == real}
        inputs = [
            dataclasses.replace(spec, shape=(taken, *spec.shape[1:]))
            if spec.shape and spec.name in self._batched
            else spec
            for spec in engine.inputs
        ]
        super().__init__(engine.title, inputs, engine.outputs, engine.preprocessing)
        self.take_traits(engine.traits())

    def run(self, feeds: Arrays) -> Arrays:
        return {name: self._cut(value) for name, value in self._engine.run(self._filled(feeds)).items()}

    def layers(self) -> list[Layer]:
        return self._engine.layers()

    def trace(self, feeds: Arrays, names: Sequence[str]) -> Iterator[tuple[str, np.ndarray]]:
        return ((name, self._cut(value)) for name, value in self._engine.trace(self._filled(feeds), names))

    def parameters_of(self, layer: str) -> list[Parameter]:
        return self._engine.parameters_of(layer)

    def _filled(self, feeds: Arrays) -> Arrays:
        rows = np.arange(self._real) % self._taken
        return {name: feed[rows] if name in self._batched else feed for name, feed in feeds.items()}

    def _cut(self, value: np.ndarray) -> np.ndarray:
        has_batch = value.ndim and len(value) % self._real == 0 and (value.ndim > 1 or value.dtype.kind == "f")
        return value[: len(value) // self._real * self._taken] if has_batch else value

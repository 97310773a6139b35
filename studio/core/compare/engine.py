"""Anything that can run a model: a source framework, ONNX Runtime, a built library."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Self

import numpy as np

from studio.core.jobs import StudioError
from studio.core.model import TensorSpec
from studio.core.samples import Preprocessing

Arrays = dict[str, np.ndarray]


class CannotRun(StudioError):
    """Nothing here can run this model. A check turns it into the verdict `not checked`."""


@dataclass(frozen=True)
class Layer:
    """One tensor that an engine can show, with what makes it."""

    name: str  # of the tensor; unique within the engine
    operator: str = ""
    inputs: tuple[str, ...] = ()  # the layers and model inputs that it is made from, where known
    node: str = ""  # the layer's own name, where that differs from the tensor's
    step: float = 0.0  # the size of one integer step, if the tensor is quantized


@dataclass(frozen=True)
class Parameter:
    name: str
    layer: str  # the `Layer.name` that uses it
    role: str  # weight, bias, gamma, beta, mean, variance, or the format's own word
    value: np.ndarray


class Engine(ABC):
    """Lives in the calling process, and drives a worker. Use it in a `with` block.

    Only `run` is required; the more an engine offers, the more a comparison can say.
    """

    def __init__(
        self,
        title: str,
        inputs: Sequence[TensorSpec],
        outputs: Sequence[str],
        preprocessing: Preprocessing | None = None,
    ) -> None:
        self.title = title  # as in "Same results as <title>"
        self.inputs, self.outputs, self.preprocessing = list(inputs), list(outputs), preprocessing
        self.quantized = False
        self.remark = ""  # a sentence that every verdict about this engine must add, such as that it was emulated
        self.resources = ExitStack()  # workers and the like; closed with the engine

    @abstractmethod
    def run(self, feeds: Arrays) -> Arrays:
        """The final outputs, as the model really runs."""

    def layers(self) -> list[Layer]:
        """Every tensor that `trace` can give, in the order of computing them."""
        return [Layer(name) for name in self.outputs]

    def trace(self, feeds: Arrays, names: Sequence[str]) -> Iterator[tuple[str, np.ndarray]]:
        """The values of the layers `names`, in the order of `layers`. Quantized ones come as real numbers."""
        return ((name, value) for name, value in self.run(feeds).items() if name in names)

    def run_layer(self, name: str, values: Arrays) -> np.ndarray | None:
        """One layer, from given values of its `Layer.inputs` (as `trace` gives them). None if the engine cannot."""
        return None

    def parameters(self) -> Iterator[Parameter]:
        return iter(())

    def close(self) -> None:
        self.resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

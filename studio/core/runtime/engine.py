"""Anything that can run a model: a source framework, ONNX Runtime, a built library."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from studio.core.data import InputHints, Preprocessing, Samples
from studio.core.data.task_spec import TaskSpec
from studio.core.jobs import StudioError
from studio.core.model import TensorSpec
from studio.core.model.channel_scales import ChannelScales
from studio.core.model.origins import Origin
from studio.core.runtime.profile import Profile
from studio.core.runtime.qparams import QuantParams

Arrays = dict[str, np.ndarray]
INNER_WEIGHT = "inner weight"  # with its number, the role of a weight in the body of an If or a Loop


class CannotRun(StudioError):
    """Nothing here can run this model. A check turns it into the verdict `not checked`."""


@dataclass(frozen=True)
class Layer:
    """A tensor that an engine can trace, with the node that computes it."""

    name: str  # of the tensor; unique within the engine
    operator: str = ""
    inputs: tuple[str, ...] = ()  # the layers and model inputs that it is made from, where known
    node: str = ""  # the layer's own name, where that differs from the tensor's
    step: float = 0.0  # the size of one integer step, if the tensor is quantized
    origin: Origin | None = None
    attributes: dict[str, str] = field(default_factory=dict, compare=False)  # ONNX's, as text
    signature: str = ""  # equal for layers with the same operator, attributes and (as far as sampled) weights
    weighted: bool = False
    channel_scales: ChannelScales | None = field(default=None, compare=False)  # which `trace` has undone


@dataclass(frozen=True)
class Parameter:
    name: str
    layer: str  # the `Layer.name` that uses it
    role: str  # weight, bias, gamma, beta, mean, variance, or the format's own word
    value: np.ndarray


class Traits(NamedTuple):
    """The attributes of an engine that a wrapper or a copy of it must share."""

    preprocessing: Preprocessing | None
    quantized: bool
    scales: dict[str, QuantParams]
    narrowest_float: str
    remark: str
    class_names: list[str]
    hints: InputHints
    loop_settings: list[str]
    task: TaskSpec | None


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
        self.scales: dict[str, QuantParams] = {}  # of the inputs and outputs that are quantized
        self.remark = ""  # a sentence that every verdict about this engine must add, such as that it was emulated
        self.narrowest_float = "float32"  # that it computes in
        self.class_names: list[str] = []
        self.task: TaskSpec | None = None  # as its model records it
        self.hints = InputHints()
        self.loop_settings: list[str] = []  # inputs whose values end a loop, so that synthetic ones may never do
        self.recorded: Samples | None = None  # the only samples that it can run, if it merely replays their results
        self.threads = 0  # that it is timed on; 0 for all cores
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

    def run_from(self, name: str, values: Arrays) -> np.ndarray | None:
        """One layer, from the feeds and given values of any layers before it. None if the engine cannot."""
        known, waiting = dict(values), [name]
        while waiting:
            layer = self._layer_named.get(waiting[-1])
            if layer is None or len(waiting) > len(self._layer_named):
                return None
            if missing := [source for source in layer.inputs if source not in known]:
                waiting.append(missing[0])
            elif (result := self.run_layer(layer.name, {source: known[source] for source in layer.inputs})) is None:
                return None
            else:
                known[waiting.pop()] = result
        return known[name]

    @property
    def isolates(self) -> bool:
        """Whether it can run a layer by itself."""
        return type(self).run_layer is not Engine.run_layer or type(self).run_from is not Engine.run_from

    def parameters(self) -> Iterator[Parameter]:
        return iter(())

    def parameters_of(self, layer: str) -> list[Parameter]:
        return self._parameters_by_layer.get(layer, [])

    def use_gpu(self, index: int) -> bool:
        """Asks for later runs to use that GPU. False if the installed engine offers none."""
        return False

    def use_reference_kernels(self) -> None:  # noqa: B027 - most have only one kind
        """Compute with the plain kernels that define a format's integer arithmetic, not with the fast ones."""

    def time(self, feeds: Arrays, seconds: float) -> list[float]:
        """Run at least once, and for about that long. Return the time of each run."""
        raise CannotRun(f"{self.title} cannot be timed here.")

    def profile(self, feeds: Arrays, seconds: float) -> Profile:
        """The median time of each node or kernel, over about that long."""
        raise CannotRun(f"{self.title} cannot be profiled here.")

    def traits(self) -> Traits:
        return Traits(*(getattr(self, name) for name in Traits._fields))

    def take_traits(self, traits: Traits) -> None:
        self.preprocessing, self.quantized, self.scales = traits.preprocessing, traits.quantized, traits.scales
        self.narrowest_float, self.remark, self.class_names = traits.narrowest_float, traits.remark, traits.class_names
        self.hints, self.loop_settings, self.task = traits.hints, traits.loop_settings, traits.task

    @cached_property
    def _layer_named(self) -> dict[str, Layer]:
        return {layer.name: layer for layer in self.layers()}

    @cached_property
    def _parameters_by_layer(self) -> dict[str, list[Parameter]]:
        grouped: dict[str, list[Parameter]] = {}
        for parameter in self.parameters():
            grouped.setdefault(parameter.layer, []).append(parameter)
        return grouped

    def close(self) -> None:
        self.resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

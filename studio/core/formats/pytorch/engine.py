"""PyTorch as a comparison engine. Its layers are the calls of the network's modules."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np

from studio.core.data import Preprocessing
from studio.core.formats.pytorch.frozen_value import FrozenValue
from studio.core.formats.pytorch.worker_messages import ModuleCall, NetworkSpec
from studio.core.jobs import RemoteObject, worker
from studio.core.model import TensorSpec
from studio.core.runtime import Arrays, Engine, Layer, Parameter


class TorchEngine(Engine):
    def __init__(
        self,
        net_spec: NetworkSpec,
        title: str,
        inputs: Sequence[TensorSpec],
        outputs: Sequence[str] = (),
        preprocessing: Preprocessing | None = None,
        calls: Sequence[ModuleCall] = (),
    ) -> None:
        super().__init__(title, inputs, outputs, preprocessing)
        self._net_spec = net_spec
        self._calls = {call.layer: call for call in sorted(calls, key=lambda call: call.finished) if call.layer}

    @functools.cached_property
    def network(self) -> RemoteObject:
        process = self.resources.enter_context(worker(self._net_spec.engine))
        return process.create("studio.core.formats.pytorch.worker.network:Network", self._net_spec, self.inputs)

    def run(self, feeds: Arrays) -> Arrays:
        results = self.network.call("run", feeds)
        return dict(zip(self.outputs or results, results.values(), strict=False))

    def layers(self) -> list[Layer]:
        inner = [
            Layer(
                name, call.operator, call.inputs, call.path, attributes={"epsilon": str(call.eps)} if call.eps else {}
            )
            for name, call in self._calls.items()
        ]
        return inner + [Layer(name) for name in self.outputs]

    def trace(self, feeds: Arrays, names: Sequence[str]) -> Iterator[tuple[str, np.ndarray]]:
        return self.network.iterate("trace", feeds, set(names), self.outputs)

    def run_layer(self, name: str, values: Arrays) -> np.ndarray | None:
        call = self._calls.get(name)
        if call is None or not call.inputs:
            return None
        result: np.ndarray = self.network.call("run_module", call.path, [values[source] for source in call.inputs])
        return result

    def parameters(self) -> Iterator[Parameter]:
        first_calls = {call.path: name for name, call in reversed(self._calls.items())}
        return self.network.iterate("parameters", first_calls)

    def frozen_at(self, feeds: Arrays) -> list[FrozenValue]:
        """What a trace with these inputs would freeze."""
        found: list[FrozenValue] = self.network.call("frozen_at", feeds)
        return found

    def use_gpu(self, index: int) -> bool:
        return bool(self.network.call("use_gpu", index))

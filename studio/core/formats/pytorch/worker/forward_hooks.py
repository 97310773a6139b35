"""Records a network's module calls with forward hooks: their nesting, their inputs and their results."""

import contextlib
import itertools
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import torch

from studio.core.formats.pytorch.worker_messages import ModuleCall
from studio.core.jobs.library_internals import is_torch_batch_norm, torch_tensor_version


def named_tensors(result: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the tensors in whatever a module returned, named by the keys that lead to them."""
    if isinstance(result, torch.Tensor):
        yield name, result
    elif isinstance(result, list | tuple) and not hasattr(result, "_asdict"):
        for index, item in enumerate(result):
            yield from named_tensors(item, f"{name or 'output'}_{index}" if len(result) > 1 else name)
    elif isinstance(result, dict | tuple) or hasattr(result, "__dataclass_fields__"):
        fields = result if isinstance(result, dict) else getattr(result, "_asdict", lambda: vars(result))()
        for key, item in fields.items():
            yield from named_tensors(item, f"{name}_{key}".lstrip("_"))


class Recorder:
    def __init__(self, network: Any, inputs: list[str], on_layer: Callable[[str, Any], object] | None = None) -> None:
        self.calls: list[ModuleCall] = []
        self._network, self._inputs, self._on_layer = network, inputs, on_layer
        self._running: list[int] = []
        self._known: dict[int, tuple[Any, int, str]] = {}
        self._repeats: Counter[str] = Counter()
        self._order = itertools.count()
        self._paths = {module: path for path, module in network.named_modules()}

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        self._thread = threading.current_thread()
        with contextlib.ExitStack() as hooks:
            for module in self._paths:
                if not isinstance(module, torch.jit.ScriptModule):  # these take no hooks
                    hooks.enter_context(module.register_forward_pre_hook(self._enter, with_kwargs=True))
                    hooks.enter_context(module.register_forward_hook(self._leave))
            yield

    def _enter(self, module: Any, args: Any, kwargs: Any) -> None:
        if threading.current_thread() is not self._thread:
            return
        parent = self._running[-1] if self._running else None
        if parent is None:
            for name, tensor in zip(self._inputs, (*args, *kwargs.values()), strict=False):
                self._remember(tensor, name)
        elif "BatchNorm" in self.calls[parent].operator and parent == len(self.calls) - 1:
            # timm's batch norms go on to call an activation. What they pass to it is their own result.
            self._finish(self.calls[parent], args[0])
        sources = [self._name_of(value) for value in args]
        inputs = tuple(sources) if all(sources) and not kwargs else ()
        eps = module.eps if is_torch_batch_norm(module) else 0.0
        self._running.append(len(self.calls))
        self.calls.append(ModuleCall(self._paths[module], type(module).__name__, parent, inputs, eps))

    def _leave(self, module: Any, args: Any, result: Any) -> None:
        if threading.current_thread() is not self._thread:
            return
        call = self.calls[self._running.pop()]
        tensors = [tensor for _, tensor in named_tensors(result)]
        if call.parent is not None and not call.layer and len(tensors) == 1:
            is_input = any(tensors[0] is value for value in args) and not getattr(module, "inplace", False)
            if not is_input:
                self._finish(call, tensors[0])

    def _finish(self, call: ModuleCall, tensor: Any) -> None:
        if self._name_of(tensor):  # a block's result is that of its last module
            return
        self._repeats[call.path] += 1
        count = self._repeats[call.path]
        call.layer = call.path if count == 1 and call.path not in self._inputs else f"{call.path} (call {count})"
        call.finished = next(self._order)
        self._remember(tensor, call.layer)
        if self._on_layer:
            self._on_layer(call.layer, tensor)

    def _remember(self, tensor: Any, name: str) -> None:
        if isinstance(tensor, torch.Tensor):
            self._known[id(tensor)] = weakref.ref(tensor), torch_tensor_version(tensor), name

    def _name_of(self, value: Any) -> str:
        """Return a tensor's layer name; empty if no module produced it, or it has since been changed in place."""
        reference, version, name = self._known.get(id(value), (None, 0, ""))
        return name if reference and reference() is value and torch_tensor_version(value) == version else ""

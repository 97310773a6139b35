"""The network in its worker: running it, tracing its layers and exporting it."""

import contextlib
import functools
import inspect
import queue
import threading
import traceback
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from studio.core.formats.pytorch.frozen_value import FrozenValue
from studio.core.formats.pytorch.torchvision_detectors import detector_task
from studio.core.formats.pytorch.worker import exporters, libraries
from studio.core.formats.pytorch.worker.arrays import as_array, as_tensor
from studio.core.formats.pytorch.worker.batch_norm_fit import weigh
from studio.core.formats.pytorch.worker.batch_norm_links import LinkFinder
from studio.core.formats.pytorch.worker.building import build
from studio.core.formats.pytorch.worker.forward_hooks import Recorder, named_tensors
from studio.core.formats.pytorch.worker.freeze_watch import FreezeWatch
from studio.core.formats.pytorch.worker.scripting import scripted
from studio.core.formats.pytorch.worker.scripts import error_location
from studio.core.formats.pytorch.worker.stable_topk import StableTopK
from studio.core.formats.pytorch.worker.yolo import Yolo
from studio.core.formats.pytorch.worker_messages import ROOT, BatchNormEvidence, Export, NetworkSpec, unique_layer
from studio.core.jobs import StudioError
from studio.core.jobs.library_internals import run_torch_trace
from studio.core.model import TensorSpec
from studio.core.model.specs import format_shape
from studio.core.runtime import Arrays, Parameter

_NORM_ROLES = {"weight": "gamma", "bias": "beta", "running_mean": "mean", "running_var": "variance"}
_COMMON_IMAGE_SIDES = (224, 32, 28, 24, 12, 48, 64, 96, 112, 128, 160, 227, 256, 299, 384, 512)
_network_cache: dict[str, Any] = {}

warnings.simplefilter("ignore")  # FreezeWatch finds what the tracer warns of, and the comparison checks the rest
torch.backends.mha.set_fastpath_enabled(False)  # its fused operator has no ONNX form


class _Wrapper(torch.nn.Module):
    """Takes tensors by position and returns a flat tuple of them, whatever the network's own signature."""

    def __init__(self, network: Any, keywords: tuple[str, ...]) -> None:
        super().__init__()
        self.add_module(ROOT, network)
        self.training = False
        known = inspect.signature(network.forward).parameters if keywords else {}
        self.keywords = [next((name for name in names.split("|") if name in known), names) for names in keywords]
        self.outputs: dict[str, tuple[int, ...]] = {}
        self.watch: FreezeWatch | None = None

    def train(self, mode: bool = True) -> "_Wrapper":
        return self  # the network is in evaluation mode already, and a torch.export program refuses to be told

    def forward(self, *inputs: Any) -> tuple[Any, ...]:
        network = getattr(self, ROOT)
        named = dict(zip(self.keywords, inputs, strict=True)) if self.keywords else {}
        try:
            with self.watch.watching(inputs) if self.watch and torch.jit.is_tracing() else contextlib.nullcontext():
                result = network(**named) if named else network(*inputs)
        except Exception as error:
            if isinstance(error, StudioError) or torch.compiler.is_exporting() or torch.jit.is_tracing():
                raise
            raise _forward_error(error, inputs) from error
        found = list(named_tensors(result))
        if not found:
            raise StudioError(f"The network gives a {type(result).__name__}.", "Its forward must return tensors.")
        if not torch.compiler.is_exporting():
            self.outputs.clear()
            self.outputs.update((name or "output", tuple(map(int, tensor.shape))) for name, tensor in found)
        return tuple(tensor for _, tensor in found)


def _forward_error(error: Exception, inputs: tuple[Any, ...]) -> StudioError:
    given = ", ".join(f"{format_shape(tuple(map(int, x.shape)))} {str(x.dtype).removeprefix('torch.')}" for x in inputs)
    lines = str(error).strip().splitlines() or [type(error).__name__]
    reason = lines[-1] if "TorchScript" in str(error) else lines[0]
    return StudioError(
        f"The network does not run on inputs of {given}{error_location(error)}: {reason[:400].rstrip('.')}.",
        "Check the number of inputs, their shapes and their types, as in --input ids=1x128:int64.",
        traceback.format_exc(),
    )


class _Abandoned(BaseException):
    """Ends a run whose layers are no longer wanted."""


class Network:
    def __init__(self, net_spec: NetworkSpec, inputs: list[TensorSpec]) -> None:
        if net_spec.identity not in _network_cache:
            _network_cache.clear()
            _network_cache[net_spec.identity] = build(net_spec)
        self._net_spec, self._inputs, self._device = net_spec, inputs, "cpu"
        self._network = _network_cache[net_spec.identity]
        self._wrapper = _Wrapper(self._network, net_spec.keywords)

    def use_gpu(self, index: int) -> bool:
        if index >= torch.cuda.device_count():
            return False
        _network_cache.clear()
        torch.backends.cudnn.allow_tf32 = False  # it would round every convolution to 10 bits
        self._device = f"cuda:{index}"
        self._network.to(self._device)
        return True

    @torch.no_grad()
    def run(self, feeds: Arrays) -> Arrays:
        keeps_best = self._net_spec.nms_free or detector_task(self._net_spec.name)
        with StableTopK() if keeps_best else contextlib.nullcontext():
            results = self._wrapper(*self._tensors(feeds))
        return dict(zip(self._wrapper.outputs, map(as_array, results), strict=True))

    @torch.no_grad()
    def run_module(self, path: str, values: list[np.ndarray]) -> np.ndarray:
        module = self._network.get_submodule(path)
        if isinstance(module, torch.nn.BatchNorm2d):  # without the activation that timm's holds
            module = functools.partial(torch.nn.BatchNorm2d.forward, module)
        return as_array(next(named_tensors(module(*map(self._tensor, values))))[1])

    def trace(self, feeds: Arrays, names: set[str], outputs: list[str]) -> Iterator[tuple[str, np.ndarray]]:
        """Yield the layers in `names`. The network runs on a thread that waits at each, so memory stays bounded."""
        ready: queue.Queue[Any] = queue.Queue()
        resume: queue.Queue[bool] = queue.Queue()

        def emit(name: str, value: Any) -> None:
            if name in names:
                ready.put((name, as_array(value) if isinstance(value, torch.Tensor) else value))
                if not resume.get():
                    raise _Abandoned

        def run() -> None:
            try:
                with self._recorder(lambda layer, value: emit(unique_layer(outputs, layer), value)).recording():
                    results = self.run(feeds)
                for name, value in zip(outputs, results.values(), strict=False):
                    emit(name, value)
                ready.put(None)
            except BaseException as error:
                ready.put(error)

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        try:
            while item := ready.get():
                if isinstance(item, BaseException):
                    raise item
                yield item
                resume.put(True)
        finally:
            resume.put(False)
            thread.join()

    def parameters(self, layers: dict[str, str]) -> Iterator[Parameter]:
        """Yield the weights of the modules in `layers`, which maps a module's path to its layer."""
        modules = dict(self._network.named_modules())
        for key, tensor in self._network.state_dict().items():
            path, _, role = key.rpartition(".")
            if path in layers and torch.is_tensor(tensor) and tensor.is_floating_point():
                is_norm = "Norm" in type(modules[path]).__name__
                yield Parameter(key, layers[path], _NORM_ROLES.get(role, role) if is_norm else role, as_array(tensor))

    @torch.no_grad()
    def trace_to_onnx(self, feeds: Arrays, opset: int, to_script: Sequence[str] = ()) -> Export:
        """The modules at the paths `to_script` are compiled, not traced."""
        self._watch()
        try:
            with scripted(self._wrapper, to_script), (recorder := self._recorder()).recording():
                path = exporters.trace(self._wrapper, self._tensors(feeds), self._dynamic_axes(), opset)
        except StudioError:
            self._check_runs(feeds)
            raise
        return Export(path, self._wrapper.outputs, recorder.calls)

    @torch.no_grad()
    def capture_to_onnx(self, feeds: Arrays, opset: int) -> Export:
        recorder = self._recorder()
        with recorder.recording():
            self.run(feeds)
        self._wrapper.watch = None
        path, has_size_limit = exporters.capture(self._wrapper, self._tensors(feeds), self._dynamic_axes(), opset)
        return Export(path, self._wrapper.outputs, recorder.calls, has_size_limit)

    def frozen_values(self) -> list[FrozenValue] | None:
        """Those of the last trace; None if it did not run to its end."""
        return self._wrapper.watch.found if self._wrapper.watch else []

    @torch.no_grad()
    def frozen_at(self, feeds: Arrays) -> list[FrozenValue]:
        """Trace with these inputs, without exporting."""
        self._watch()
        with exporters.as_export_error():
            run_torch_trace(self._wrapper, self._tensors(feeds))
        return self.frozen_values() or []

    @torch.no_grad()
    def batch_norm_evidence(self, feeds: Arrays, usual_scale: float) -> BatchNormEvidence:
        if not any(isinstance(module, torch.nn.BatchNorm2d) for module in self._network.modules()):
            return BatchNormEvidence()
        with LinkFinder() as finder:
            runs = self._runs(feeds)  # if it does not, the export says why
        return weigh(finder.links, usual_scale) if runs else BatchNormEvidence()

    def published_class_names(self, count: int) -> list[str]:
        is_published = self._net_spec.kind == "library" and self._net_spec.arguments.get("num_classes") != "0"
        is_published &= self._net_spec.arguments.get("num_keypoints", "17") == "17"  # other keypoints are no person's
        return libraries.published_class_names(self._net_spec.name, count) if is_published else []

    def check_weights(self, feeds: Arrays) -> None:
        """Raise if the network reads a weight that its file lacks, or leaves one unread that it should read."""
        if isinstance(self._network, Yolo):
            # This run also leaves the head's grid cached, so that the export holds it as a constant.
            with self._network.using_every_weight():
                self.run(feeds)
        if self._net_spec.kind == "transformers" and (guard := getattr(self._network, "missing_weights", None)):
            with guard:
                self.run(feeds)

    def notes(self) -> list[str]:
        return list(self._network.notes) if self._net_spec.kind == "transformers" else []

    def _check_runs(self, feeds: Arrays) -> None:
        """Raise the network's own error if it also fails without the exporter, usually at a wrong image size."""
        try:
            self.run(feeds)
        except StudioError as error:
            name, feed = next(iter(feeds.items()))
            shapes = [(*feed.shape[:2], side, side) for side in _COMMON_IMAGE_SIDES] if feed.ndim == 4 else []
            fitting = next((shape for shape in shapes if self._runs(feeds | {name: np.zeros(shape, feed.dtype)})), None)
            if fitting is None:
                raise
            raise StudioError(
                f"The network does not take pictures of {format_shape(feed.shape[2:])}. It does take "
                f"{format_shape(fitting[2:])}.",
                f"Give the size that it was trained on, as in --input {name}={'x'.join(map(str, fitting))}.",
                error.details,
            ) from error

    def _runs(self, feeds: Arrays) -> bool:
        try:
            return bool(self.run(feeds))
        except StudioError:
            return False

    def _watch(self) -> None:
        """A saved program has no Python code left: what was frozen in it is part of it."""
        if self._net_spec.kind not in ("TorchScript", "torch.export"):
            self._wrapper.watch = FreezeWatch(self._network, list(map(bool, self._dynamic_axes())))

    def _recorder(self, on_layer: Any = None) -> Recorder:
        return Recorder(self._network, [spec.name for spec in self._inputs], on_layer)

    def _dynamic_axes(self) -> exporters.DynamicAxes:
        return [{axis: n for axis, n in enumerate(spec.shape or ()) if isinstance(n, str)} for spec in self._inputs]

    def _tensors(self, feeds: Arrays) -> tuple[Any, ...]:
        return tuple(self._tensor(feeds[spec.name]) for spec in self._inputs)

    def _tensor(self, array: np.ndarray) -> Any:
        return as_tensor(np.asarray(array)).to(self._device)

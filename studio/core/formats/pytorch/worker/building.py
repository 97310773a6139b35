"""Builds the network that a `NetworkSpec` describes, and loads its weights strictly."""

import copy
from typing import Any

import torch

from studio.core.formats.pytorch.checkpoint import is_counter, open_checkpoint, shapes_of
from studio.core.formats.pytorch.mismatch import WeightsMismatch, explain_mismatch
from studio.core.formats.pytorch.worker import libraries
from studio.core.formats.pytorch.worker.arrays import as_tensor
from studio.core.formats.pytorch.worker.scripts import literal, run_factory
from studio.core.formats.pytorch.worker.skip_init import SkipInit
from studio.core.formats.pytorch.worker.yolo import load_yolo
from studio.core.formats.pytorch.worker_messages import NetworkSpec
from studio.core.jobs import StudioError
from studio.core.jobs.errors import first_line


def build(net_spec: NetworkSpec) -> Any:
    if net_spec.kind == "transformers":
        from studio.core.formats.pytorch.worker.hub import load_folder

        return load_folder(net_spec.path, net_spec.name)
    if net_spec.kind in ("ultralytics", "yolov5"):
        return load_yolo(net_spec)
    if net_spec.kind in ("TorchScript", "torch.export"):
        return _load_program(net_spec)
    network = run_factory(net_spec) if net_spec.script else _from_library(net_spec)
    while isinstance(network, torch.nn.DataParallel) or type(network).__name__ == "OptimizedModule":
        network = next(network.children())
    _load_weights(network.float(), net_spec)
    network.eval()
    return network


def _from_library(net_spec: NetworkSpec) -> Any:
    arguments = {name: literal(text) for name, text in net_spec.arguments.items()}
    try:
        with SkipInit():
            return libraries.create(net_spec.name, libraries.size_arguments(net_spec.name, net_spec.size) | arguments)
    except Exception as error:
        raise StudioError(
            f"{net_spec.name} could not be built: {first_line(error)}.", "Check its arguments and the input's size."
        ) from error


def _load_program(net_spec: NetworkSpec) -> Any:
    try:
        with net_spec.path.open("rb") as file:  # torch minds a file's ending, and on Windows its non-ASCII letters
            if net_spec.kind == "TorchScript":
                return torch.jit.load(file, map_location="cpu").float().eval()
            from torch.export.passes import move_to_device_pass

            return torch.export.unflatten(move_to_device_pass(torch.export.load(file), "cpu"))
    except Exception as error:
        raise StudioError(
            f"PyTorch {torch.__version__} could not load {net_spec.path.name}: {first_line(error)}.",
            "Save it again with this version of PyTorch, or convert its checkpoint instead.",
            str(error),
        ) from error


def _load_weights(network: Any, net_spec: NetworkSpec) -> None:
    own = network.state_dict()
    weights = open_checkpoint(net_spec.path).set_named(net_spec.weights_key)
    _, saved = max(reversed(list(weights.strip_prefixes())), key=lambda pair: len(pair[1].keys() & own.keys()))
    # A lazy module takes whatever shape it is given.
    wanted = {key: tuple(t.shape) for key, t in own.items() if torch.is_tensor(t) and not torch.nn.parameter.is_lazy(t)}
    wrong = {key for key, tensor in saved.items() if wanted.get(key, tensor.shape) != tensor.shape}
    state = copy.copy(own)  # with the versions of the modules, without which some refuse it
    state.clear()
    state.update(((key, as_tensor(tensor.numpy())) for key, tensor in saved.items() if key not in wrong))
    state.update((key, value) for key, value in own.items() if is_counter(key))
    result = network.load_state_dict(state, strict=False)
    # safetensors keeps only one of two names for the same weight.
    loaded = {own[key].data_ptr() for key in wanted if key in state}
    missing = [
        key
        for key in result.missing_keys
        if key not in wrong and (key not in wanted or own[key].data_ptr() not in loaded)
    ]
    # A buffer that the network computes for itself was saved by older versions of some libraries.
    computed = dict(network.named_buffers())
    unexpected = [key for key in result.unexpected_keys if not _is_same(computed.get(key), state.get(key))]
    if wrong or missing or unexpected:
        shapes = {key: shape for key, shape in wanted.items() if not is_counter(key)}
        rows = explain_mismatch(shapes_of(saved), shapes, missing, unexpected)
        raise WeightsMismatch(net_spec.path.name, net_spec.name, rows)


def _is_same(own: Any, saved: Any) -> bool:
    return own is not None and saved is not None and torch.equal(own, saved.to(own.dtype))

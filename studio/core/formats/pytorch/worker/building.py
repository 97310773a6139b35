"""Makes the network that a blueprint describes, with its weights loaded strictly."""

from collections import OrderedDict
from typing import Any

import numpy as np
import torch

from studio.core.formats.pytorch.checkpoint import is_counter, open_checkpoint, shapes_of
from studio.core.formats.pytorch.mismatch import WeightsMismatch, explain_mismatch
from studio.core.formats.pytorch.worker import libraries
from studio.core.formats.pytorch.worker.scripts import literal, run_factory
from studio.core.formats.pytorch.worker.skip_init import SkippingRandomWeights
from studio.core.formats.pytorch.worker_messages import Blueprint
from studio.core.jobs import StudioError
from studio.core.jobs.errors import first_line


def build(blueprint: Blueprint) -> Any:
    if blueprint.kind == "transformers":
        from studio.core.formats.pytorch.worker.hub import load_folder

        return load_folder(blueprint.path, blueprint.name)
    if blueprint.kind in ("TorchScript", "torch.export"):
        return _load_program(blueprint)
    network = run_factory(blueprint) if blueprint.script else _from_library(blueprint)
    while isinstance(network, torch.nn.DataParallel) or type(network).__name__ == "OptimizedModule":
        network = next(network.children())
    _load_weights(network.float(), blueprint)
    network.eval()
    return network


def _from_library(blueprint: Blueprint) -> Any:
    arguments = {name: literal(text) for name, text in blueprint.arguments.items()}
    try:
        with SkippingRandomWeights():
            return libraries.create(
                blueprint.name, libraries.size_arguments(blueprint.name, blueprint.size) | arguments
            )
    except Exception as error:
        raise StudioError(
            f"{blueprint.name} could not be built: {first_line(error)}.", "Check its arguments and the input's size."
        ) from error


def _load_program(blueprint: Blueprint) -> Any:
    try:
        with blueprint.path.open("rb") as file:  # torch minds a file's ending, and on Windows its letters
            if blueprint.kind == "TorchScript":
                return torch.jit.load(file, map_location="cpu").float().eval()
            from torch.export.passes import move_to_device_pass

            return torch.export.unflatten(move_to_device_pass(torch.export.load(file), "cpu"))
    except Exception as error:
        raise StudioError(
            f"PyTorch {torch.__version__} could not load {blueprint.path.name}: {first_line(error)}.",
            "Save it again with this version of PyTorch, or convert its checkpoint instead.",
            str(error),
        ) from error


def _load_weights(network: Any, blueprint: Blueprint) -> None:
    own = network.state_dict()
    weights = open_checkpoint(blueprint.path).set_named(blueprint.weights_key)
    _, saved = max(reversed(list(weights.unwrappings())), key=lambda pair: len(pair[1].keys() & own.keys()))
    # A lazy module takes whatever shape it is given.
    wanted = {key: tuple(t.shape) for key, t in own.items() if torch.is_tensor(t) and not torch.nn.parameter.is_lazy(t)}
    wrong = {key for key, tensor in saved.items() if wanted.get(key, tensor.shape) != tensor.shape}
    state: Any = OrderedDict((key, as_tensor(tensor.numpy())) for key, tensor in saved.items() if key not in wrong)
    state.update((key, value) for key, value in own.items() if is_counter(key))
    state._metadata = getattr(own, "_metadata", None)  # some modules refuse a state dict that lacks their version
    result = network.load_state_dict(state, strict=False)
    # safetensors keeps only one of two names for the same weight.
    loaded = {own[key].data_ptr() for key in wanted if key in state}
    missing = [
        key
        for key in result.missing_keys
        if key not in wrong and (key not in wanted or own[key].data_ptr() not in loaded)
    ]
    # A table that the network works out for itself was saved by older versions of some libraries.
    computed = dict(network.named_buffers())
    unexpected = [key for key in result.unexpected_keys if not _is_same(computed.get(key), state.get(key))]
    if wrong or missing or unexpected:
        shapes = {key: shape for key, shape in wanted.items() if not is_counter(key)}
        rows = explain_mismatch(shapes_of(saved), shapes, missing, unexpected)
        raise WeightsMismatch(blueprint.path.name, blueprint.name, rows)


def _is_same(own: Any, saved: Any) -> bool:
    return own is not None and saved is not None and torch.equal(own, saved.to(own.dtype))


def as_tensor(array: np.ndarray) -> Any:
    """NumPy lacks bfloat16 and float8, so those arrive in types that torch does not take."""
    return torch.from_numpy(array if array.dtype.type.__module__ == "numpy" else array.astype(np.float32))

"""Finds what in a Keras file would run code or read other files, before Keras sees it."""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

import h5py

from studio.core.formats.tensorflow.worker.safety import may_run
from studio.core.jobs import StudioError

_EXPORT_ADVICE = "Ask its author for a SavedModel, made with model.export(...), which holds the graph and no code."
_CODE_LAYERS = {"Lambda", "TorchModuleWrapper", "TFSMLayer", "JaxLayer", "FlaxLayer", "KerasLayer"}
_KERAS_MODULES = ("keras", "tf_keras")
# Keras 2 saves `tf.` calls by name. Those that only compute lie in these modules, or are listed.
_PURE_MODULES = ("math.", "nn.", "linalg.", "image.", "signal.", "__operators__.", "dtypes.", "quantization.")
_PURE_FUNCTIONS = {
    *("broadcast_to", "cast", "clip_by_value", "concat", "convert_to_tensor", "einsum", "expand_dims", "fill"),
    *("gather", "gather_nd", "identity", "norm", "one_hot", "ones", "ones_like", "pad", "range", "repeat", "reshape"),
    *("reverse", "roll", "shape", "size", "slice", "split", "squeeze", "stack", "stop_gradient", "strided_slice"),
    *("tensordot", "tile", "transpose", "unstack", "where", "zeros", "zeros_like", "argsort", "sort", "matmul"),
    *("reduce_mean", "reduce_sum", "reduce_max", "reduce_min", "space_to_depth", "depth_to_space", "realdiv"),
}
_NOT_LAYERS = {"Functional", "Model", "Sequential", "TFOpLambda", "SlicingOpLambda", "TensorFlowOpLayer"}


def refuse_external_data(path: Path, file: Any) -> None:
    def leads_outside(name: str, link: Any) -> bool | None:
        if isinstance(link, h5py.HardLink):
            return (isinstance(item := file[name], h5py.Dataset) and bool(item.external or item.is_virtual)) or None
        return isinstance(link, h5py.ExternalLink) or None

    if file.visititems_links(leads_outside):
        raise StudioError(f"{path.name} takes its weights from other files, and is not loaded.", _EXPORT_ADVICE)


def entries(config: Any) -> Iterator[dict[str, Any]]:
    stack = [config]
    while stack:
        item = stack.pop()
        if isinstance(item, dict):
            yield item
        if isinstance(item, dict | list):
            stack += reversed(item.values() if isinstance(item, dict) else item)


def refuse_code(path: Path, keras: Any, config: Any) -> None:
    if unsafe := dict.fromkeys(filter(None, (_unsafe_entry(keras, entry) for entry in entries(config)))):
        raise StudioError(
            f"{path.name} has layers that would run code or read files, and is not loaded: {', '.join(unsafe)}.",
            _EXPORT_ADVICE,
        )
    classes = [entry for entry in entries(config) if entry.get("class_name") != "function"]
    if foreign := [str(entry.get("class_name")) for entry in classes if entry.get("module") and not _is_keras(entry)]:
        raise _custom_layers_error(path, foreign)


def load_error(path: Path, known: Collection[str], config: Any, error: Exception) -> StudioError:
    lists = [entry["layers"] for entry in entries(config) if isinstance(entry.get("layers"), list)]
    layers = [layer for listed in lists for layer in listed if isinstance(layer, dict) and not layer.get("module")]
    if custom := {str(layer.get("class_name")) for layer in layers} - _NOT_LAYERS - set(known):
        return _custom_layers_error(path, custom)
    reason = " ".join(str(error).split()).rpartition("Exception encountered: ")[2][:300].rstrip(".")
    return StudioError(f"Keras cannot load {path.name}: {reason}.", _EXPORT_ADVICE, repr(error))


def _custom_layers_error(path: Path, kinds: Iterable[str]) -> StudioError:
    listed = ", ".join(sorted(set(kinds)))
    return StudioError(f"{path.name} has custom layers, whose code is not in the file: {listed}.", _EXPORT_ADVICE)


def _is_keras(entry: dict[str, Any]) -> bool:
    return str(entry.get("module")).partition(".")[0] in _KERAS_MODULES


def _unsafe_entry(keras: Any, entry: dict[str, Any]) -> str:
    """Describe the entry if it is unsafe to load; else return an empty string."""
    kind, given = str(entry.get("class_name")), entry.get("config")
    if kind == "__lambda__":
        return "a Python function"
    if kind == "function":
        return "" if _is_activation(keras, entry) else f"the function {given} of {entry.get('module')}"
    settings = given if isinstance(given, dict) else {}
    function = str(settings.get("function")).removeprefix("compat.v1.")
    is_dangerous = (
        kind in _CODE_LAYERS
        or isinstance(settings.get("vocabulary"), str)
        or (kind == "TensorFlowOpLayer" and not may_run(settings.get("node_def", {}).get("op", "")))
        or (kind.endswith("OpLambda") and not _is_pure(function))
    )
    return f"{settings.get('name', 'a layer')} ({kind})" if is_dangerous else ""


def _is_activation(keras: Any, entry: dict[str, Any]) -> bool:
    """Whether it names an activation. Keras 2 would call any function of Python's or its own that a file names."""
    name, module = str(entry.get("config")), str(entry.get("module"))
    if _is_keras(entry) and module.startswith("keras.ops"):
        return True
    is_listed = name in dir(keras.activations) and not name.startswith("_") and not name.endswith(("get", "serialize"))
    return is_listed and (module == "builtins" or (_is_keras(entry) and "activations" in module))


def _is_pure(function: str) -> bool:
    return function.startswith(_PURE_MODULES) or function in _PURE_FUNCTIONS

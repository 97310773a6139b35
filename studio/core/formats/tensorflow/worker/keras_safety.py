"""What in a Keras file would run code or read other files, found before Keras sees it."""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

import h5py

from studio.core.formats.tensorflow.worker.safety import may_run
from studio.core.jobs import StudioError

_EXPORT_ADVICE = "Ask its author for a SavedModel, made with model.export(...), which holds the graph and no code."
_RUNNING_CODE = {"Lambda", "TorchModuleWrapper", "TFSMLayer", "JaxLayer", "FlaxLayer", "KerasLayer"}
_OWN_MODULES = ("keras", "tf_keras")
# Keras 2 saves `tf.` calls by name. Those that only compute lie in these modules, or are listed.
_COMPUTING_MODULES = ("math.", "nn.", "linalg.", "image.", "signal.", "__operators__.", "dtypes.", "quantization.")
_COMPUTING_FUNCTIONS = {
    *("broadcast_to", "cast", "clip_by_value", "concat", "convert_to_tensor", "einsum", "expand_dims", "fill"),
    *("gather", "gather_nd", "identity", "norm", "one_hot", "ones", "ones_like", "pad", "range", "repeat", "reshape"),
    *("reverse", "roll", "shape", "size", "slice", "split", "squeeze", "stack", "stop_gradient", "strided_slice"),
    *("tensordot", "tile", "transpose", "unstack", "where", "zeros", "zeros_like", "argsort", "sort", "matmul"),
    *("reduce_mean", "reduce_sum", "reduce_max", "reduce_min", "space_to_depth", "depth_to_space", "realdiv"),
}
_NOT_LAYERS = {"Functional", "Model", "Sequential", "TFOpLambda", "SlicingOpLambda", "TensorFlowOpLayer"}


def refuse_outside_data(path: Path, file: Any) -> None:
    def leads_outside(name: str, link: Any) -> bool | None:
        if isinstance(link, h5py.HardLink):
            return (isinstance(item := file[name], h5py.Dataset) and bool(item.external or item.is_virtual)) or None
        return isinstance(link, h5py.ExternalLink) or None

    if file.visititems_links(leads_outside):
        raise StudioError(f"{path.name} takes its weights from other files, and is not loaded.", _EXPORT_ADVICE)


def entries(description: Any) -> Iterator[dict[str, Any]]:
    waiting = [description]
    while waiting:
        item = waiting.pop()
        if isinstance(item, dict):
            yield item
        if isinstance(item, dict | list):
            waiting += reversed(item.values() if isinstance(item, dict) else item)


def refuse_code(path: Path, keras: Any, description: Any) -> None:
    if dangers := dict.fromkeys(filter(None, (_danger(keras, entry) for entry in entries(description)))):
        raise StudioError(
            f"{path.name} has layers that would run code or read files, and is not loaded: {', '.join(dangers)}.",
            _EXPORT_ADVICE,
        )
    classes = [entry for entry in entries(description) if entry.get("class_name") != "function"]
    if foreign := [str(entry.get("class_name")) for entry in classes if entry.get("module") and not _is_own(entry)]:
        raise _has_custom_layers(path, foreign)


def not_loadable(path: Path, known: Collection[str], description: Any, error: Exception) -> StudioError:
    lists = [entry["layers"] for entry in entries(description) if isinstance(entry.get("layers"), list)]
    layers = [layer for listed in lists for layer in listed if isinstance(layer, dict) and not layer.get("module")]
    if custom := {str(layer.get("class_name")) for layer in layers} - _NOT_LAYERS - set(known):
        return _has_custom_layers(path, custom)
    reason = " ".join(str(error).split()).rpartition("Exception encountered: ")[2][:300].rstrip(".")
    return StudioError(f"Keras cannot load {path.name}: {reason}.", _EXPORT_ADVICE, repr(error))


def _has_custom_layers(path: Path, kinds: Iterable[str]) -> StudioError:
    listed = ", ".join(sorted(set(kinds)))
    return StudioError(f"{path.name} has custom layers, whose code is not in the file: {listed}.", _EXPORT_ADVICE)


def _is_own(entry: dict[str, Any]) -> bool:
    return str(entry.get("module")).partition(".")[0] in _OWN_MODULES


def _danger(keras: Any, entry: dict[str, Any]) -> str:
    """What to call the entry, if it is one; else empty."""
    kind, given = str(entry.get("class_name")), entry.get("config")
    if kind == "__lambda__":
        return "a Python function"
    if kind == "function":
        return "" if _is_activation(keras, entry) else f"the function {given} of {entry.get('module')}"
    settings = given if isinstance(given, dict) else {}
    function = str(settings.get("function")).removeprefix("compat.v1.")
    is_dangerous = (
        kind in _RUNNING_CODE
        or isinstance(settings.get("vocabulary"), str)
        or (kind == "TensorFlowOpLayer" and not may_run(settings.get("node_def", {}).get("op", "")))
        or (kind.endswith("OpLambda") and not _only_computes(function))
    )
    return f"{settings.get('name', 'a layer')} ({kind})" if is_dangerous else ""


def _is_activation(keras: Any, entry: dict[str, Any]) -> bool:
    """Keras 2 would call any function of Python's or of its own that a file names."""
    name, module = str(entry.get("config")), str(entry.get("module"))
    if _is_own(entry) and module.startswith("keras.ops"):
        return True
    is_listed = name in dir(keras.activations) and not name.startswith("_") and not name.endswith(("get", "serialize"))
    return is_listed and (module == "builtins" or (_is_own(entry) and "activations" in module))


def _only_computes(function: str) -> bool:
    return function.startswith(_COMPUTING_MODULES) or function in _COMPUTING_FUNCTIONS

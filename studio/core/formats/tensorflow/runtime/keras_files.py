"""Keras models of versions 2 and 3, as frozen graphs. A file is vetted before Keras sees it."""

import importlib
import json
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import h5py
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from studio.core.formats.tensorflow.files import is_keras_description
from studio.core.formats.tensorflow.runtime.loading import SourceGraph
from studio.core.formats.tensorflow.runtime.safety import may_run
from studio.core.jobs import StudioError, report

_EXPORT_ADVICE = "Ask its author for a SavedModel, made with model.export(...), which holds the graph and no code."
_RUNNING_CODE = {"Lambda", "__lambda__", "TorchModuleWrapper", "TFSMLayer", "JaxLayer", "FlaxLayer", "KerasLayer"}
_OWN_MODULES = ("keras", "tf_keras", "builtins")
# Keras 2 saves `tf.` calls by name. Those that only compute lie in these modules, or are listed.
_COMPUTING_MODULES = ("math.", "nn.", "linalg.", "image.", "signal.", "__operators__.", "dtypes.", "quantization.")
_COMPUTING_FUNCTIONS = {
    *("broadcast_to", "cast", "clip_by_value", "concat", "convert_to_tensor", "einsum", "expand_dims", "fill"),
    *("gather", "gather_nd", "identity", "norm", "one_hot", "ones", "ones_like", "pad", "range", "repeat", "reshape"),
    *("reverse", "roll", "shape", "size", "slice", "split", "squeeze", "stack", "stop_gradient", "strided_slice"),
    *("tensordot", "tile", "transpose", "unstack", "where", "zeros", "zeros_like", "argsort", "sort", "matmul"),
    *("reduce_mean", "reduce_sum", "reduce_max", "reduce_min", "space_to_depth", "depth_to_space", "realdiv"),
}


def load_keras(paths: Sequence[Path]) -> SourceGraph:
    path = paths[0]
    try:
        description, version, weights = _describe(paths)
    except (OSError, ValueError, KeyError, zipfile.BadZipFile) as error:
        raise StudioError(
            f"{paths[-1].name} is not a Keras model, or is cut short.", "Copy or download it again.", repr(error)
        ) from error
    if dangers := list(dict.fromkeys(_dangers(description))):
        raise StudioError(
            f"{path.name} has layers that would run code or read files, and is not loaded: {', '.join(dangers)}.",
            _EXPORT_ADVICE,
        )
    report(f"Loading {path.name} in Keras {version}")
    keras = importlib.import_module("keras" if version >= 3 else "tf_keras")
    keras.backend.clear_session()  # so that layers are named alike every time
    try:
        if weights:
            model = keras.models.model_from_json(json.dumps(description))
            model.load_weights(str(weights))
        else:
            model = keras.models.load_model(str(path), compile=False, safe_mode=True)
        source = _frozen(path.name, f"A Keras {version} model", model)
    except (ValueError, TypeError, AttributeError, KeyError, OSError, NotImplementedError) as error:
        raise _not_loadable(path, keras, description, error) from error
    source.takes_plain_pixels = any(entry.get("class_name") == "Rescaling" for entry in _entries(description))
    return source


def _describe(paths: Sequence[Path]) -> tuple[Any, int, Path | None]:
    """The network's description, the version of Keras that wrote it, and its weights if they lie in another file."""
    path = paths[-1]
    if zipfile.is_zipfile(path) and not h5py.is_hdf5(path):
        with zipfile.ZipFile(path) as archive:
            if "model.weights.h5" in archive.namelist():
                with archive.open("model.weights.h5") as member, h5py.File(member) as file:
                    _refuse_outside_data(path, file)
            written_by = json.loads(archive.read("metadata.json"))["keras_version"]
            return json.loads(archive.read("config.json")), _major(written_by), None
    with h5py.File(path) as file:
        _refuse_outside_data(path, file)
        if "model_config" in file.attrs and len(paths) == 1:
            return json.loads(file.attrs["model_config"]), _major(file.attrs.get("keras_version", "2")), None
    description = json.loads((paths[0] if len(paths) > 1 else _description_beside(path)).read_text("utf-8-sig"))
    return description, _major(description.get("keras_version", "3")), path


def _major(version: str | bytes) -> int:
    return int((version.decode() if isinstance(version, bytes) else version).partition(".")[0])


def _description_beside(weights: Path) -> Path:
    found = [path for path in weights.parent.iterdir() if path.is_file() and is_keras_description(path)]
    found = [path for path in found if weights.name.startswith(path.stem)] or found
    if len(found) != 1:
        raise StudioError(
            f"{weights.name} holds only weights. The network's description, a .json file, is missing.",
            "Put it in the same folder or name both files; or save the whole model with model.save(...).",
        )
    return found[0]


def _refuse_outside_data(path: Path, file: Any) -> None:
    def leads_outside(name: str, link: Any) -> bool | None:
        if isinstance(link, h5py.HardLink):
            return (isinstance(item := file[name], h5py.Dataset) and bool(item.external or item.is_virtual)) or None
        return isinstance(link, h5py.ExternalLink) or None

    if file.visititems_links(leads_outside):
        raise StudioError(f"{path.name} takes its weights from other files, and is not loaded.", _EXPORT_ADVICE)


def _entries(description: Any) -> Iterator[dict[str, Any]]:
    waiting = [description]
    while waiting:
        item = waiting.pop()
        if isinstance(item, dict):
            yield item
        if isinstance(item, dict | list):
            waiting += reversed(item.values() if isinstance(item, dict) else item)


def _dangers(description: Any) -> Iterator[str]:
    for entry in _entries(description):
        kind, module, settings = str(entry.get("class_name")), entry.get("module"), entry.get("config")
        settings = settings if isinstance(settings, dict) else {}
        function = str(settings.get("function")).removeprefix("compat.v1.")
        if (
            kind in _RUNNING_CODE
            or (module and str(module).partition(".")[0] not in _OWN_MODULES)
            or isinstance(settings.get("vocabulary"), str)
            or (kind == "TensorFlowOpLayer" and not may_run(settings.get("node_def", {}).get("op", "")))
            or (kind.endswith("OpLambda") and not _only_computes(function))
        ) and kind != "__lambda__":
            yield f"{settings['name']} ({kind})" if "name" in settings else f"{kind} of {module}"
        elif kind == "__lambda__":
            yield "a Python function"


def _only_computes(function: str) -> bool:
    return function.startswith(_COMPUTING_MODULES) or function in _COMPUTING_FUNCTIONS


def _not_loadable(path: Path, keras: Any, description: Any, error: Exception) -> StudioError:
    layers = [
        layer for entry in _entries(description) if isinstance(entry.get("layers"), list) for layer in entry["layers"]
    ]
    kinds = {str(layer.get("class_name")) for layer in layers if not layer.get("module")}
    built_in = {"Functional", "Model", "Sequential", "TFOpLambda", "SlicingOpLambda", "TensorFlowOpLayer"}
    if custom := sorted(kind for kind in kinds - built_in if not hasattr(keras.layers, kind)):
        message = f"{path.name} has custom layers, whose code is not in the file: {', '.join(custom)}."
    else:
        message = f"Keras cannot load {path.name}: {' '.join(str(error).split())[:300]}"
    return StudioError(message, _EXPORT_ADVICE, repr(error))


def _frozen(title: str, kind: str, model: Any) -> SourceGraph:
    given = model.inputs
    names = [tensor.name.partition(":")[0] for tensor in given]
    specs = [
        tf.TensorSpec(tensor.shape, tensor.dtype, name.replace(" ", "_"))
        for tensor, name in zip(given, names, strict=True)
    ]
    structure = getattr(model, "_inputs_struct", getattr(model, "_nested_inputs", None))
    keys: list[str] = []

    def forward(*tensors: Any) -> list[Any]:
        packed = tf.nest.pack_sequence_as(structure, tensors) if isinstance(structure, dict) else list(tensors)
        result = model(packed[0] if isinstance(packed, list) and len(packed) == 1 else packed, training=False)
        keys[:] = sorted(result) if isinstance(result, dict) else []
        return list(tf.nest.flatten(result))

    function = tf.function(forward, autograph=False).get_concrete_function(*specs)
    frozen = convert_variables_to_constants_v2(function, lower_control_flow=False, aggressive_inlining=True)
    keys = keys or getattr(model, "output_names", None) or [model.layers[-1].name]
    if len(set(keys)) != len(frozen.outputs):
        keys = [f"output_{position}" for position in range(len(frozen.outputs))]
    inputs = {name: tensor.name for name, tensor in zip(names, frozen.inputs, strict=False)}
    outputs = {key: tensor.name for key, tensor in zip(keys, frozen.outputs, strict=True)}
    return SourceGraph(title, kind, frozen.graph.as_graph_def(), None, inputs, outputs)

"""Loads Keras 2 and 3 models as frozen graphs. A file is checked for code before Keras sees it."""

import importlib
import json
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import h5py
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from studio.core.formats.tensorflow.files import keras_partner
from studio.core.formats.tensorflow.worker.graphs import by_name, make_constant, replace_node
from studio.core.formats.tensorflow.worker.keras_safety import entries, load_error, refuse_code, refuse_external_data
from studio.core.formats.tensorflow.worker.loading import SourceGraph, inline_calls
from studio.core.formats.tensorflow.worker.state import writes_variable
from studio.core.jobs import StudioError, report
from studio.core.jobs.files import read_text


def load_keras(paths: Sequence[Path]) -> SourceGraph:
    path = paths[0]
    try:
        config, version, weights = _read_config(paths)
        config.pop("compile_config", None)  # the loss and the optimizer are not loaded
    except (OSError, ValueError, KeyError, AttributeError, TypeError, zipfile.BadZipFile) as error:
        raise StudioError(
            f"{paths[-1].name} is not a Keras model, or is cut short.", "Copy or download it again.", repr(error)
        ) from error
    report(f"Loading {path.name} in Keras {version}")
    keras = importlib.import_module("keras" if version >= 3 else "tf_keras")
    refuse_code(path, keras, config)
    keras.backend.clear_session()  # so that layers are named alike every time
    known = _custom_objects(keras, version) if h5py.is_hdf5(paths[-1]) and (version < 3 or not weights) else {}
    try:
        if weights:
            model = keras.models.model_from_json(json.dumps(config), known)
            model.load_weights(str(weights))
        else:
            model = keras.models.load_model(str(path), known, compile=False, safe_mode=True)
        source = _freeze(path.name, f"A Keras {version} model", model)
    except (ValueError, TypeError, AttributeError, KeyError, OSError, NotImplementedError) as error:
        raise load_error(path, {*dir(keras.layers), *known}, config, error) from error
    source.takes_raw_pixels = any(entry.get("class_name") == "Rescaling" for entry in entries(config))
    return source


def _read_config(paths: Sequence[Path]) -> tuple[Any, int, Path | None]:
    """Return the model's config, the version of Keras that wrote it, and the weights' file if it is another."""
    path = paths[-1]
    if zipfile.is_zipfile(path) and not h5py.is_hdf5(path):
        with zipfile.ZipFile(path) as archive:
            if "model.weights.h5" in archive.namelist():
                with archive.open("model.weights.h5") as member, h5py.File(member) as file:
                    refuse_external_data(path, file)
            written_by = json.loads(archive.read("metadata.json"))["keras_version"]
            return json.loads(archive.read("config.json")), _major(written_by), None
    with h5py.File(path) as file:
        refuse_external_data(path, file)
        if "model_config" in file.attrs and len(paths) == 1:
            return json.loads(file.attrs["model_config"]), _major(file.attrs.get("keras_version", "2")), None
    config = json.loads(read_text(paths[0] if len(paths) > 1 else keras_partner(path)))
    return config, _major(config.get("keras_version", "3")), path


def _major(version: str | bytes) -> int:
    return int((version.decode() if isinstance(version, bytes) else version).partition(".")[0])


def _custom_objects(keras: Any, version: int) -> dict[str, Any]:
    """Return the custom objects that an .h5 file names and Keras does not find by itself."""
    if version < 3:
        return {"relu6": tf.nn.relu6}  # of the first MobileNets
    modules = [importlib.import_module(f"keras.src.ops.{name}") for name in ("core", "image", "math", "nn", "numpy")]
    return {
        name: _OperationOrLayer(found, getattr(keras.layers, name, found))
        for module in modules
        for name, found in vars(module).items()
        if isinstance(found, type) and issubclass(found, keras.Operation) and found.__module__ == module.__name__
    }


class _OperationOrLayer:
    """Keras 3 saves `x - 1` under the name of the Subtract layer. Only the layer says whether it is trainable."""

    def __init__(self, operation: Any, layer: Any) -> None:
        self._operation, self._layer = operation, layer

    def from_config(self, config: dict[str, Any]) -> Any:
        return (self._layer if "trainable" in config else self._operation).from_config(config)


def _freeze(title: str, kind: str, model: Any) -> SourceGraph:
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
    is_stateful = any(map(writes_variable, function.graph.as_graph_def().node))
    frozen = function
    if not is_stateful:
        frozen = convert_variables_to_constants_v2(function, lower_control_flow=False, aggressive_inlining=True)
    keys = keys or getattr(model, "output_names", None) or [model.layers[-1].name]
    if len(set(keys)) != len(frozen.outputs):
        keys = [f"output_{position}" for position in range(len(frozen.outputs))]
    inputs = {name: tensor.name for name, tensor in zip(names, frozen.inputs, strict=False)}
    outputs = {key: tensor.name for key, tensor in zip(keys, frozen.outputs, strict=True)}
    source = SourceGraph(title, kind, frozen.graph.as_graph_def(), None, inputs, outputs)
    if is_stateful:
        _declare_variables(source, function)
    return source


def _declare_variables(source: SourceGraph, function: Any) -> None:
    """Give the graph the variables and constants that the function captured, as a SavedModel's graph has them."""
    nodes, values = by_name(source.graph), {}
    variables = {id(variable.handle): variable for variable in function.variables}
    for captured, placeholder in function.graph.captures:
        node = nodes[placeholder.op.name]
        if (variable := variables.get(id(captured))) is None:
            make_constant(node, captured.numpy())
            continue
        replace_node(
            node,
            "VarHandleOp",
            dtype={"type": variable.dtype.as_datatype_enum},
            shape={"shape": variable.shape.as_proto()},
            shared_name={"s": variable.name.partition(":")[0].encode()},
        )
        values[node.name] = variable.numpy()
    source.graph = inline_calls(source.graph, [*source.inputs.values(), *source.outputs.values()])
    source.read_variable = values.__getitem__

"""Maps the weights of a converted TensorFlow graph to its variables, to recover their original order."""

import json
from collections.abc import Sequence

import onnx_ir as ir

from studio.core.model.metadata import read_metadata

_KEY = "model_studio.variables"


def record_variables(model: ir.Model, names: Sequence[str]) -> None:
    model.metadata_props[_KEY] = json.dumps(list(names))


def variable_order(model: ir.Model) -> dict[str, int]:
    """Map each initializer that was a variable to that variable's index. Empty if none were recorded."""
    names: list[str] = read_metadata(model.metadata_props, _KEY, list[str], [])
    indices = {name: index for index, name in enumerate(names)}
    found = {}
    for weight in model.graph.initializers:
        name = weight.partition(":")[0]
        while name and name not in indices:  # it was read through nodes under the variable's own name
            name = name.rpartition("/")[0]
        if name:
            found[weight] = indices[name]
    return found

"""Which of a TensorFlow graph's variables each weight of its conversion is, and so the order that they had."""

import json
from collections.abc import Sequence

import onnx_ir as ir

from studio.core.model.metadata import read_metadata

_KEY = "model_studio.variables"


def record_variables(model: ir.Model, names: Sequence[str]) -> None:
    model.metadata_props[_KEY] = json.dumps(list(names))


def variable_order(model: ir.Model) -> dict[str, int]:
    """For each weight that is one of the variables, its place among them. Empty if they were not recorded."""
    names: list[str] = read_metadata(model.metadata_props, _KEY, list[str], [])
    places = {name: place for place, name in enumerate(names)}
    found = {}
    for weight in model.graph.initializers:
        name = weight.partition(":")[0]
        while name and name not in places:  # it was read through nodes under the variable's own name
            name = name.rpartition("/")[0]
        if name:
            found[weight] = places[name]
    return found

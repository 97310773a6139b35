"""Writes small MXNet models."""

import json
from pathlib import Path

from studio.core.formats.loading import load
from studio.core.formats.mxnet.options import MxnetOptions
from studio.core.formats.mxnet.params import write_params
from tests.support import random_array


def variable(name, shape=None):
    return {"op": "null", "name": name, "inputs": [], **({"attrs": {"__shape__": str(shape)}} if shape else {})}


def node(op, name, *inputs, **settings):
    attrs = {key: str(value) for key, value in settings.items()}
    return {"op": op, "name": name, "attrs": attrs, "inputs": [[place, 0, 0] for place in inputs]}


def document(nodes, outputs=1):
    return {
        "nodes": nodes,
        "arg_nodes": [place for place, entry in enumerate(nodes) if entry["op"] == "null"],
        "heads": [[len(nodes) - 1, index, 0] for index in range(outputs)],
        "attrs": {"mxnet_version": ["int", 10901]},
    }


def write_model(folder, nodes, arrays, outputs=1, name="net"):
    symbol = Path(folder, f"{name}-symbol.json")
    symbol.write_text(json.dumps(document(nodes, outputs), indent=2))
    write_params(Path(folder, f"{name}-0000.params"), {f"arg:{key}": x for key, x in arrays.items()})
    return symbol


def read(path, **options):
    return load(path, MxnetOptions(**options))


SMALL_NODES = [
    variable("data", (1, 3, 6, 6)),
    variable("conv_weight"),
    node("Convolution", "conv", 0, 1, kernel=(3, 3), num_filter=4, no_bias=True),
    *(variable(f"norm_{role}") for role in ("gamma", "beta", "moving_mean", "moving_var")),
    node("BatchNorm", "norm", 2, 3, 4, 5, 6, fix_gamma=False),
    node("Pooling", "pool", 7, kernel=(2, 2), stride=(2, 2), pool_type="max"),
    *map(variable, ("fc_weight", "fc_bias")),
    node("FullyConnected", "fc", 8, 9, 10, num_hidden=3),
    variable("prob_label"),
    node("SoftmaxOutput", "prob", 11, 12),
]
SMALL_ARRAYS = {
    "conv_weight": random_array(4, 3, 3, 3),
    **{f"norm_{role}": random_array(4, seed=len(role)) ** 2 for role in ("gamma", "beta", "moving_mean", "moving_var")},
    "fc_weight": random_array(3, 16) * 0.03,
    "fc_bias": random_array(3),
}


def write_small_model(folder):
    return write_model(folder, SMALL_NODES, SMALL_ARRAYS)

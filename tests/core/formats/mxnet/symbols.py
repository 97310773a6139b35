"""Writes small MXNet models, and finds real MXNet."""

import json
import os
from pathlib import Path

import pytest

from studio.core.formats.mxnet.options import MxnetOptions
from studio.core.formats.mxnet.params import write_params
from studio.core.tasks.sources import load

MXNET_PYTHON = os.environ.get("MODEL_STUDIO_MXNET_PYTHON")
needs_mxnet = pytest.mark.skipif(not MXNET_PYTHON, reason="MODEL_STUDIO_MXNET_PYTHON names no Python with MXNet")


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

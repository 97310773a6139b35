"""Exporting in tests, and reading the files with no help from the studio."""

import numpy as np
import pytest

from studio.core import ExportFixedOptions, export_fixed
from studio.core.jobs.extras import TENSORFLOW
from studio.core.model import save_model

NEEDS_TENSORFLOW = pytest.mark.skipif(not TENSORFLOW.is_installed(), reason="the TensorFlow extra is not installed")


def export(model, feeds, folder, **options):
    """Into `folder`/athos."""
    save_model(model, folder / "net.onnx")
    np.savez(folder / "feeds.npz", **feeds)
    given = {"source": folder / "net.onnx", "inputs": folder / "feeds.npz", "out": folder / "athos", **options}
    return export_fixed(ExportFixedOptions(**given))


def tensors_in(path):
    return [np.array(block.split(), "i8") for block in path.read_text().split(" \n\n")[:-1]]


def plain_dump(arrays, scale):
    """One value at a time, in Python's own integers."""
    return "".join("".join(f"{int(float(x) * 2**scale)} " for x in array.flat) + "\n\n" for array in arrays).encode()


def run_in_tensorflow(folder, scale, outputs):
    """For the TensorFlow worker: TensorFlow parses the graph and runs it on the dumped numbers, in floats."""
    import tensorflow as tf
    from google.protobuf import text_format

    graph = text_format.Parse((folder / "graphDef.mtdata").read_text(), tf.compat.v1.GraphDef())
    lines = map(str.split, (folder / "sizeInfo.mtdata").read_text().splitlines())
    sizes, feeds = {name: tuple(map(int, shape)) for name, *shape in lines}, {}
    for file, op in (("input.txt", "Placeholder"), ("weights.txt", "VariableV2")):
        for node, numbers in zip([n for n in graph.node if n.op == op], tensors_in(folder / file), strict=True):
            feeds[f"{node.name}:0"] = (numbers / 2**scale).reshape(sizes[node.name])
    public = [node.name for node in graph.node if node.op == "Const" and node.attr["dtype"].type == tf.float32]
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(graph, name="")
        values = session.run({node.name: f"{node.name}:0" for node in graph.node}, feeds)
    assert {name: np.shape(value) for name, value in values.items()} == sizes
    assert not public
    return [values[name] for name in outputs]

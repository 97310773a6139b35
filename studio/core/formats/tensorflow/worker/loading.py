"""Reads graphs, checkpoints and SavedModels as data. TensorFlow's own loaders would run operators from the file."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf import text_format
from google.protobuf.message import DecodeError
from tensorflow.core.protobuf import meta_graph_pb2, saved_model_pb2
from tensorflow.python.grappler import tf_optimizer

from studio.core.formats.channels_last import choose_signature
from studio.core.formats.tensorflow import files
from studio.core.formats.tensorflow.worker.checkpoints import Checkpoint
from studio.core.formats.tensorflow.worker.graphs import GraphDef, by_name, data_inputs, full_name, node_name
from studio.core.jobs import StudioError
from studio.core.jobs.files import read_text


@dataclass
class SourceGraph:
    title: str
    kind: str  # "A SavedModel"
    graph: GraphDef
    read_variable: Callable[[str], np.ndarray] | None = None
    inputs: dict[str, str] = field(default_factory=dict)  # the tensors of a signature, by key
    outputs: dict[str, str] = field(default_factory=dict)
    signature: str = ""
    signatures: list[str] = field(default_factory=list)
    takes_raw_pixels: bool = False
    states: dict[str, np.ndarray] = field(default_factory=dict)  # the inputs that were variables, as they were saved
    with_updates: GraphDef | None = None  # the graph before its side effects were dropped, if it has variables


def load_graph(paths: Sequence[Path]) -> SourceGraph:
    path = paths[0]
    if path.suffix.lower() == ".meta":
        kind, graph = "A TensorFlow checkpoint", _parse(path, meta_graph_pb2.MetaGraphDef()).graph_def
    else:
        kind, graph = "A TensorFlow graph", _parse(path, tf.compat.v1.GraphDef())
    _require_nodes(path, graph)
    prefix = files.checkpoint_prefix(paths[1]) if len(paths) > 1 else files.checkpoint_beside(path)
    expected = files.checkpoint_prefix(path) if path.suffix.lower() == ".meta" else path.with_suffix(".ckpt")
    checkpoint = Checkpoint(path.name, graph, prefix or expected)
    return SourceGraph(path.name, kind, inline_calls(graph, list(by_name(graph))), checkpoint.read)


def load_saved_model(folder: Path, asked: str | None) -> SourceGraph:
    path = files.saved_model_file(folder) or folder
    metas = list(_parse(path, saved_model_pb2.SavedModel()).meta_graphs) or [meta_graph_pb2.MetaGraphDef()]
    meta = next((each for each in metas if list(each.meta_info_def.tags) == ["serve"]), metas[0])
    _require_nodes(path, meta.graph_def)
    available = sorted(name for name in meta.signature_def if not name.startswith("__"))
    if not available and meta.HasField("object_graph_def"):
        raise StudioError(
            f"The SavedModel {folder.name} was saved without a signature, so it does not say what to compute.",
            "Save it again with model.export(...), or with the signatures argument of tf.saved_model.save.",
        )
    chosen = choose_signature(folder.name, available, asked)
    signature = meta.signature_def[chosen]
    inputs, outputs = (
        {key: full_name(side[key].name) for key in sorted(side) if side[key].name}
        for side in (signature.inputs, signature.outputs)
    )
    kept = [*inputs.values(), *outputs.values(), meta.saver_def.restore_op_name] if chosen else by_name(meta.graph_def)
    graph = inline_calls(meta.graph_def, list(filter(None, kept)))
    checkpoint = Checkpoint(folder.name, graph, folder / "variables" / "variables")
    return SourceGraph(folder.name, "A SavedModel", graph, checkpoint.read, inputs, outputs, chosen, available)


def inline_calls(graph: GraphDef, kept: list[str]) -> GraphDef:
    """Replace calls with their functions' bodies. Loops and branches stay functions."""
    for node in (*graph.node, *(node for function in graph.library.function for node in function.node_def)):
        node.device = ""
        for key in ("_class", "_lower_using_switch_merge", "_XlaMustCompile", "_noinline"):
            node.attr.pop(key, None)
    if not any(node.op.endswith("PartitionedCall") for node in graph.node):
        return graph
    for function in graph.library.function:
        for key in ("api_implements", "_noinline", "_XlaMustCompile"):
            function.attr.pop(key, None)
    graph = run_grappler(graph, kept, "function")
    for node in graph.node:
        node.attr.pop("_class", None)  # it ties a node to others, which may be cut away
    return graph


def run_grappler(graph: GraphDef, kept: list[str], optimizer: str) -> GraphDef:
    """Run one Grappler pass. It must be one that only rearranges the graph and runs none of it."""
    config = tf.compat.v1.ConfigProto()
    rewriting = config.graph_options.rewrite_options
    rewriting.optimizers.append(optimizer)
    rewriting.min_graph_nodes, rewriting.function_optimization = -1, rewriting.AGGRESSIVE
    meta = meta_graph_pb2.MetaGraphDef(graph_def=graph)
    meta.collection_def["train_op"].node_list.value.extend(kept)
    return tf_optimizer.OptimizeGraph(config, meta)


def _parse(path: Path, message: Any) -> Any:
    try:
        if path.suffix.lower() in (".pbtxt", ".prototxt") or files.is_text_graph(path):
            return text_format.Parse(read_text(path, files.MAX_GRAPH_BYTES), message, allow_unknown_field=True)
        message.ParseFromString(path.read_bytes())
    except text_format.ParseError as error:
        raise StudioError(
            f"{path.name} cannot be read as a TensorFlow text graph: {str(error)[:200]}.",
            "Correct it in a text editor, or choose the model's .pb file.",
        ) from error
    except DecodeError as error:
        raise _not_a_graph(path) from error
    return message


def _require_nodes(path: Path, graph: GraphDef) -> None:
    if not graph.node or not all(node.name and node.op for node in graph.node):
        raise _not_a_graph(path)
    nodes = by_name(graph)
    for node in graph.node:
        if absent := [tensor for tensor in data_inputs(node) if node_name(tensor) not in nodes]:
            raise StudioError(
                f"{path.name} is incomplete: {node.name} reads {absent[0]}, which is not in it.",
                "Copy or download it again.",
            )


def _not_a_graph(path: Path) -> StudioError:
    return StudioError(
        f"{path.name} holds no TensorFlow graph.",
        "If it is an ONNX model, rename it to end in .onnx. If it is from a SavedModel, keep the name saved_model.pb. "
        "Beside a .pb file, a .pbtxt may be only its labels or settings.",
    )

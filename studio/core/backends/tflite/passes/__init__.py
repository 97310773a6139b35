"""Turns a graph as `operators` wrote it into the one that is saved."""

from studio.core.backends.tflite.graph import Graph
from studio.core.backends.tflite.passes import fusion, integers


def optimize(graph: Graph, rounds_tail: bool) -> None:
    """With `rounds_tail`, a last Softmax, Sigmoid or Resize is in integers too, though ONNX has it in float."""
    is_signed = not any(map(integers.has_unsigned_weights, graph.with_bodies()))
    for each in graph.with_bodies():
        each.substitute({})
        fusion.cancel_reshapes(each)
        fusion.fuse_biases(each)
        fusion.fuse_activations(each)
        integers.fuse_integers(each, is_signed, rounds_tail and each is graph)
        fusion.cancel_reshapes(each)
        fusion.drop_flattening(each)
        fusion.write_out_clips(each)

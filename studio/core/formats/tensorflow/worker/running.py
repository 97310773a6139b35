"""Runs a frozen graph that has passed the checks in `safety`."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf

from studio.core.formats.tensorflow.worker.constant_folding import constant_nodes
from studio.core.formats.tensorflow.worker.freezing import placeholder_for
from studio.core.formats.tensorflow.worker.graphs import ancestors, by_name, import_graph, open_session
from studio.core.jobs import StudioError
from studio.core.runtime import Arrays, Parameter

_BATCH_NORM = ("gamma", "beta", "mean", "variance")
_ROLES = {  # of the inputs after the first
    **dict.fromkeys(("Conv2D", "DepthwiseConv2dNative", "MatMul"), ("weight",)),
    **dict.fromkeys(("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"), _BATCH_NORM),
    "BiasAdd": ("bias",),
}


class Runner:
    def __init__(self, path: Path) -> None:
        graph = tf.compat.v1.GraphDef.FromString(path.read_bytes())
        nodes = by_name(graph)
        self._names, self._constants = set(nodes), constant_nodes(ancestors(nodes, nodes))
        self._graph = import_graph(graph)
        self._session = open_session(self._graph)

    def run(self, feeds: Arrays, tensors: Sequence[str]) -> list[np.ndarray]:
        try:
            return [np.asarray(value) for value in self._session.run(list(tensors), self._feed_dict(feeds))]
        except (tf.errors.OpError, ValueError) as error:
            lines = str(error).strip().splitlines()
            reason = next((line for line in reversed(lines[:40]) if "Node:" in line), lines[0])
            raise StudioError(f"TensorFlow reported: {reason.strip()[:300]}", details=str(error)) from error

    def run_layer(self, values: Arrays, tensor: str) -> np.ndarray | None:
        """Run one layer; None if it needs more than `values`, such as the shape of an earlier tensor."""
        try:
            return self.run(values, [tensor])[0]
        except StudioError:
            return None

    def parameters(self, layers: Sequence[str]) -> Iterator[Parameter]:
        """Yield the layers' weights in ONNX's layout."""
        wanted = [
            (operation, role, tensor)
            for operation in (self._graph.get_tensor_by_name(layer).op for layer in layers)
            for role, tensor in zip(_ROLES.get(operation.type, ()), operation.inputs[1:], strict=False)
            if tensor.op.name in self._constants
        ]
        values = self.run({}, [tensor.name for _, _, tensor in wanted])
        for (operation, role, tensor), value in zip(wanted, values, strict=True):
            if operation.type == "DepthwiseConv2dNative":
                value = value.reshape(*value.shape[:2], 1, -1)
            value = value.transpose(3, 2, 0, 1) if value.ndim == 4 else value
            yield Parameter(tensor.name, operation.outputs[0].name, role, value)

    def _feed_dict(self, feeds: Arrays) -> Arrays:
        cut = {name: placeholder_for(name) for name in feeds}
        return {cut[name] if cut[name][:-2] in self._names else name: array for name, array in feeds.items()}

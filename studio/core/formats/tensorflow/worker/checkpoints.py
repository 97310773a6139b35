"""The values of a graph's variables."""

import functools
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from studio.core.formats.tensorflow.worker.graphs import GraphDef, by_name, node_name, skip_identities
from studio.core.jobs import StudioError

_ADVICE = "Put the checkpoint's files in the same folder, or use a frozen graph."


class Checkpoint:
    """Its files are opened when the first variable is read, so a frozen graph needs none."""

    def __init__(self, title: str, graph: GraphDef, prefix: Path) -> None:
        self._title, self._prefix, self._entries = title, prefix, _restored_entries(graph)

    def read(self, variable: str) -> np.ndarray:
        key, slice_spec = self._entries.get(variable, (variable, ""))
        if not self._reader.has_tensor(key):
            raise StudioError(
                f"The checkpoint {self._prefix.name} has no weights for {variable}, which {self._title} needs.",
                "Use the checkpoint that was saved with this graph.",
            )
        try:
            return np.asarray(self._reader.get_tensor(key))[_slices(slice_spec)]
        except (tf.errors.OpError, IndexError, RuntimeError) as error:
            raise self._damaged(error) from error

    @functools.cached_property
    def _reader(self) -> Any:
        name, folder = self._prefix.name, self._prefix.parent
        siblings = [path.name for path in folder.iterdir()] if folder.is_dir() else []
        missing = [f"{name}.index"] * (f"{name}.index" not in siblings)
        missing += [f"{name}.data-00000-of-00001"] * (not any(other.startswith(f"{name}.data-") for other in siblings))
        if missing and not self._prefix.is_file():  # the first checkpoints were one file
            raise StudioError(
                f"{self._title} is a graph without its weights: {' and '.join(missing)} "
                f"{'are' if missing[1:] else 'is'} missing from {folder}.",
                _ADVICE,
            )
        try:
            return tf.compat.v1.train.NewCheckpointReader(str(self._prefix))
        except (tf.errors.OpError, RuntimeError, ValueError) as error:
            raise self._damaged(error) from error

    def _damaged(self, error: Exception) -> StudioError:
        message = f"The checkpoint {self._prefix.name} of {self._title} is damaged or incomplete."
        return StudioError(message, "Copy or download all its files again.", str(error))


def _restored_entries(graph: GraphDef) -> dict[str, tuple[str, str]]:
    """Map each variable to the checkpoint key and slice that the graph's own restore nodes would assign to it."""
    nodes, entries = by_name(graph), {}

    @functools.cache
    def texts(tensor: str) -> list[str]:
        return [text.decode() for text in tf.make_ndarray(nodes[node_name(tensor)].attr["value"].tensor).ravel()]

    for node in graph.node:
        if node.op in ("Assign", "AssignVariableOp"):
            variable, value = (skip_identities(nodes, tensor) for tensor in node.input[:2])
            source, position = nodes[node_name(value)], int(value.partition(":")[2])
            if source.op in ("RestoreV2", "RestoreSlice"):
                keys, parts = (texts(skip_identities(nodes, tensor)) for tensor in source.input[1:3])
                entries[node_name(variable)] = keys[position], parts[position]
    return entries


def _slices(slice_spec: str) -> Any:
    """Parse a slice spec: the full shape, then "start,length" or "-" for each axis, as in "10 4 0,5:-"."""
    extents = [extent.partition(",") for extent in slice_spec.rpartition(" ")[2].split(":") if extent]
    return (*(slice(int(start), int(start) + int(size)) if size else slice(None) for start, _, size in extents), ...)

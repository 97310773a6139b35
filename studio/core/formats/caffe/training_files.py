"""Finds a deploy file's preprocessing, which it does not record, in the training prototxt beside it."""

import contextlib
import re
from pathlib import Path

from studio.core.formats.caffe.dialects import needs_weights
from studio.core.formats.caffe.network import Network, read_network
from studio.core.formats.caffe.preprocessing import training_preprocessing
from studio.core.formats.caffe.prototxt import Message
from studio.core.jobs import StudioError
from studio.core.model.io.file_checks import read_head

_DATA_LAYER = re.compile(rb"(transform|data)_param")
_MAX_CANDIDATES = 40


def transform_beside(deploy: Path, network: Network) -> tuple[Path, Message] | None:
    """Return the training file and its transform; None unless this network has such files and they all agree."""
    wanted, found = _weighted_layers(network), {}
    siblings = sorted(path for path in deploy.parent.iterdir() if ".prototxt" in path.name.lower() and path != deploy)
    for path in siblings[:_MAX_CANDIDATES] if wanted else ():
        with contextlib.suppress(StudioError, OSError):  # such as a solver
            other = read_network(path) if _DATA_LAYER.search(read_head(path)) else None
            if other and other.is_training and wanted <= _weighted_layers(other):
                found[path] = other.transform, training_preprocessing(other.transform, path.parent)
    if not found:
        return None
    path, (transform, record) = next(iter(found.items()))
    return (path, transform) if all(rival == record for _, rival in found.values()) else None


def _weighted_layers(network: Network) -> set[tuple[str, str, str]]:
    weighted = filter(needs_weights, network.layers)
    return {(layer.name, layer.kind, str(layer.settings.fields.get("num_output"))) for layer in weighted}

"""Finds how pictures were prepared for a deploy file, which does not say, in the training file beside it."""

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
_MOST_TRIED = 40


def transform_beside(deploy: Path, network: Network) -> tuple[Path, Message] | None:
    """None unless the folder has training files of this very network, and they all agree."""
    wanted, found = _learned_layers(network), {}
    beside = sorted(path for path in deploy.parent.iterdir() if ".prototxt" in path.name.lower() and path != deploy)
    for path in beside[:_MOST_TRIED] if wanted else ():
        with contextlib.suppress(StudioError, OSError):  # such as a solver
            other = read_network(path) if _DATA_LAYER.search(read_head(path)) else None
            if other and other.is_training and wanted <= _learned_layers(other):
                found[path] = other.transform, training_preprocessing(other.transform, path.parent)
    if not found:
        return None
    path, (transform, record) = next(iter(found.items()))
    return (path, transform) if all(rival == record for _, rival in found.values()) else None


def _learned_layers(network: Network) -> set[tuple[str, str, str]]:
    learned = filter(needs_weights, network.layers)
    return {(layer.name, layer.kind, str(layer.settings.fields.get("num_output"))) for layer in learned}

"""Outputs whose size depends on the data. A library gives each at its largest, and counts of how much is used."""

from collections.abc import Mapping

import numpy as np

from studio.core.backends.library.manifest import ModelEntry
from studio.core.runtime import Arrays


def used_part(array: np.ndarray, counts: Mapping[int, np.ndarray]) -> np.ndarray:
    for axis, count in counts.items():
        array = array[(slice(None),) * axis + (slice(count.item()),)]
    return array


def without_padding(model: ModelEntry, outputs: Arrays) -> Arrays:
    """The library's outputs as the model gives them."""
    return {
        entry.name: used_part(outputs[entry.name], {at: outputs[name] for at, name in (entry.counts or {}).items()})
        for entry in model.own_outputs
    }


def with_padding(model: ModelEntry, outputs: Arrays) -> Arrays:
    """The reverse."""
    padded = dict(outputs)
    for entry in (entry for entry in model.outputs if entry.counts):
        array = outputs[entry.name]
        padded[entry.name] = np.pad(
            array, [(0, most - size) for most, size in zip(entry.shape, array.shape, strict=True)]
        )
        padded |= {name: np.array([array.shape[axis]]) for axis, name in (entry.counts or {}).items()}
    return padded

"""Where to end a network so as to leave out the layers that cannot be converted."""

from collections.abc import Collection, Sequence

from studio.core.runtime import Layer

_MAX_SUGGESTED = 8


def last_tensors_before(refused: Collection[str], layers: Sequence[Layer], outputs: Sequence[str]) -> list[str]:
    """Return the last tensors before the nodes named in `refused`; empty if there are too many to be of use."""
    kept: set[str] = set()
    blocked: set[str] = set()
    ends: list[str] = []
    for layer in layers:
        if layer.node in refused or not blocked.isdisjoint(layer.inputs):
            blocked.add(layer.name)
            ends += layer.inputs
        else:
            kept.add(layer.name)
    ends = [name for name in dict.fromkeys([*ends, *outputs]) if name in kept]
    return ends if len(ends) <= _MAX_SUGGESTED else []


def cutting_advice(ends: Sequence[str]) -> str:
    flags = " ".join(f"--output {name}" for name in ends or ["NAME"])
    return f"To convert the part before them, choose its last tensors as the outputs ({flags})."

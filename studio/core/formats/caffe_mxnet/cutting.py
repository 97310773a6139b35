"""Where to end a network so as to leave out the layers that cannot be converted."""

from collections.abc import Collection, Sequence

from studio.core.runtime import Layer

_MOST_NAMED = 8


def last_tensors_before(refused: Collection[str], layers: Sequence[Layer], outputs: Sequence[str]) -> list[str]:
    """`refused` names the layers' nodes. Empty where there are too many tensors to be of use."""
    kept: set[str] = set()
    lost: set[str] = set()
    ends: list[str] = []
    for layer in layers:
        if layer.node in refused or not lost.isdisjoint(layer.inputs):
            lost.add(layer.name)
            ends += layer.inputs
        else:
            kept.add(layer.name)
    ends = [name for name in dict.fromkeys([*ends, *outputs]) if name in kept]
    return ends if len(ends) <= _MOST_NAMED else []


def cutting_advice(ends: Sequence[str]) -> str:
    flags = " ".join(f"--output {name}" for name in ends or ["NAME"])
    return f"To convert the part before them, choose its last tensors as the outputs ({flags})."

"""Matches tensor names across frameworks."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

_ADDED = re.compile(r"^serving_default_|:0$|_quantized$|(_fwd)?_output$")


def normalize(name: str) -> str:
    """Remove what TensorFlow, MXNet and quantizers add to a name or change in it."""
    return re.sub(r"[-/.]", "_", _ADDED.sub("", name))


def by_name(these: Iterable[str], those: Iterable[str]) -> dict[str, str]:
    """Match equal names, then names that are equal once normalized."""
    others = dict.fromkeys(those)
    mine = list(these)
    found = {name: name for name in mine if name in others}
    left = [name for name in mine if name not in found]
    candidates = [name for name in others if name not in found]
    counts = Counter(map(normalize, left)) + Counter(map(normalize, candidates))
    normalized = {normalize(name): name for name in candidates}
    return found | {
        name: normalized[normalize(name)]
        for name in left
        if normalize(name) in normalized and counts[normalize(name)] == 2
    }


def by_name_or_place(these: Sequence[str], those: Sequence[str]) -> dict[str, str]:
    found = by_name(these, those)
    left, candidates = (
        [name for name in these if name not in found],
        [name for name in those if name not in found.values()],
    )
    return found | (dict(zip(left, candidates, strict=True)) if len(left) == len(candidates) else {})

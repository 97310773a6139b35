"""Matches tensor names across frameworks."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

_ADDED = re.compile(r"^serving_default_|:0$|_quantized$|(_fwd)?_output$")


def plain(name: str) -> str:
    """Remove what TensorFlow, MXNet and quantizers add to a name or change in it."""
    return re.sub(r"[-/.]", "_", _ADDED.sub("", name))


def by_name(these: Iterable[str], those: Iterable[str]) -> dict[str, str]:
    """Match equal names, then names that are equal once normalized."""
    others = dict.fromkeys(those)
    mine = list(these)
    found = {name: name for name in mine if name in others}
    left = [name for name in mine if name not in found]
    offered = [name for name in others if name not in found]
    counts = Counter(map(plain, left)) + Counter(map(plain, offered))
    plainly = {plain(name): name for name in offered}
    return found | {name: plainly[plain(name)] for name in left if plain(name) in plainly and counts[plain(name)] == 2}


def by_name_or_place(these: Sequence[str], those: Sequence[str]) -> dict[str, str]:
    found = by_name(these, those)
    left, offered = (
        [name for name in these if name not in found],
        [name for name in those if name not in found.values()],
    )
    return found | (dict(zip(left, offered, strict=True)) if len(left) == len(offered) else {})

"""Pairs layers by a fingerprint of their values, where names and structure fail."""

from collections import defaultdict

import numpy as np

from studio.core.jobs import report
from studio.core.runtime.engine import Arrays, Engine

_TOLERANCE = 2e-4


def pair_by_value(
    a: Engine, feeds_a: Arrays, mine: list[str], b: Engine, feeds_b: Arrays, theirs: list[str]
) -> dict[str, str]:
    """Fingerprints do not depend on layout, and are taken of each side in turn so that no tensor is kept."""
    report("Pairing layers by their values")
    candidates: dict[int, dict[str, np.ndarray]] = defaultdict(dict)
    for name, value in b.trace(feeds_b, theirs):
        if (fingerprint := _fingerprint(value)) is not None:
            candidates[value.size][name] = fingerprint
    found = {}
    for name, value in a.trace(feeds_a, mine):
        if (fingerprint := _fingerprint(value)) is None:
            continue
        scale = fingerprint[[1, 1, 2, 2]] * _TOLERANCE
        alike = (other for other, its in candidates[value.size].items() if np.all(np.abs(its - fingerprint) <= scale))
        if (partner := next(alike, None)) is not None:
            found[name] = partner
            del candidates[value.size][partner]
    return found


def _fingerprint(value: np.ndarray) -> np.ndarray | None:
    """Mean, root mean square, range and largest value; None where those say too little."""
    if value.dtype.kind != "f" or value.size < 2 or not 0 < (spread := float(value.max()) - float(value.min())) < 1e15:
        return None
    values = value.astype(np.float32, copy=False)
    return np.array([values.mean(), np.sqrt(np.square(values).mean()), spread, values.max()])

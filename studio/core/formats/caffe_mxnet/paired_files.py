"""Finds the other file of a pair, in the folder of the one that was named."""

import itertools
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from studio.core.formats.base import AmbiguousPair
from studio.core.jobs import StudioError

# The fraction of the network's weights that the weights file has, and a tie-breaking priority of the description.
Fit = tuple[float, int]

_MIN_COVERAGE = 0.5  # below this fraction, a file of another name is taken to be another model's
_MAX_CANDIDATES = 40


def stem_of(path: Path) -> str:
    """Return the file name without its suffixes, or the epoch or iteration that MXNet and Caffe append."""
    return re.sub(
        r"(-symbol)?\.json$|(-\d+)?\.params$|(_iter_\d+)?\.caffemodel$|\.prototxt(\.txt)?$", "", path.name.lower()
    )


def find_partner(named: Path, candidates: Sequence[Path], fit: Callable[[Path], Fit]) -> Path | None:
    """Return the candidate that fits best. Among snapshots of one training run, that is the last."""
    ranks = {}
    by_similarity = sorted(candidates, key=lambda path: (_common_words(named, path), _numbers(path)))
    for candidate in by_similarity[-_MAX_CANDIDATES:]:
        same_stem = stem_of(candidate) == stem_of(named)
        try:
            coverage, priority = fit(candidate)
        except StudioError:
            # A damaged file that is evidently the partner is chosen, so that reading it says what is wrong.
            coverage, priority = 0.0, -1
            same_stem = same_stem or len(candidates) == 1
        if same_stem or coverage > _MIN_COVERAGE:
            ranks[candidate] = (same_stem, coverage, priority, _common_words(named, candidate))
    best = [candidate for candidate, rank in ranks.items() if rank == max(ranks.values())]
    if len({stem_of(candidate) for candidate in best}) > 1:
        error = AmbiguousPair(
            f"{named.name} goes equally well with {' and with '.join(sorted(path.name for path in best))}.",
            "Name both files of the model; in the window, choose or drop the two together.",
        )
        error.named, error.partners = named, sorted(best)
        raise error
    return max(best, key=_numbers, default=None)


def _common_words(named: Path, other: Path) -> int:
    """Count the whole words that both names start with."""
    pairs = zip(*(re.findall(r"[^\W_]+", stem_of(path)) for path in (named, other)), strict=False)
    return len(list(itertools.takewhile(lambda words: words[0] == words[1], pairs)))


def _numbers(path: Path) -> list[int]:
    return [int(number) for number in re.findall(r"[0-9]+", path.name)]

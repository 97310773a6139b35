"""Finds the other file of a pair, in the folder of the one that was named."""

import itertools
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from studio.core.formats.base import AmbiguousPair
from studio.core.jobs import StudioError

# The share of the network's weights that the weights file has, and how much the description is to be preferred.
Fit = tuple[float, int]

_ENOUGH = 0.5  # below this share, a file of another name is taken to be another model's
_MOST_TRIED = 40


def stem_of(path: Path) -> str:
    """The name without its suffixes, nor what MXNet and Caffe add to it."""
    return re.sub(
        r"(-symbol)?\.json$|(-\d+)?\.params$|(_iter_\d+)?\.caffemodel$|\.prototxt(\.txt)?$", "", path.name.lower()
    )


def find_partner(named: Path, candidates: Sequence[Path], fit: Callable[[Path], Fit]) -> Path | None:
    """The candidate that fits best. Of snapshots of one training run, that is the last."""
    ranks = {}
    for candidate in sorted(candidates, key=lambda path: (_likeness(named, path), _numbers(path)))[-_MOST_TRIED:]:
        same_stem = stem_of(candidate) == stem_of(named)
        try:
            share, preference = fit(candidate)
        except StudioError:
            # A damaged file that is evidently the partner is chosen, so that reading it says what is wrong.
            share, preference = 0.0, -1
            same_stem = same_stem or len(candidates) == 1
        if same_stem or share > _ENOUGH:
            ranks[candidate] = (same_stem, share, preference, _likeness(named, candidate))
    best = [candidate for candidate, rank in ranks.items() if rank == max(ranks.values())]
    if len({stem_of(candidate) for candidate in best}) > 1:
        error = AmbiguousPair(
            f"{named.name} goes equally well with {' and with '.join(sorted(path.name for path in best))}.",
            "Name both files of the model; in the window, choose or drop the two together.",
        )
        error.named, error.partners = named, sorted(best)
        raise error
    return max(best, key=_numbers, default=None)


def _likeness(named: Path, other: Path) -> int:
    """The number of whole words with which both names start."""
    pairs = zip(*(re.findall(r"[^\W_]+", stem_of(path)) for path in (named, other)), strict=False)
    return len(list(itertools.takewhile(lambda words: words[0] == words[1], pairs)))


def _numbers(path: Path) -> list[int]:
    return [int(number) for number in re.findall(r"[0-9]+", path.name)]

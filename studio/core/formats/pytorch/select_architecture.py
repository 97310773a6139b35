"""Selects the weights and the architecture to convert, or explains why the user must choose."""

import difflib
import re
from dataclasses import dataclass

from studio.core.formats.pytorch.architecture_index import (
    Architecture,
    Candidate,
    ShapeMatches,
    architectures,
    find_by_name,
    group_aliases,
    match_shapes,
)
from studio.core.formats.pytorch.checkpoint import Checkpoint, Shapes, WeightSet, shapes_of
from studio.core.formats.pytorch.hints import Hints
from studio.core.formats.pytorch.options import argument_texts
from studio.core.jobs import StudioError

_TRANSFORMERS_NAME = re.compile(r"(encoder|decoder|transformer|model)\.(layers?|h|block|stages)\.\d|word_embeddings\.")
_NEEDS_FOLDER = (
    "They look like those of a Hugging Face model, which needs its config.json. Put that in one folder with the "
    "weights, named model.safetensors or pytorch_model.bin, and choose the folder."
)


@dataclass(frozen=True)
class Recognition:
    """The architectures that a set of weights may belong to."""

    candidates: list[Candidate]  # the commonest first
    shapes: Shapes  # without the prefix
    is_named: bool = False  # the checkpoint itself names the one candidate
    near_miss: str = ""


def choose_weights(checkpoint: Checkpoint, key: str | None) -> WeightSet:
    if key:
        return checkpoint.set_named(key)
    first, *others = checkpoint.default_sets()
    if others:
        raise StudioError(
            f"{checkpoint.title} holds several sets of weights: {', '.join(found.key for found in (first, *others))}.",
            f"Say which one to convert, as in --weights-key {first.key}.",
        )
    return first


def recognise_architecture(weights: WeightSet, hints: Hints) -> Recognition:
    unwrapped = [shapes_of(tensors) for _, tensors in weights.strip_prefixes()]
    results = [(match_shapes(shapes), shapes) for shapes in unwrapped]
    found, shapes = max(results, key=lambda pair: (*map(bool, vars(pair[0]).values()), -len(next(iter(pair[1]), ""))))
    # A name in the checkpoint counts only where the weights confirm it, or its saved arguments explain why not.
    plausible = {entry.body for entry in found.fits or found.other_sizes}
    for name in hints.names:
        stated = group_aliases([entry for entry in find_by_name(name) if entry.body in plausible or hints.arguments])
        if len(stated) == 1 and (found.fits or hints.arguments or hints.size):
            return Recognition(stated, shapes, is_named=True)
    return Recognition(group_aliases(found.fits), shapes, near_miss="" if found.fits else _near_miss(found, weights))


def _near_miss(found: ShapeMatches, weights: WeightSet) -> str:
    if found.other_head:
        return f"They are those of {found.other_head[0].name} with a head of another design."
    if found.other_sizes:
        names = ", ".join(entry.name for entry in found.other_sizes[:3])
        return (
            f"Their names are those of {names}, but some sizes differ, as after training on pictures of another size."
        )
    if any(map(_TRANSFORMERS_NAME.search, weights.tensors)):
        return _NEEDS_FOLDER
    return ""


def choose_architecture(
    title: str, recognition: Recognition, name: str | None, arguments: dict[str, str]
) -> Architecture:
    candidates = _named_candidates(name, recognition.shapes, arguments) if name else recognition.candidates
    if not candidates:
        raise StudioError(
            f"The weights in {title} match no architecture of timm or torchvision. {recognition.near_miss}".strip(),
            "For a network of your own, choose the Python file that defines it: --arch FILE.py:CALLABLE.",
        )
    if len(candidates) > 1:
        lines = "\n".join(
            f"  {_flags(entry.architecture)}: {describe_candidate(entry, candidates)}" for entry in candidates
        )
        raise StudioError(
            f"The weights in {title} fit {len(candidates)} architectures that give different answers, and the file "
            "does not say which it was trained as.",
            f"Add the one that it was:\n{lines}",
        )
    return candidates[0].architecture


def describe_candidate(candidate: Candidate, among: list[Candidate]) -> str:
    difference = "the common one" if candidate is among[0] else candidate.architecture.differs or "another variant"
    aliases = ", ".join(alias.name for alias in candidate.aliases)
    return f"{difference} (the same network as {aliases})" if aliases else difference


def _flags(entry: Architecture) -> str:
    return " --arg ".join([f"--arch {entry.name}", *argument_texts(entry.arguments)])


def _named_candidates(name: str, shapes: Shapes, arguments: dict[str, str]) -> list[Candidate]:
    entries = find_by_name(name)
    if not entries:
        known = [entry.name for entry in architectures()]
        similar = difflib.get_close_matches(name if ":" in name else f"timm:{name}", list(dict.fromkeys(known)))
        raise StudioError(
            f"There is no architecture called {name!r}.",
            f"Did you mean {' or '.join(similar)}?"
            if similar
            else "Write timm:NAME, torchvision:NAME or FILE.py:CALLABLE.",
        )
    asked = [
        entry
        for entry in entries
        if all(arguments.get(key, value).lower() == value.lower() for key, value in entry.arguments.items())
    ]
    bodies = {entry.body for entry in match_shapes(shapes).fits}
    # If none fits, the first is built all the same, so that loading it can say what is wrong.
    return group_aliases([entry for entry in asked if entry.body in bodies] or (asked or entries)[:1])

"""Finds the weights in a checkpoint, whatever they are wrapped in."""

import functools
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from studio.core.formats.pytorch.containers import Kind, damaged, read_saved
from studio.core.formats.pytorch.pickles import StandIn, fields_of, plain
from studio.core.formats.pytorch.tensors import SavedTensor
from studio.core.jobs import StudioError
from studio.core.model import WeightFile

Tensors = dict[str, SavedTensor]
Shapes = dict[str, tuple[int, ...]]

DEEPEST_WRAPPER = 6
DEEPEST_MODULE = 64
MOST_MODULES = 200_000
TOP_LEVEL = "."

_USUAL_KEY = re.compile(r"(model|net|network|module)?_?(state|state_dict|weights|params)?", re.IGNORECASE)
_AVERAGED = re.compile(r"(^|[^a-z])(ema|swa)($|[^a-z])|averaged", re.IGNORECASE)
_TRAINING_STATE = re.compile(r"optim|(^|_)opt($|_)|sched|scaler|rng|random|callbacks|loops|^amp$", re.IGNORECASE)
_TRAINING_MODULE = re.compile(r".*(loss|criterion|metric|accuracy).*|n_averaged|initted|step", re.IGNORECASE)
_WRAPPER_ANYWHERE = re.compile(r"(?<![^.])(_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\.")
_OLD_DENSENET = re.compile(r"(denselayer\d+\.(?:norm|conv))\.([12]\.)")
_COUNTERS = ("num_batches_tracked", "total_ops", "total_params")


def is_counter(key: str) -> bool:
    """Counters are kept by training and by profilers. They come and go between versions, and change no result."""
    return key.rpartition(".")[2] in _COUNTERS


@dataclass(frozen=True)
class WeightSet:
    key: str  # where it lies in the checkpoint, as in "state_dict" or "state_dict/ema"
    tensors: Tensors
    unusual: bool = False  # never taken unasked, such as one branch of a set that holds other layers too

    @property
    def is_averaged(self) -> bool:
        return bool(_AVERAGED.search(self.key))

    @property
    def weight_count(self) -> int:
        return sum(tensor.size for name, tensor in self.tensors.items() if not is_counter(name))

    def unwrappings(self) -> Iterator[tuple[str, Tensors]]:
        """The tensors with none, then more and more, of their common prefix taken off; and that prefix."""
        tensors = {
            _OLD_DENSENET.sub(r"\1\2", _WRAPPER_ANYWHERE.sub("", name)): tensor
            for name, tensor in self.tensors.items()
            if not is_counter(name)
        }
        common = _common_modules(list(tensors))
        for depth in range(len(common) + 1):
            prefix = "".join(f"{part}." for part in common[:depth])
            yield prefix, {name.removeprefix(prefix): tensor for name, tensor in tensors.items()}


@dataclass(frozen=True)
class Checkpoint:
    title: str
    kind: Kind
    root: Any
    sets: list[WeightSet]  # the likeliest first
    graph: Any = None

    def usual_sets(self) -> list[WeightSet]:
        """The sets that could be meant when none is named. More than one means that the user must choose."""
        whole = [found for found in self.sets if not found.unusual]
        trained = [found for found in whole if not found.is_averaged] or whole
        return [found for found in trained if _has_usual_key(found)] or trained

    def set_named(self, key: str) -> WeightSet:
        for found in self.sets:
            if found.key.lower() == key.strip().lower():
                return found
        raise StudioError(
            f"{self.title} has no weights called {key!r}.", f"It holds: {', '.join(found.key for found in self.sets)}."
        )


def _common_modules(names: list[str]) -> list[str]:
    levels = zip(*(name.split(".", DEEPEST_MODULE)[:-1] for name in names), strict=False)
    return [level[0] for level in itertools.takewhile(lambda level: len(set(level)) == 1, levels)]


def shapes_of(tensors: Tensors) -> Shapes:
    return {name: tensor.shape for name, tensor in tensors.items()}


def open_checkpoint(path: Path) -> Checkpoint:
    """Reads the names and shapes, but not the weights."""
    return _open(WeightFile.at(path), path.name)


@functools.lru_cache(maxsize=2)
def _open(file: WeightFile, title: str) -> Checkpoint:
    saved = read_saved(file, title)
    search = _Search(title, saved.kind == "TorchScript")
    sets = [part for found in search.sets_in(saved.root, ()) for part in _branches(found)]
    if not sets and saved.kind == "checkpoint":
        raise StudioError(f"{title} holds no weights.", "Choose the file that the model's state_dict was saved in.")
    try:
        whole = all(tensor.is_whole for found in sets for tensor in found.tensors.values())
    except (AttributeError, TypeError, ValueError):
        whole = False
    if not whole:
        raise damaged(title)
    sets.sort(key=lambda found: (found.unusual, found.is_averaged, not _has_usual_key(found), -found.weight_count))
    return Checkpoint(title, saved.kind, saved.root, sets, saved.graph)


def _has_usual_key(found: WeightSet) -> bool:
    return all(_USUAL_KEY.fullmatch(part) for part in found.key.split("/"))


class _Search:
    def __init__(self, title: str, scripted: bool) -> None:
        self._title, self._scripted = title, scripted
        self._seen: set[int] = set()
        self._modules_left = MOST_MODULES

    def sets_in(self, value: Any, path: tuple[str, ...]) -> Iterator[WeightSet]:
        if (
            id(value) in self._seen
            or len(path) > DEEPEST_WRAPPER
            or not isinstance(value, dict | list | tuple | StandIn)
        ):
            return
        self._seen.add(id(value))
        fields = dict(enumerate(value)) if isinstance(value, list | tuple) else fields_of(value)
        inner: list[WeightSet] = []
        if self._scripted or "_modules" in fields:
            tensors = dict(self._module_tensors(fields, ()))
        else:
            tensors = _named_tensors(fields)
            for name, item in fields.items():
                if isinstance(name, str | int) and not _TRAINING_STATE.search(str(name)):
                    inner += self.sets_in(item, (*path, str(name)))
        # A score saved as a tensor beside the weights is not a set of its own.
        if any("." in name for name in tensors) or (not inner and any(t.size > 1 for t in tensors.values())):
            yield WeightSet("/".join(path) or TOP_LEVEL, tensors)
        yield from inner

    def _module_tensors(self, fields: dict[Any, Any], path: tuple[str, ...]) -> Iterator[tuple[str, SavedTensor]]:
        """What `state_dict` would give for a module that was pickled whole."""
        self._modules_left -= 1
        if len(path) > DEEPEST_MODULE or self._modules_left < 0:
            raise StudioError(
                f"{self._title} holds a model of over {MOST_MODULES:,} modules, or nested over {DEEPEST_MODULE} deep.",
                "Ask for a copy with only the model's state_dict.",
            )
        if self._scripted:
            own, children = fields, {name: item for name, item in fields.items() if isinstance(item, StandIn)}
        else:
            own = {**fields_of(fields.get("_parameters")), **fields_of(fields.get("_buffers"))}
            children = fields_of(fields.get("_modules"))
        unsaved = fields.get("_non_persistent_buffers_set")
        for name, tensor in _named_tensors(own).items():
            if not isinstance(unsaved, list | set) or name not in unsaved:
                yield ".".join((*path, name)), tensor
        for name, child in children.items():
            if isinstance(name, str):
                yield from self._module_tensors(fields_of(child), (*path, name))


def _named_tensors(fields: dict[Any, Any]) -> Tensors:
    named = ((name, plain(item)) for name, item in fields.items() if isinstance(name, str))
    return {name: item for name, item in named if isinstance(item, SavedTensor)}


def _branches(whole: WeightSet) -> list[WeightSet]:
    """Lightning and its like save the model, its running average and the loss under prefixes of one set."""
    branches: dict[str, Tensors] = {}
    for name, tensor in whole.tensors.items():
        first, _, rest = name.partition(".")
        branches.setdefault(first, {})[rest or first] = tensor
    if len(branches) == 1:
        return [whole]
    under = "" if whole.key == TOP_LEVEL else f"{whole.key}/"
    averaged = [name for name, tensors in branches.items() if _AVERAGED.search(name) and len(tensors) > 1]
    others = [name for name in branches if name not in averaged and not _TRAINING_MODULE.fullmatch(name)]
    # A layer can be called "ema" too; an average has as many tensors as the model that it follows.
    if len(others) == 1 and all(len(branches[name]) * 2 >= len(branches[others[0]]) for name in averaged):
        model = WeightSet(whole.key, {f"{others[0]}.{name}": t for name, t in branches[others[0]].items()})
        averages = [part for name in averaged for part in _branches(WeightSet(under + name, branches[name]))[:1]]
        if "." in next(name for name in whole.tensors if name.startswith(others[0])):
            return [model, *averages, WeightSet(f"{under}all", whole.tensors, unusual=True)]
    parts = [name for name in branches if _USUAL_KEY.fullmatch(name) or name in averaged]
    return [whole, *(WeightSet(under + name, branches[name], unusual=True) for name in parts)]

"""Finds the weights in a checkpoint, whatever they are wrapped in."""

import functools
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from studio.core.formats.pytorch.containers import Kind, damaged, read_container
from studio.core.formats.pytorch.pickles import Stub, fields_of, unwrap
from studio.core.formats.pytorch.tensors import SavedTensor
from studio.core.formats.pytorch.torchvision_detectors import current_names
from studio.core.jobs import StudioError
from studio.core.model import WeightFile

Tensors = dict[str, SavedTensor]
Shapes = dict[str, tuple[int, ...]]

MAX_WRAPPER_DEPTH = 6
MAX_MODULE_DEPTH = 64
MAX_MODULES = 200_000
TOP_LEVEL = "."

_STANDARD_KEY = re.compile(r"(model|net|network|module)?_?(state|state_dict|weights|params)?", re.IGNORECASE)
_AVERAGED = re.compile(r"(^|[^a-z])(ema|swa)($|[^a-z])|averaged", re.IGNORECASE)
_TRAINING_STATE = re.compile(r"optim|(^|_)opt($|_)|sched|scaler|rng|random|callbacks|loops|^amp$", re.IGNORECASE)
_TRAINING_MODULE = re.compile(r".*(loss|criterion|metric|accuracy).*|n_averaged|initted|step", re.IGNORECASE)
_WRAPPER_ANYWHERE = re.compile(r"(?<![^.])(_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\.")
_OLD_DENSENET = re.compile(r"(denselayer\d+\.(?:norm|conv))\.([12]\.)")
_COUNTERS = ("num_batches_tracked", "total_ops", "total_params")


def is_counter(key: str) -> bool:
    """Whether it is a counter of training or a profiler. These differ between versions and affect no result."""
    return key.rpartition(".")[2] in _COUNTERS


@dataclass(frozen=True)
class WeightSet:
    key: str  # where it lies in the checkpoint, as in "state_dict" or "state_dict/ema"
    tensors: Tensors
    opt_in: bool = False  # used only if named, such as one branch of a set that holds other layers too

    @property
    def is_averaged(self) -> bool:
        return bool(_AVERAGED.search(self.key))

    @property
    def weight_count(self) -> int:
        return sum(tensor.size for name, tensor in self.tensors.items() if not is_counter(name))

    def strip_prefixes(self) -> Iterator[tuple[str, Tensors]]:
        """Yield each prefix that all the names share, shortest first, with the tensors stripped of it."""
        tensors = {
            _OLD_DENSENET.sub(r"\1\2", _WRAPPER_ANYWHERE.sub("", name)): tensor
            for name, tensor in self.tensors.items()
            if not is_counter(name)
        }
        common = _common_modules(list(tensors))
        # A network of the user's own may still have the old names, so both are offered.
        namings = dict.fromkeys((tuple(tensors), tuple(current_names(tensors))))
        for depth in range(len(common) + 1):
            prefix = "".join(f"{part}." for part in common[:depth])
            for names in namings:
                yield prefix, {name.removeprefix(prefix): t for name, t in zip(names, tensors.values(), strict=True)}


@dataclass(frozen=True)
class Checkpoint:
    title: str
    kind: Kind
    root: Any
    sets: list[WeightSet]  # the likeliest first
    graph: Any = None

    def default_sets(self) -> list[WeightSet]:
        """Return the sets that could be meant when none is named. With more than one, the user must choose."""
        whole = [found for found in self.sets if not found.opt_in]
        trained = [found for found in whole if not found.is_averaged] or whole
        return [found for found in trained if _has_standard_key(found)] or trained

    def set_named(self, key: str) -> WeightSet:
        for found in self.sets:
            if found.key.lower() == key.strip().lower():
                return found
        raise StudioError(
            f"{self.title} has no weights called {key!r}.", f"It holds: {', '.join(found.key for found in self.sets)}."
        )


def _common_modules(names: list[str]) -> list[str]:
    levels = zip(*(name.split(".", MAX_MODULE_DEPTH)[:-1] for name in names), strict=False)
    return [level[0] for level in itertools.takewhile(lambda level: len(set(level)) == 1, levels)]


def shapes_of(tensors: Tensors) -> Shapes:
    return {name: tensor.shape for name, tensor in tensors.items()}


def open_checkpoint(path: Path) -> Checkpoint:
    """Read the names and shapes, but not the weights."""
    return _open(WeightFile.at(path), path.name)


@functools.lru_cache(maxsize=2)
def _open(file: WeightFile, title: str) -> Checkpoint:
    saved = read_container(file, title)
    search = _WeightFinder(title, saved.kind == "TorchScript")
    sets = [part for found in search.sets_in(saved.root, ()) for part in _split_set(found)]
    if not sets and saved.kind == "checkpoint":
        raise StudioError(f"{title} holds no weights.", "Choose the file that the model's state_dict was saved in.")
    try:
        is_intact = all(tensor.in_bounds for found in sets for tensor in found.tensors.values())
    except (AttributeError, TypeError, ValueError):
        is_intact = False
    if not is_intact:
        raise damaged(title)
    sets.sort(key=lambda found: (found.opt_in, found.is_averaged, not _has_standard_key(found), -found.weight_count))
    return Checkpoint(title, saved.kind, saved.root, sets, saved.graph)


def _has_standard_key(found: WeightSet) -> bool:
    return all(_STANDARD_KEY.fullmatch(part) for part in found.key.split("/"))


class _WeightFinder:
    def __init__(self, title: str, scripted: bool) -> None:
        self._title, self._scripted = title, scripted
        self._seen: set[int] = set()
        self._modules_left = MAX_MODULES

    def sets_in(self, value: Any, path: tuple[str, ...]) -> Iterator[WeightSet]:
        if (
            id(value) in self._seen
            or len(path) > MAX_WRAPPER_DEPTH
            or not isinstance(value, dict | list | tuple | Stub)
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
        """Yield what `state_dict` would return for a module that was pickled whole."""
        self._modules_left -= 1
        if len(path) > MAX_MODULE_DEPTH or self._modules_left < 0:
            raise StudioError(
                f"{self._title} holds a model of over {MAX_MODULES:,} modules, or nested over {MAX_MODULE_DEPTH} deep.",
                "Ask for a copy with only the model's state_dict.",
            )
        if self._scripted:
            own, children = fields, {name: item for name, item in fields.items() if isinstance(item, Stub)}
        else:
            own = {**fields_of(fields.get("_parameters")), **fields_of(fields.get("_buffers"))}
            children = fields_of(fields.get("_modules"))
        non_persistent = fields.get("_non_persistent_buffers_set")
        for name, tensor in _named_tensors(own).items():
            if not isinstance(non_persistent, list | set) or name not in non_persistent:
                yield ".".join((*path, name)), tensor
        for name, child in children.items():
            if isinstance(name, str):
                yield from self._module_tensors(fields_of(child), (*path, name))


def _named_tensors(fields: dict[Any, Any]) -> Tensors:
    named = ((name, unwrap(item)) for name, item in fields.items() if isinstance(name, str))
    return {name: item for name, item in named if isinstance(item, SavedTensor)}


def _split_set(whole: WeightSet) -> list[WeightSet]:
    """Split a set by prefix: Lightning and its like save the model, its EMA and the loss in one state dict."""
    branches: dict[str, Tensors] = {}
    for name, tensor in whole.tensors.items():
        first, _, rest = name.partition(".")
        branches.setdefault(first, {})[rest or first] = tensor
    if len(branches) == 1:
        return [whole]
    parent = "" if whole.key == TOP_LEVEL else f"{whole.key}/"
    averaged = [name for name, tensors in branches.items() if _AVERAGED.search(name) and len(tensors) > 1]
    others = [name for name in branches if name not in averaged and not _TRAINING_MODULE.fullmatch(name)]
    # A layer can be called "ema" too; an average has as many tensors as the model that it follows.
    if len(others) == 1 and all(len(branches[name]) * 2 >= len(branches[others[0]]) for name in averaged):
        model = WeightSet(whole.key, {f"{others[0]}.{name}": t for name, t in branches[others[0]].items()})
        averages = [part for name in averaged for part in _split_set(WeightSet(parent + name, branches[name]))[:1]]
        if "." in next(name for name in whole.tensors if name.startswith(others[0])):
            return [model, *averages, WeightSet(f"{parent}all", whole.tensors, opt_in=True)]
    parts = [name for name in branches if _STANDARD_KEY.fullmatch(name) or name in averaged]
    return [whole, *(WeightSet(parent + name, branches[name], opt_in=True) for name in parts)]

"""Pairs A's layers with B's: by hand, by origin, by name, then by structure and value."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from studio.core.compare.pairing.layouts import Axes, inverse
from studio.core.compare.pairing.names import by_name
from studio.core.jobs import StudioError
from studio.core.runtime.engine import Engine, Layer

_PASS_THROUGH = re.compile(r"identity|dropout|transpose|cast|(de)?quantize(linear)?", re.IGNORECASE)
_KEEPS_VALUES = re.compile(r"identity|transpose|reshape|flatten|(un)?squeeze", re.IGNORECASE)
_AFFINE = re.compile(r".*batch_?norm.*|scale|bias(add)?|add|mul|sub|div", re.IGNORECASE)
_CLIPS = re.compile(r"relu6?|clip|activation", re.IGNORECASE)


@dataclass(frozen=True)
class Pair:
    a: str
    b: str
    how: str
    axes: Axes | None = None


class LayerGraph:
    """One side's layers, and which of them have a partner."""

    def __init__(self, engine: Engine) -> None:
        self.layers = {layer.name: layer for layer in engine.layers()}
        self.outputs = set(engine.outputs)
        self.users: dict[str, list[Layer]] = defaultdict(list)
        for layer in self.layers.values():
            for name in dict.fromkeys(layer.inputs):
                self.users[name].append(layer)
        self.partner: dict[str, str] = {}  # model inputs included

    @property
    def unpaired(self) -> list[Layer]:
        return [layer for name, layer in self.layers.items() if name not in self.partner]

    def is_pass_through(self, name: str) -> bool:
        layer = self.layers.get(name)
        return layer is not None and name not in self.partner and self.hands_on(layer)

    @staticmethod
    def hands_on(layer: Layer) -> bool:
        return len(layer.inputs) == 1 and bool(_PASS_THROUGH.fullmatch(layer.operator))

    def pass_through_sources(self, name: str) -> Iterator[str]:
        """Walk back from `name` through pass-through layers, yielding their inputs."""
        while self.is_pass_through(name):
            yield (name := self.layers[name].inputs[0])

    def source_of(self, name: str) -> str:
        return [name, *self.pass_through_sources(name)][-1]

    def is_sigmoid(self, name: str) -> bool:
        """Whether it holds a sigmoid's results, in whatever shape."""
        layer = self.layers.get(name)
        while layer and layer.inputs and _KEEPS_VALUES.fullmatch(layer.operator):
            layer = self.layers.get(layer.inputs[0])
        return layer is not None and layer.operator.lower() in ("sigmoid", "logistic")

    def readers_of(self, name: str) -> list[Layer]:
        """The layers that read `name`, looking through unpaired pass-through layers."""
        found, waiting = [], list(self.users[name])
        for layer in waiting:
            if self.is_pass_through(layer.name):
                waiting += self.users[layer.name]
            else:
                found.append(layer)
        return found

    def frontier(self, name: str) -> tuple[list[str], list[str]]:
        """The nearest paired layers before `name`, and the unpaired ones in between."""
        nearest, between, seen = [], [], {name}
        waiting = list(self.layers[name].inputs)
        for source in waiting:
            if source in self.layers and source not in seen:
                seen.add(source)
                if source in self.partner:
                    nearest.append(source)
                else:
                    between.append(source)
                    waiting += self.layers[source].inputs
        return nearest, between


class Pairing:
    def __init__(self, a: Engine, b: Engine, inputs: dict[str, str]) -> None:
        self.a, self.b = LayerGraph(a), LayerGraph(b)
        self._inputs = inputs
        self._pairs: dict[str, Pair] = {}
        self._clear()

    @property
    def pairs(self) -> list[Pair]:
        """The pairs in A's topological order."""
        return [self._pairs[name] for name in self.a.layers if name in self._pairs]

    def find(
        self,
        by_hand: Sequence[tuple[str, str]] = (),
        outputs: Iterable[Pair] = (),
        by_value: Callable[[list[str], list[str]], dict[str, str]] | None = None,
    ) -> None:
        named = by_name(self.a.layers, self.b.layers)
        # Exporters number their tensors, so two exports can use one name for different things.
        self._by_identical_structure()
        votes = [named[name] == pair.b for name, pair in self._pairs.items() if name in named]
        names_hold = votes.count(True) >= votes.count(False)
        self._clear()

        for mine, theirs in by_hand:
            self.add(Pair(_layer_called(self.a, mine, "A"), _layer_called(self.b, theirs, "B"), "hand"))
        for pair in (*outputs, *by_origin(self.a.layers.values(), self.b.layers.values())):
            self.add(pair)
        # Between frameworks the layers keep their names, and the tensors need not.
        by_node = _by_node_name(self.a, self.b)
        both_onnx = all(layer.signature for side in (self.a, self.b) for layer in side.layers.values())
        for names in ((named, by_node) if both_onnx else (by_node, named)) if names_hold else ():
            for mine, theirs in names.items():
                self.add(Pair(mine, theirs, "name"))
        self._by_identical_structure()
        for pair in self.pairs:
            if pair.how == "name" and pair.a not in self.a.outputs:
                self._move_past_what_was_folded(pair)
        left = [
            [layer.name for layer in side.unpaired if not side.is_pass_through(layer.name)] for side in (self.a, self.b)
        ]
        if by_value and min(map(len, left)) > max(1, 0.1 * min(len(self.a.layers), len(self.b.layers))):
            for mine, theirs in by_value(*left).items():
                self.add(Pair(mine, theirs, "value"))
        self._by_similar_structure()

    def add(self, pair: Pair) -> None:
        known = pair.a in self.a.layers and pair.b in self.b.layers
        if known and pair.a not in self.a.partner and pair.b not in self.b.partner:
            self._pairs[pair.a], self.a.partner[pair.a], self.b.partner[pair.b] = pair, pair.b, pair.a

    def remove(self, name: str) -> None:
        del self.b.partner[self._pairs.pop(name).b], self.a.partner[name]

    def are_identical(self, mine: str, theirs: str) -> bool:
        """Whether the two layers do the same operation on paired inputs."""
        first, second = self.a.layers[mine], self.b.layers[theirs]
        alike = bool(first.signature) and first.signature == second.signature
        return alike and tuple(map(self.a.partner.get, first.inputs)) == second.inputs

    def _clear(self) -> None:
        self._pairs.clear()
        self.a.partner, self.b.partner = dict(self._inputs), {theirs: mine for mine, theirs in self._inputs.items()}

    def _by_identical_structure(self) -> None:
        holders = [_by_signature(side.unpaired) for side in (self.a, self.b)]
        for signature, mine in holders[0].items():
            if len(mine) == 1 and mine[0].weighted and len(theirs := holders[1].get(signature, [])) == 1:
                self.add(Pair(mine[0].name, theirs[0].name, "structure"))
        for layer in self.a.unpaired:
            candidates = self.b.users[self.a.partner.get(layer.inputs[0], "")] if layer.inputs else []
            for other in candidates:
                if other.name not in self.b.partner and self.are_identical(layer.name, other.name):
                    self.add(Pair(layer.name, other.name, "structure"))
                    break
        for layer in reversed(self.a.layers.values()):
            other_layer = self.b.layers.get(self.a.partner.get(layer.name, ""))
            if other_layer and layer.signature and layer.signature == other_layer.signature:
                for source_a, source_b in zip(layer.inputs, other_layer.inputs, strict=False):
                    first, second = self.a.layers.get(source_a), self.b.layers.get(source_b)
                    if first and second and first.signature == second.signature and len(layer.inputs) == 1:
                        self.add(Pair(source_a, source_b, "structure"))

    def _by_similar_structure(self) -> None:
        for layer in self.a.unpaired:
            if layer.name in self.a.partner or self.a.is_pass_through(layer.name) or not layer.inputs:
                continue
            sources = [self.a.source_of(name) for name in layer.inputs]
            wanted = {self.a.partner.get(name) for name in sources}
            candidates = [
                other
                for other in self.b.readers_of(self.a.partner.get(sources[0], ""))
                if other.name not in self.b.partner and {self.b.source_of(name) for name in other.inputs} == wanted
            ]
            rivals = [each for each in self.a.readers_of(sources[0]) if each.name not in self.a.partner]
            alike = [other for other in candidates if other.operator.lower() == layer.operator.lower()]
            if alike or len(candidates) == len(rivals) == 1:
                best = max(alike or candidates, key=lambda other: self._similarity(layer, other))
                self.add(pair := Pair(layer.name, best.name, "structure"))
                self._move_past_what_was_folded(pair)

    def _similarity(self, mine: Layer, theirs: Layer) -> tuple[bool, bool, int]:
        readers = {self.a.partner.get(layer.name) for layer in self.a.readers_of(mine.name)}
        return (
            any(layer.name in readers for layer in self.b.readers_of(theirs.name)),
            mine.signature == theirs.signature,
            len(mine.attributes.items() & theirs.attributes.items()),
        )

    def _move_past_what_was_folded(self, pair: Pair) -> None:
        """Pair a convolution that has its batch norm folded in with the other side's batch norm, and the like."""
        self.remove(pair.a)
        mine, theirs = _last_folded(self.a, pair.a, self.b, pair.b), _last_folded(self.b, pair.b, self.a, pair.a)
        first, second = _dequantized(self.a, mine), _dequantized(self.b, theirs)
        self.add(Pair(first, second, pair.how))


def by_origin(mine: Iterable[Layer], theirs: Iterable[Layer]) -> Iterator[Pair]:
    """Pair layers by the origins that converters recorded. Of several tensors with one origin, the last wins."""
    first, second = list(mine)[::-1], list(theirs)[::-1]
    origins = {layer.origin.name: layer for layer in reversed(first) if layer.origin}
    claims = [(layer, layer.origin) for layer in second if layer.origin]
    if origins and claims:
        return (
            Pair(origins[origin.name].name, layer.name, "origin") for layer, origin in claims if origin.name in origins
        )
    if claims:
        return (Pair(origin.name, layer.name, "origin", origin.axes) for layer, origin in claims)
    return (
        Pair(layer.name, layer.origin.name, "origin", inverse(layer.origin.axes)) for layer in first if layer.origin
    )


def _by_node_name(a: LayerGraph, b: LayerGraph) -> dict[str, str]:
    tensors = []
    for side in (a, b):
        counts = Counter(layer.node for layer in side.layers.values())
        # An exporter's Conv_12 is a count, not a name.
        chosen = [
            layer
            for layer in side.layers.values()
            if re.sub(r"^node_|^n(?=\d)|_*\d+$", "", layer.node) not in ("", layer.operator)
        ]
        tensors.append({layer.node: layer.name for layer in chosen if counts[layer.node] == 1})
    return {tensors[0][mine]: tensors[1][theirs] for mine, theirs in by_name(*tensors).items()}


def _by_signature(layers: list[Layer]) -> dict[str, list[Layer]]:
    grouped = defaultdict(list)
    for layer in layers:
        grouped[layer.signature].append(layer)
    return grouped


def _sole_user(side: LayerGraph, name: str) -> Layer | None:
    users = side.users[name]
    is_sole = len(users) == 1 and name not in side.outputs
    return users[0] if is_sole and len(users[0].inputs) == 1 and not _is_taken(side, users[0].name) else None


def _is_taken(side: LayerGraph, name: str) -> bool:
    """Whether the layer, or a Cast of it, has a partner."""
    return name in side.partner or any(
        user.operator == "Cast" and user.name in side.partner for user in side.users[name]
    )


def _last_folded(side: LayerGraph, name: str, other_side: LayerGraph, other: str) -> str:
    next_there = [layer for layer in other_side.readers_of(other) if len(layer.inputs) == 1]
    is_quantized_there = _dequantized(other_side, other) != other
    for kind in (_AFFINE, _CLIPS) if is_quantized_there else (_AFFINE,):
        if any(kind.fullmatch(layer.operator) and layer.name not in other_side.partner for layer in next_there):
            break
        while (user := _sole_user(side, name)) and kind.fullmatch(user.operator):
            name = user.name
    return name


def _dequantized(side: LayerGraph, name: str) -> str:
    quantize = _sole_user(side, name)
    if quantize is None or quantize.operator != "QuantizeLinear":
        return name
    return next((user.name for user in side.users[quantize.name] if user.operator == "DequantizeLinear"), name)


def _layer_called(side: LayerGraph, name: str, title: str) -> str:
    found = name if name in side.layers else next((each.name for each in side.layers.values() if each.node == name), "")
    if not found:
        raise StudioError(f"{title} has no layer called {name!r}.", "Pair tensors by the names in the unpaired lists.")
    return found

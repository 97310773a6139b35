"""How two ONNX graphs differ as they are written: operators, attributes and weights."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from studio.core.compare.pairing.layers import LayerGraph, Pairing
from studio.core.compare.result import Row
from studio.core.model.formatting import plural
from studio.core.runtime.engine import Layer

_NAMED = 3


@dataclass(frozen=True)
class Change:
    """Two layers that stand in the same place, with another operator or another attribute."""

    a: Layer
    b: Layer
    paired_at: str  # A's paired layer, at or after it
    reason: str

    def __str__(self) -> str:
        return f"{self.a.node or self.a.name} ({self.reason})"


def attribute_difference(mine: Layer, theirs: Layer) -> str:
    """The first attribute that differs, preferring one that both state. Empty if none does."""
    first, second = mine.attributes, theirs.attributes
    changed = [name for name in first | second if first.get(name) != second.get(name)]
    name = min(changed, key=lambda each: each not in first or each not in second, default="")
    return name and f"{name} is {first.get(name, 'not set')} in A and {second.get(name, 'not set')} in B"


def find_changes(pairing: Pairing) -> list[Change]:
    found: dict[str, Change] = {}
    for pair in pairing.pairs:
        for mine, theirs in _in_the_same_place(_stretch(pairing.a, pair.a), _stretch(pairing.b, pair.b)):
            is_other = mine.operator != theirs.operator
            reason = f"it is {mine.operator} in A and {theirs.operator} in B"
            if reason := reason if is_other else attribute_difference(mine, theirs):
                found.setdefault(mine.name, Change(mine, theirs, pair.a, reason))
    return list(found.values())


def describe_differences(pairing: Pairing, rows: list[Row]) -> list[str]:
    """A sentence for each kind. `rows` are the parameters, if they were compared; if not, their starts are."""
    changes, lines = find_changes(pairing), []
    operators = [each for each in changes if each.a.operator != each.b.operator]
    attributes = [each for each in changes if each.a.operator == each.b.operator]
    for what, some in (("Another operator", operators), ("Other attributes", attributes)):
        if some:
            lines.append(f"{what} in {plural(len(some), 'layer')}: {_listed([str(each) for each in some])}.")
    counts = [Counter(layer.operator for layer in side.layers.values()) for side in (pairing.a, pairing.b)]
    counts[0].subtract(each.a.operator for each in operators)
    counts[1].subtract(each.b.operator for each in operators)
    for title, extra in (("A", +counts[0] - +counts[1]), ("B", +counts[1] - +counts[0])):
        if extra:
            lines.append(
                f"Operators only in {title}: {_listed([f'{count:,} {name}' for name, count in extra.most_common()])}."
            )
    if weights := _with_other_weights(pairing, rows):
        lines.append(f"Other weights or constants in {plural(len(weights), 'layer')}: {_listed(weights)}.")
    return lines


def _with_other_weights(pairing: Pairing, parameters: list[Row]) -> list[str]:
    names = {row.layer for row in parameters if row.largest}
    for pair in pairing.pairs:
        for mine, theirs in _in_the_same_place(_stretch(pairing.a, pair.a), _stretch(pairing.b, pair.b)):
            is_set_alike = (mine.operator, mine.attributes) == (theirs.operator, theirs.attributes)
            if is_set_alike and mine.signature != theirs.signature and pair.a not in names:
                names.add(mine.name)
    return [layer.node or name for name, layer in pairing.a.layers.items() if name in names]


def _stretch(side: LayerGraph, name: str) -> list[Layer]:
    """The layer and the unpaired ones before it, without those that only change the type of values."""
    layers = [side.layers[each] for each in (name, *side.frontier(name)[1])]
    return [layer for layer in layers if layer.operator == "Transpose" or not side.hands_on(layer)]


def _in_the_same_place(mine: list[Layer], theirs: list[Layer]) -> Iterator[tuple[Layer, Layer]]:
    """One for one; or, where layers were fused or folded, those whose operator each side has once."""
    if len(mine) == len(theirs):
        return zip(mine, theirs, strict=True)
    counts = [Counter(layer.operator for layer in side) for side in (mine, theirs)]
    once = {layer.operator: layer for layer in theirs if counts[0][layer.operator] == counts[1][layer.operator] == 1}
    return ((layer, once[layer.operator]) for layer in mine if layer.operator in once)


def _listed(items: list[str]) -> str:
    return ", ".join(items[:_NAMED]) + (f" and {len(items) - _NAMED:,} more" if len(items) > _NAMED else "")

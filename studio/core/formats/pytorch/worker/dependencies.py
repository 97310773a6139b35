"""Works out, from a traced graph, what the contents and the shape of each of its values can change with."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from studio.core.formats.pytorch.frozen_value import Dependence

_READS_SHAPE = ("size", "numel", "dim", "len", "_shape_as_tensor")
_SHAPE_FOLLOWS_CONTENTS = frozenset(
    [
        "nonzero",
        "nonzero_numpy",
        "argwhere",
        "masked_select",
        "_unique",
        "_unique2",
        "unique_dim",
        "unique_consecutive",
        "bincount",
        "nms",
        "repeat_interleave",
        "_pack_padded_sequence",
        "CallFunction",
        "CallMethod",
    ]
)
_VIEWS = frozenset(
    [
        "select",
        "slice",
        "narrow",
        "view",
        "reshape",
        "flatten",
        "squeeze",
        "unsqueeze",
        "permute",
        "transpose",
        "t",
        "detach",
    ]
)


class Dependencies(NamedTuple):
    contents: Dependence = Dependence.NOTHING
    shape: Dependence = Dependence.NOTHING


def propagate(graph: Any, inputs: dict[int, Dependencies]) -> dict[int, Dependencies]:
    """Both dictionaries go by the values' unique numbers."""
    known = defaultdict(Dependencies, inputs)
    for node in _nodes(graph):
        sources = [(value, known[value.unique()]) for value in node.inputs()]
        if not any(any(found) for _, found in sources):
            continue
        operator = node.kind().partition("::")[2]
        result = _result(operator, sources)
        known.update((value.unique(), result) for value in node.outputs())
        if operator.endswith("_"):
            _write_through(sources[0][0], result.contents, known)
    return known


def _nodes(block: Any) -> Iterator[Any]:
    """Until a trace ends, each module's nodes are in a block of their own."""
    for node in block.nodes():
        yield node
        for inner in node.blocks():
            yield from _nodes(inner)


def _result(operator: str, sources: list[tuple[Any, Dependencies]]) -> Dependencies:
    (_, first), *others = sources
    if operator in _READS_SHAPE:
        return Dependencies(first.shape)
    if operator.startswith("new_") or operator.endswith("_like"):
        sources = [(sources[0][0], Dependencies(shape=first.shape)), *others]
    elif operator.endswith("_as") and others:
        sources = [sources[0], (others[0][0], Dependencies(shape=others[0][1].shape))]
    contents = max(max(found) for _, found in sources)
    is_masked = operator == "index" and any(map(_is_mask, others[0][0].node().inputs()))
    if operator in _SHAPE_FOLLOWS_CONTENTS or is_masked or (operator == "where" and not others):
        return Dependencies(contents, contents)
    # A plain number among the arguments may be a size.
    shape = max(found.shape if "Tensor" in str(value.type()) else max(found) for value, found in sources)
    return Dependencies(contents, shape)


def _is_mask(value: Any) -> bool:
    return value.type().kind() == "TensorType" and value.type().scalarType() in ("Bool", "Byte")


def _write_through(view: Any, contents: Dependence, known: dict[int, Dependencies]) -> None:
    """What is written into a view is written into the tensor behind it."""
    while view.node().kind().partition("::")[2] in _VIEWS:
        view = next(view.node().inputs())
        before = known[view.unique()]
        known[view.unique()] = before._replace(contents=max(before.contents, contents))

"""What is written on each box, and the size that it needs."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from studio.core.jobs import StudioError
from studio.core.layout.flow import Item, Terminal, is_inline_constant
from studio.core.layout.groups import Group
from studio.core.layout.operator_families import Family, cost_of, family_of
from studio.core.layout.tags import Tag, Tags
from studio.core.model import constant_of
from studio.core.model.formatting import attribute_text, constant_tensor, plural, shape_text, small_tensor_text
from studio.core.model.operators import input_name
from studio.core.model.subgraphs import bodies

TITLE_SIZE, TEXT_SIZE, TAG_SIZE = 12, 10, 9  # font heights
HEADER_HEIGHT, ROW_HEIGHT, ROW_MARGIN, PADDING = 26.0, 16.0, 3.0, 10.0
GROUP_HEIGHT = 54.0
TAG_HEIGHT, TAG_GAP = 12.0, 4.0
MIN_WIDTH, MAX_WIDTH = 84.0, 260.0
MAX_ROWS = 8
MAX_LIST_CHARS = 24  # in characters; a longer list is shown as its shape
FUNCTION_BODY = "function body"

_ROLES = {"outer": "from outside", "missing": "missing", "cycle": "cycle", "constant": "constant"}
_SHOWN_ATTRIBUTES = {
    **dict.fromkeys(("Conv", "ConvTranspose", "QLinearConv", "ConvInteger"), ("strides", "dilations", "group")),
    **dict.fromkeys(("MaxPool", "AveragePool", "LpPool"), ("kernel_shape", "strides")),
    **dict.fromkeys(("LSTM", "GRU", "RNN"), ("hidden_size",)),
    **dict.fromkeys(("Resize", "Upsample"), ("mode",)),
    **dict.fromkeys(("Concat", "Split"), ("axis",)),
    "Cast": ("to",),
    "Einsum": ("equation",),
    "Transpose": ("perm",),
}
_INT64_MAX = re.compile(r"922337203685477580[678]")  # how exporters say "to the end"
# TensorFlow ends a name with the last operation of the layer, which would mislabel the node that stands for them all.
_TENSORFLOW_OPERATION = re.compile(
    r"(Add(V2)?|add(_fold)?|AvgPool|BiasAdd|Concat(V2)?|concat|Conv2D\w*|convolution|DepthwiseConv2dNative"
    r"|FusedBatchNorm(V\d)?|MatMul|MaxPool|Mean|mul|Relu6?|Reshape|Sigmoid|Softmax|Squeeze|Tanh)(_+\d+)?"
)
_HIDDEN_WHEN_ONE = ("strides", "dilations", "group")


class Row(NamedTuple):
    label: str
    text: str
    slot: int = -1  # the input that it stands for, if it is a constant
    opens: bool = False  # whether it leads to the body named by its label
    indent: float = 0.0  # the room that its weight's tags take, at the right


class Card(NamedTuple):
    kind: Family
    title: str
    note: str
    rows: tuple[Row, ...]
    width: float
    height: float
    cost: float
    mix: tuple[tuple[Family, int], ...] = ()  # how many nodes of each family a group holds


@lru_cache(maxsize=8192)
def text_width(text: str, size: int, bold: bool = False) -> float:
    """Estimate the width in common interface fonts. An estimate keeps the layout the same on every computer."""
    ems = sum(0.36 if c in "iljtfr .,:[]/" else 0.95 if c in "mwMW×" else 0.72 if c.isupper() else 0.64 for c in text)
    return (ems + 0.4 * sum(ord(c) > 0x2E7F for c in text)) * size * (1.12 if bold else 1.0)


def tag_width(tag: Tag) -> float:
    return _round_up_to_even(text_width(tag.label, TAG_SIZE, bold=True) + 8)


def row_middle(number: int) -> float:
    """Return how far the middle of a row is below the top of its card."""
    return HEADER_HEIGHT + ROW_MARGIN + (number + 0.5) * ROW_HEIGHT


class CardMaker:
    def __init__(self, functions: Mapping[ir.OperatorIdentifier, ir.Function], tags: Tags) -> None:
        self._functions, self._tags = functions, tags
        self._constants: dict[ir.Value, str] = {}

    def for_item(self, item: Item, group_title: str) -> Card:
        if isinstance(item, Terminal):
            family = Family.BROKEN if item.role in ("missing", "cycle") else Family.TERMINAL
            return _card(family, item.value.name or "(no name)", _ROLES.get(item.role, ""), ())
        family, tagged = family_of(item.op_type, item.domain), self._tags.of_value
        rows = [
            self._weight_row(item, slot, value)
            for slot, value in enumerate(item.inputs)
            if value is not None and is_inline_constant(self._tags.origin(value) if value in tagged else value)
        ]
        if len(rows) > MAX_ROWS:
            rows[MAX_ROWS - 1 :] = [Row(f"and {len(rows) - MAX_ROWS + 1} more", "")]
        if item.attributes:
            rows += _attribute_rows(item)
            rows += [Row(label, plural(len(body), "node"), opens=True) for label, body in bodies(item)]
        if self._functions and (function := self._functions.get(item.op_identifier())) is not None:
            family = Family.CONTROL
            rows.append(Row(FUNCTION_BODY, plural(len(function), "node"), opens=True))
        return _card(family, item.op_type or "(no operator)", _short_name(item, group_title), tuple(rows))

    def _weight_row(self, node: ir.Node, slot: int, value: ir.Value) -> Row:
        if value not in self._tags.of_value:
            return Row(input_name(node, slot), self._constant_text(value), slot)
        tags = self._tags.passed_by(value)
        text = _dequantized_text(tags) if tags[0].holds_integers else self._constant_text(tags[0].source)
        return Row(input_name(node, slot), text, slot, indent=sum(tag_width(tag) + TAG_GAP for tag in tags))

    def _constant_text(self, value: ir.Value) -> str:
        if value not in self._constants:
            tensor = constant_tensor(value)
            self._constants[value] = "constant" if tensor is None else _tensor_text(tensor)
        return self._constants[value]


def _dequantized_text(tags: Sequence[Tag]) -> str:
    """A short weight is listed by the numbers that its integers stand for, as in the float model."""
    stored = constant_tensor(tags[0].source)
    assert stored is not None
    if small_tensor_text(stored) is not None and len(tags[0].parameters()) == 1 and not any(t.rescales for t in tags):
        with suppress(StudioError, ValueError, TypeError):  # its parameters are damaged, or do not fit it
            scale, zero_point = map(constant_of, tags[0].parameters()[0])
            steps = stored.numpy().astype(float) - (0 if zero_point is None else zero_point.astype(float))
            return _tensor_text(ir.tensor(np.reshape(steps * np.asarray(scale, float), stored.shape.numpy())))
    return shape_text(tuple(stored.shape.numpy()))


def _tensor_text(tensor: ir.TensorProtocol) -> str:
    listed = _INT64_MAX.sub("∞", small_tensor_text(tensor) or "")
    if not listed or len(listed) > MAX_LIST_CHARS:
        return shape_text(tuple(tensor.shape.numpy()))
    return listed if len(tensor.shape) else f"= {listed}"  # the sign tells the number 64 from a list of 64


def group_card(group: Group, items: Sequence[Item]) -> Card:
    operators = Counter([item.op_type for item in items[group.start : group.stop] if not isinstance(item, Terminal)])
    note, width, cost, mix = _group_summary(tuple(operators.items()))
    width = max(width, text_width(group.title, TITLE_SIZE, bold=True) + 2 * PADDING + 20)
    return Card(Family.GROUP, group.title, note, (), _round_up_to_even(min(width, MAX_WIDTH)), GROUP_HEIGHT, cost, mix)


@lru_cache(maxsize=512)
def _group_summary(operators: tuple[tuple[str, int], ...]) -> tuple[str, float, float, tuple[tuple[Family, int], ...]]:
    families: Counter[Family] = Counter()
    for op_type, count in operators:
        families[family_of(op_type)] += count
    note = plural(families.total(), "node")
    if layers := [(count, op_type) for op_type, count in operators if family_of(op_type) is Family.LAYER]:
        note += " · {} {}".format(*max(layers))
    cost = sum(cost_of(family) * count for family, count in families.items())
    mix = tuple((family, families[family]) for family in Family if family in families)
    return note, max(text_width(note, TEXT_SIZE) + 2 * PADDING, 170.0), cost, mix


@lru_cache(maxsize=4096)
def _card(family: Family, title: str, note: str, rows: tuple[Row, ...]) -> Card:
    header = text_width(title, TITLE_SIZE, bold=True) + (text_width(note, TEXT_SIZE) + PADDING if note else 0)
    lines = [text_width(row.label + row.text, TEXT_SIZE) + (28 if row.opens else 14) + row.indent for row in rows]
    width = min(max(max([header, *lines]) + 2 * PADDING, MIN_WIDTH), MAX_WIDTH)
    height = HEADER_HEIGHT + (len(rows) * ROW_HEIGHT + 2 * ROW_MARGIN if rows else 0)
    return Card(family, title, note, rows, _round_up_to_even(width), height, cost_of(family))


def _round_up_to_even(width: float) -> float:
    return 2.0 * round(width / 2 + 0.5)


def _attribute_rows(node: ir.Node) -> list[Row]:
    """Return rows for the few attributes that are needed to understand the node."""
    rows = []
    for name in _SHOWN_ATTRIBUTES.get(node.op_type, ()):
        if name in node.attributes:
            text = attribute_text(node.attributes[name], longest=8)
            if name not in _HIDDEN_WHEN_ONE or set(text.split(", ")) != {"1"}:
                rows.append(Row(name.removesuffix("_shape"), text[:40]))
    return rows


def _short_name(node: ir.Node, group_title: str) -> str:
    """Return the part of a node's name that neither its operator nor its group already shows."""
    parts = (node.name or "").partition(";")[0].split("/")
    if _is_generated_name(parts[-1], node.op_type):
        parts.pop()
    if len(parts) > 1 and parts[-2] and _TENSORFLOW_OPERATION.fullmatch(parts[-1]):
        parts.pop()
    name = parts[-1] if parts else ""
    if name.lower() == node.op_type.lower() or name in group_title.partition(" (")[0].split("/"):
        return ""
    return name if len(name) <= 20 else f"…{name[-19:]}"


def _is_generated_name(name: str, op_type: str) -> bool:
    return name.startswith("node_") or name.rstrip("0123456789_") in (op_type, "")

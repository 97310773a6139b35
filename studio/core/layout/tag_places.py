"""Where tags are drawn: on an edge just below the box that it leaves, before it forks, or in a weight's row."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import onnx_ir as ir

from studio.core.layout.arrange import PORT_MARGIN
from studio.core.layout.cards import PADDING, TAG_GAP, TAG_HEIGHT, Card, row_middle, tag_width
from studio.core.layout.ranking import Block
from studio.core.layout.tags import Tag, Tags

_PORT_CLEARANCE = 6.0  # leaves the port free for a wire to start from


class TagPlace(NamedTuple):
    tag: Tag
    box: int
    slot: int | None = None  # the input whose row it is in


Placed = tuple[TagPlace, tuple[float, float, float, float]]


def with_room_for_tags(block: Block, lines: Sequence[Sequence[Tag]]) -> Block:
    """Give a block a foot, and the width to keep its tags apart. `lines` has the tags of each line that leaves it."""
    if not any(lines):
        return block
    step = max(tag_width(tag) for tags in lines for tag in tags) + TAG_GAP
    reach = max(len(lines) - 1, 2) / 2 * step + PORT_MARGIN if len(lines) > 1 else 0.0
    foot = _PORT_CLEARANCE + max(map(len, lines)) * (TAG_HEIGHT + TAG_GAP) - TAG_GAP
    return block._replace(left=max(block.left, reach), right=max(block.right, reach), foot=foot, tag_step=step)


def on_edge(tags: Sequence[Tag], box: int, x: float, y: float) -> Iterator[Placed]:
    """Stack the tags of a line that leaves its box at (x, y)."""
    for number, tag in enumerate(tags):
        top, half = y + _PORT_CLEARANCE + number * (TAG_HEIGHT + TAG_GAP), tag_width(tag) / 2
        yield TagPlace(tag, box), (x - half, top, x + half, top + TAG_HEIGHT)


def on_weights(tags: Tags, node: ir.Node, card: Card, box: int, right: float, top: float) -> Iterator[Placed]:
    """Line up the tags of each weight at the end of its row, in a card whose corner is (right, top)."""
    for number, row in enumerate(card.rows):
        if row.indent and (value := node.inputs[row.slot]) is not None:
            x, y = right - PADDING - row.indent + TAG_GAP, top + row_middle(number) - TAG_HEIGHT / 2
            for tag in tags.passed_by(value):
                yield TagPlace(tag, box, row.slot), (x, y, x + tag_width(tag), y + TAG_HEIGHT)
                x += tag_width(tag) + TAG_GAP

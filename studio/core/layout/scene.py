"""A graph laid out: boxes and pieces of edges, in arrays that are quick to cull and to hit-test.

Each open group is laid out by itself and then placed as one block in the group around it. Edges cross its frame at
gates on the top and bottom sides.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from studio.core.jobs import check_cancelled
from studio.core.layout.arrange import ARRIVES, BRANCH, LABELLED, LEAVES, Arrangement, arrange
from studio.core.layout.cards import TITLE_SIZE, Card, CardMaker, group_card, text_width
from studio.core.layout.flow import Flow, Item
from studio.core.layout.groups import Group
from studio.core.layout.operator_families import Family
from studio.core.layout.ranking import BOTTOM, TOP, Block, Edge
from studio.core.layout.tag_places import Placed, TagPlace, on_edge, on_weights, with_room_for_tags
from studio.core.layout.tags import Tag

FRAME_HEADER = 28.0
FRAME_PADDING = 14.0
_ENTRY = Block(2.0, 2.0, FRAME_HEADER - 8, 0.0, TOP)
_EXIT = Block(2.0, 2.0, 0.0, 0.0, BOTTOM)
_GATE = -1
_MAIN_GATE_COST = 100.0

Area = tuple[float, float, float, float]  # left, top, right, bottom


class Box(NamedTuple):
    subject: Item | Group
    card: Card
    is_frame: bool  # an open group
    depth: int
    parent: int  # the frame around it, or -1


@dataclass
class Scene:
    model: ir.Model  # keeps the nodes alive
    flow: Flow
    root: Group
    boxes: list[Box]  # a frame comes before what it holds
    rects: np.ndarray  # per box: left, top, right, bottom
    axis: np.ndarray  # per box: the x of its main path
    spans: np.ndarray  # per box: the start and stop of the items that it stands for
    is_frame: np.ndarray
    box_of_item: np.ndarray  # the item's own box, or that of the closed group that hides it
    pieces: np.ndarray  # x0, y0, x1, y1
    piece_link: np.ndarray
    piece_target: np.ndarray  # the box that the piece alone leads to, or -1
    piece_flags: np.ndarray
    piece_depth: np.ndarray  # how many frames lie around it
    bounds: Area
    tag_places: list[TagPlace]
    tag_rects: np.ndarray  # per place: left, top, right, bottom

    def key_of(self, box: int) -> str:
        subject = self.boxes[box].subject
        return subject.key if isinstance(subject, Group) else self.flow.key_of(int(self.spans[box, 0]))

    @cached_property
    def box_by_key(self) -> dict[str, int]:
        return {self.key_of(box): box for box in range(len(self.boxes))}

    @cached_property
    def family_indices(self) -> np.ndarray:
        numbers = {family: number for number, family in enumerate(Family)}
        return np.array([numbers[box.card.kind] for box in self.boxes], int)

    @cached_property
    def piece_rects(self) -> np.ndarray:
        x0, y0, x1, y1 = self.pieces.T
        return np.array((np.minimum(x0, x1), y0, np.maximum(x0, x1), y1)).T

    def fill_lookups(self) -> None:
        """Compute the cached properties now, for a caller on a background thread."""
        flow = self.flow
        _ = self.box_by_key, self.family_indices, flow.index_of, flow.ends, flow.value_ids
        _ = flow.producer_index, flow.holder_indices, self.places_of

    def boxes_in(self, area: Area) -> np.ndarray:
        return _intersecting(self.rects, area)

    def pieces_in(self, area: Area) -> np.ndarray:
        return _intersecting(self.piece_rects, area)

    def tags_in(self, area: Area) -> np.ndarray:
        return _intersecting(self.tag_rects, area)

    @cached_property
    def places_of(self) -> dict[Tag, list[int]]:
        """Where each tag is drawn. A shared weight's is drawn several times, and one in a closed group not at all."""
        numbers: dict[Tag, list[int]] = {}
        for number, place in enumerate(self.tag_places):
            numbers.setdefault(place.tag, []).append(number)
        return numbers

    def pieces_of(self, value: ir.Value) -> np.ndarray:
        return self._pieces_of(self.flow.links_of.get(value, []))

    def pieces_through(self, value: ir.Value) -> np.ndarray:
        """Return the pieces of every line that carries a value, before or after its tags."""
        lines = {self.flow.links[number].value for number in self.flow.links_through(value)}
        return self._pieces_of([number for line in lines for number in self.flow.links_of[line]])

    def _pieces_of(self, links: list[int]) -> np.ndarray:
        carries = np.zeros(len(self.flow.links), bool)
        carries[links] = True
        return np.flatnonzero(carries[self.piece_link])

    def nodes_of(self, box: int) -> list[ir.Node]:
        return self.flow.nodes(*self.spans[box])

    def is_hidden(self, item: int) -> bool:
        return isinstance(self.boxes[self.box_of_item[item]].subject, Group)


def _intersecting(rects: np.ndarray, area: Area) -> np.ndarray:
    left, top, right, bottom = area
    near = np.flatnonzero((rects[:, 1] <= bottom) & (rects[:, 3] >= top))
    return near[(rects[near, 0] <= right) & (rects[near, 2] >= left)]


@dataclass
class _Level:
    """The inside of one open group, or of the whole graph."""

    members: list[int] = field(default_factory=list)
    # (source box or gate, value, target box or gate, input slot) -> link
    edges: dict[tuple[int, ir.Value, int, int], int] = field(default_factory=dict)
    entries: dict[ir.Value, int] = field(default_factory=dict)  # value -> block
    exits: dict[ir.Value, int] = field(default_factory=dict)
    gate_x: list[float] = field(default_factory=list)


def build_scene(model: ir.Model, flow: Flow, root: Group, opened: Collection[str]) -> Scene:
    """Lays the flow out, with the groups whose keys are in `opened` shown as frames and the others closed."""
    return _Builder(flow, root, opened, CardMaker(model.functions, flow.tags)).scene(model)


class _Builder:
    def __init__(self, flow: Flow, root: Group, opened: Collection[str], cards: CardMaker) -> None:
        self.flow, self.root, self.opened, self.cards = flow, root, opened, cards
        self.boxes: list[Box] = []
        self.spans: list[tuple[int, int]] = []
        self.box_of_item = [0] * len(flow.items)
        self.levels: dict[int, _Level] = {}
        self.blocks: dict[int, Block] = {}
        self._add_boxes(root, -1, 0)
        self._add_edges()
        self.arranged = {frame: self._arrange(frame) for frame in reversed(self.levels)}

    def _add_boxes(self, group: Group, frame: int, depth: int) -> None:
        check_cancelled()
        level = self.levels[frame] = _Level()
        for member in group.members():
            number = len(self.boxes)
            level.members.append(number)
            if isinstance(member, int):
                item = self.flow.items[member]
                self.boxes.append(Box(item, self.cards.for_item(item, group.title), False, depth, frame))
                self.spans.append((member, member + 1))
                self.box_of_item[member] = number
                continue
            is_open = member.key in self.opened
            self.boxes.append(Box(member, group_card(member, self.flow.items), is_open, depth, frame))
            self.spans.append((member.start, member.stop))
            if is_open:
                self._add_boxes(member, number, depth + 1)
            else:
                self.box_of_item[member.start : member.stop] = [number] * len(member)

    def _add_edges(self) -> None:
        """Cuts each link at the frames that it crosses."""
        boxes, levels, box_of_item = self.boxes, self.levels, self.box_of_item
        for number, (first, second, value, slot) in enumerate(self.flow.links):
            source, target = box_of_item[first], box_of_item[second]
            if source == target:
                continue
            slot = 0 if isinstance(boxes[target].subject, Group) else slot
            while (source_frame := boxes[source].parent) != (target_frame := boxes[target].parent):
                if boxes[source].depth >= boxes[target].depth:
                    levels[source_frame].edges.setdefault((source, value, _GATE, 0), number)
                    source = source_frame
                else:
                    levels[target_frame].edges.setdefault((_GATE, value, target, slot), number)
                    target, slot = target_frame, 0
            levels[source_frame].edges.setdefault((source, value, target, slot), number)

    def _arrange(self, frame: int) -> Arrangement:
        check_cancelled()
        level = self.levels[frame]
        for source, value, _, _ in level.edges:
            if source == _GATE:
                level.entries.setdefault(value, len(level.entries))
        block_of = {box: block for block, box in enumerate(level.members, len(level.entries))}
        for _, value, target, _ in level.edges:
            if target == _GATE:
                level.exits.setdefault(value, len(level.entries) + len(level.members) + len(level.exits))

        if self.flow.tags:
            self._make_room_for_tags(level)

        ports: dict[ir.Value, int] = {}
        edges = []
        for source, value, target, _ in level.edges:
            above, below = self.levels.get(source), self.levels.get(target)
            start = above.gate_x[above.exits[value]] if above and source != _GATE else None
            end = below.gate_x[below.entries[value]] if below and target != _GATE else None
            upper = level.entries[value] if source == _GATE else block_of[source]
            lower = level.exits[value] if target == _GATE else block_of[target]
            edges.append(Edge(upper, ports.setdefault(value, len(ports)), lower, start, end))
        blocks = (
            *self._gates(level.entries, _ENTRY),
            *map(self._block, level.members),
            *self._gates(level.exits, _EXIT),
        )
        arrangement = arrange(blocks, tuple(edges))
        if frame >= 0:
            level.gate_x = arrangement.x.tolist()
            self.blocks[frame] = self._frame_block(self.boxes[frame].card, level, arrangement)
        return arrangement

    def _make_room_for_tags(self, level: _Level) -> None:
        lines: dict[int, set[ir.Value]] = {}
        for source, value, _, _ in level.edges:
            if source != _GATE and not self.boxes[source].is_frame:
                lines.setdefault(source, set()).add(value)
        for box, values in lines.items():
            self.blocks[box] = with_room_for_tags(self._block(box), [self.flow.tags.passed_by(v) for v in values])

    def _gates(self, values: Collection[ir.Value], gate: Block) -> list[Block]:
        """Make the gate blocks, so that the main path inside a frame uses the same gates as the one outside it."""
        if len(values) <= 1:
            return [gate._replace(cost=_MAIN_GATE_COST) for _ in values]
        flow = self.flow
        main = max(values, key=lambda value: flow.path_cost[flow.links[flow.links_of[value][0]].source])
        return [gate._replace(cost=_MAIN_GATE_COST) if value is main else gate for value in values]

    def _block(self, box: int) -> Block:
        card = self.boxes[box].card
        return self.blocks.get(box) or Block(card.width / 2, card.width / 2, card.height, card.cost)

    def _frame_block(self, card: Card, level: _Level, inside: Arrangement) -> Block:
        """Size a frame, wide enough for its title to end before the first incoming edge."""
        title_width = min(text_width(card.title, TITLE_SIZE - 1, bold=True), 220) + 36
        first_gate = min(level.gate_x[: len(level.entries)], default=inside.right)
        left = max(FRAME_PADDING - inside.left, 8.0 * round((title_width - first_gate) / 8 + 0.5))
        height = inside.height + (0 if level.entries else FRAME_HEADER + 4) + (0 if level.exits else FRAME_PADDING)
        return Block(left, inside.right + FRAME_PADDING, height, card.cost)

    def scene(self, model: ir.Model) -> Scene:
        count = len(self.boxes)
        axis, top = np.zeros(count), np.zeros(count)
        pieces, edge_numbers, flags = [], [], []
        edges: list[tuple[int, int, int]] = []
        for frame, level in self.levels.items():
            inside = self.arranged[frame]
            x, y = (axis[frame], top[frame] + (0 if level.entries else FRAME_HEADER + 4)) if frame >= 0 else (0.0, 0.0)
            members = slice(len(level.entries), len(level.entries) + len(level.members))
            axis[level.members], top[level.members] = inside.x[members] + x, inside.y[members] + y
            pieces.append(inside.pieces + np.array((x, y, x, y)))
            edge_numbers.append(inside.piece_edge + len(edges))
            flags.append(inside.piece_flags)
            edges += [(link, source, target) for (source, _, target, _), link in level.edges.items()]

        sizes = np.array([self._block(box)[:3] for box in range(count)]).reshape(-1, 3)
        is_frame = np.array([box.is_frame for box in self.boxes], bool)
        link, source, target = np.array(edges, int).reshape(-1, 3)[np.concatenate(edge_numbers)].T
        piece_flags = np.concatenate(flags)
        # An edge that only passes a frame does not end there, and gaps next to gates have no room for labels.
        is_passage = np.append(is_frame, True)
        piece_flags[is_passage[source]] &= ~LEAVES
        piece_flags[is_passage[target]] &= ~ARRIVES
        piece_flags[(source == _GATE) | (target == _GATE)] &= ~LABELLED
        depths = [self.boxes[frame].depth + 1 if frame >= 0 else 0 for frame in self.levels]
        whole = self.arranged[-1]
        rects = np.array((axis - sizes[:, 0], top, axis + sizes[:, 1], top + sizes[:, 2])).T
        all_pieces = np.concatenate(pieces)
        tag_places, tag_rects = self._place_tags(rects, all_pieces, link, np.flatnonzero(piece_flags & LEAVES))
        return Scene(
            model=model,
            flow=self.flow,
            root=self.root,
            boxes=self.boxes,
            rects=rects,
            axis=axis,
            spans=np.array(self.spans, int).reshape(-1, 2),
            is_frame=is_frame,
            box_of_item=np.array(self.box_of_item, int),
            pieces=all_pieces,
            piece_link=link,
            piece_target=np.where(piece_flags & BRANCH, target, -1),
            piece_flags=piece_flags,
            piece_depth=np.repeat(depths, [len(part) for part in flags]),
            bounds=(whole.left, 0.0, whole.right, whole.height),
            tag_places=tag_places,
            tag_rects=np.array(tag_rects, float).reshape(-1, 4),
        )

    def _place_tags(
        self, rects: np.ndarray, pieces: np.ndarray, piece_link: np.ndarray, leaving: np.ndarray
    ) -> tuple[list[TagPlace], list[Area]]:
        tags = self.flow.tags
        if not tags:
            return [], []
        placed: list[Placed] = []
        for number, (x, y) in zip(piece_link[leaving].tolist(), pieces[leaving, :2].tolist(), strict=True):
            link = self.flow.links[number]
            placed += on_edge(tags.passed_by(link.value), self.box_of_item[link.source], x, y)
        for box, (_, top, right, _) in enumerate(rects.tolist()):
            if isinstance(node := self.boxes[box].subject, ir.Node):
                placed += on_weights(tags, node, self.boxes[box].card, box, right, top)
        return [place for place, _ in placed], [area for _, area in placed]

"""Turns the selection, marks and tints into what each box and piece of edge looks like."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from studio.core.layout.flow import Terminal, is_inline_constant
from studio.core.layout.scene import Scene
from studio.gui.canvas.selection import Selection
from studio.gui.canvas.style import MARKS

Trace = Literal["feeds", "follows", "both"] | None
FAINT, PLAIN, FOLLOWS, FEEDS = range(4)  # how a piece is drawn


@dataclass
class Emphasis:
    selected: set[int] = field(default_factory=set)
    selected_rows: set[tuple[int, int]] = field(default_factory=set)  # box, input slot
    faded: np.ndarray | None = None  # per box
    piece_look: np.ndarray | None = None
    marks: dict[int, str] = field(default_factory=dict)
    tints: dict[int, float] | None = None


def emphasize_selection(emphasis: Emphasis, scene: Scene, selection: Selection, trace: Trace) -> None:
    flow, value = scene.flow, selection.value
    emphasis.selected, emphasis.selected_rows, emphasis.faded, emphasis.piece_look = set(), set(), None, None
    items = [index for subject in selection.subjects() for index in flow.items_showing(subject)]
    if not items:
        return
    boxes = scene.box_of_item[items].tolist()
    chosen = np.zeros(len(flow.items), bool)
    chosen[items] = True
    sources, targets = flow.ends.T
    if value is None:
        group = scene.box_by_key.get(selection.group) if selection.group else None
        emphasis.selected = set(boxes) if group is None else {group}
        feeds, follows = chosen[targets] & ~chosen[sources], chosen[sources] & ~chosen[targets]
    else:
        emphasis.selected = {box for box in boxes if isinstance(scene.boxes[box].subject, Terminal)}
        uses = [selection.use] if selection.use else value.uses()
        readers = [(flow.index_of[node], slot) for node, slot in uses if node in flow.index_of]
        if is_inline_constant(value):
            emphasis.selected_rows = {(int(scene.box_of_item[item]), slot) for item, slot in readers}
        feeds, follows = np.zeros(len(sources), bool), np.zeros(len(sources), bool)
        links = flow.links_of.get(value, [])
        feeds[[n for n in links if not selection.use or flow.links[n].target in [i for i, _ in readers]]] = True

    look = np.full(len(scene.pieces), PLAIN)
    if trace:
        upstream = flow.reach(items, downstream=False) if trace != "follows" else chosen
        downstream = flow.reach(items, downstream=True) if trace != "feeds" else chosen
        feeds, follows = upstream[targets] & (trace != "follows"), downstream[sources] & (trace != "feeds")
        emphasis.faded = ~_holds_any(scene, upstream | downstream)
        look[:] = FAINT
    look[_pieces_of(scene, follows)] = FOLLOWS
    look[_pieces_of(scene, feeds)] = FEEDS
    emphasis.piece_look = look


def _holds_any(scene: Scene, items: np.ndarray) -> np.ndarray:
    before = np.concatenate(([0], np.cumsum(items)))
    return before[scene.spans[:, 1]] > before[scene.spans[:, 0]]


def _pieces_of(scene: Scene, links: np.ndarray) -> np.ndarray:
    """Mask the edge pieces on the way from each link's source to its target, shared trunks included."""
    flow = scene.flow
    lowest = np.full(len(links), -np.inf)  # per value: where its last wanted branch ends
    np.maximum.at(lowest, flow.value_ids[links], scene.rects[scene.box_of_item[flow.ends[links, 1]], 1])
    reached = np.zeros(len(flow.items), bool)
    reached[flow.ends[links, 1]] = True
    on_the_way = scene.pieces[:, 1] < lowest[flow.value_ids[scene.piece_link]]
    return on_the_way & np.append(_holds_any(scene, reached), True)[scene.piece_target]


def marks_per_box(scene: Scene, layers: Iterable[Mapping[str, str]]) -> dict[int, str]:
    ranks: dict[str, float] = {}
    for layer in layers:
        for name, mark in layer.items():
            ranks[name] = max(MARKS.index(mark), ranks.get(name, 0))
    return {box: MARKS[int(rank)] for box, rank in max_per_box(scene, ranks).items()}


def max_per_box(scene: Scene, amounts: Mapping[str, float]) -> dict[int, float]:
    """For each box, the largest amount among the tensors that it stands for."""
    largest: dict[int, float] = {}
    box_of_item = scene.box_of_item.tolist() if amounts else []
    for name, amount in amounts.items():
        for item in scene.flow.items_with_tensor(name):
            if amount >= largest.get(box_of_item[item], amount):
                largest[box_of_item[item]] = amount
    return largest

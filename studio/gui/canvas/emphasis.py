"""Turns the selection, marks and tints into what each box and piece of edge looks like."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import onnx_ir as ir

from studio.core.layout.flow import Terminal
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
    selected_tags: set[int] = field(default_factory=set)  # by their places in the scene
    tag_marks: dict[int, str] = field(default_factory=dict)


def emphasize_selection(emphasis: Emphasis, scene: Scene, selection: Selection, trace: Trace) -> None:
    flow, value = scene.flow, selection.value
    emphasis.selected, emphasis.selected_rows, emphasis.faded, emphasis.piece_look = set(), set(), None, None
    emphasis.selected_tags = selected_tags(scene, selection)
    items = [index for subject in selection.subjects() for index in flow.items_showing(subject)]
    if not items:
        return
    # A tag that is drawn is ringed in place of its card, which an edit of it leaves alone.
    ringed = items
    if in_tags := {each for each in selection.subjects() if emphasis.selected_tags and _places_showing(scene, each)}:
        ringed = [index for each in selection.subjects() if each not in in_tags for index in flow.items_showing(each)]
    boxes = scene.box_of_item[ringed].tolist()
    chosen = np.zeros(len(flow.items), bool)
    chosen[items] = True
    sources, targets = flow.ends.T
    if value is None:
        group = scene.box_by_key.get(selection.group) if selection.group else None
        emphasis.selected = set(boxes) if group is None else {group}
        cards = np.zeros(len(flow.items), bool)
        cards[ringed] = True
        feeds, follows = cards[targets] & ~cards[sources], cards[sources] & ~cards[targets]
        feeds[[n for node in selection.nodes if node in in_tags for n in flow.links_through(node.outputs[0])]] = True
    else:
        ends = [(box, scene.boxes[box].subject) for box in boxes]
        emphasis.selected = {box for box, end in ends if isinstance(end, Terminal) and end.value is value}
        uses = [selection.use] if selection.use else flow.tags.readers(value)
        readers = [(flow.index_of[node], slot) for node, slot in uses if node in flow.index_of]
        if flow.tags.is_weight(value):
            emphasis.selected_rows = {(int(scene.box_of_item[item]), slot) for item, slot in readers}
        feeds, follows = np.zeros(len(sources), bool), np.zeros(len(sources), bool)
        links = flow.links_through(value)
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


def selected_tags(scene: Scene, selection: Selection) -> set[int]:
    subjects = selection.subjects() if scene.flow.tags else []
    return {place for subject in subjects for place in _places_showing(scene, subject)}


def _places_showing(scene: Scene, subject: ir.Node | ir.Value) -> list[int]:
    return [place for tag in scene.flow.tags.showing(subject) for place in scene.places_of.get(tag, ())]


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


def emphasize_marks(emphasis: Emphasis, scene: Scene, layers: Iterable[Mapping[str, str]]) -> None:
    """A mark on a tag's node rings the tag, or else the closed group that hides it."""
    ranks: dict[str, float] = {}
    for layer in layers:
        for name, mark in layer.items():
            ranks[name] = max(MARKS.index(mark), ranks.get(name, 0))
    emphasis.tag_marks = {}
    for name in sorted((name for name in ranks if name in scene.flow.tags.by_tensor), key=ranks.__getitem__):
        tags = scene.flow.tags.by_tensor[name]
        places = [place for tag in tags for place in scene.places_of.get(tag, ())]
        emphasis.tag_marks |= dict.fromkeys(places, MARKS[int(ranks[name])])
        if all(tag in scene.places_of for tag in tags):
            del ranks[name]
    emphasis.marks = {box: MARKS[int(rank)] for box, rank in max_per_box(scene, ranks).items()}


def max_per_box(scene: Scene, amounts: Mapping[str, float]) -> dict[int, float]:
    """For each box, the largest amount among the tensors that it stands for."""
    largest: dict[int, float] = {}
    box_of_item = scene.box_of_item.tolist() if amounts else []
    for name, amount in amounts.items():
        for item in scene.flow.items_with_tensor(name):
            if amount >= largest.get(box_of_item[item], amount):
                largest[box_of_item[item]] = amount
    return largest

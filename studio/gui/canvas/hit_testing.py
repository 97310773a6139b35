"""What lies at a point of the scene."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import onnx_ir as ir
from PySide6.QtCore import QPointF

from studio.core.layout.arrange import ARRIVES, LEAVES
from studio.core.layout.cards import HEADER_HEIGHT, ROW_HEIGHT, ROW_MARGIN, row_middle
from studio.core.layout.flow import CAPTURED, Flow, Link, Terminal
from studio.core.layout.groups import Group
from studio.core.layout.scene import FRAME_HEADER, Scene
from studio.core.layout.tags import Tag
from studio.gui.canvas.selection import Use

HitKind = Literal["nothing", "node", "group", "terminal", "weight", "body", "input_port", "output_port", "edge", "tag"]
PORT_ZOOM = 0.45  # below this, ports and rows are not drawn and cannot be hit
PORT_HIT_RADIUS, EDGE_HIT_RADIUS = 6.0, 7.0  # in pixels
TOGGLE_WIDTH = 26.0


@dataclass(frozen=True)
class Hit:
    kind: HitKind = "nothing"
    node: ir.Node | None = None
    value: ir.Value | None = None
    index: int | None = None  # which of the node's inputs or outputs
    group: Group | None = None
    box: int = -1
    body: str = ""  # the label of the body that a row leads to
    on_toggle: bool = False  # on the arrow that opens or closes a group
    tag: Tag | None = None  # the one that was hit, or the last on an edge or its output port
    place: int = -1  # which of the scene's tags

    @property
    def use(self) -> Use | None:
        """The node input that was hit, or the only one that the hit edge leads to."""
        return (
            None
            if self.node is None or self.index is None or self.kind == "output_port"
            else Use(self.node, self.index)
        )


def hit_test(scene: Scene, point: QPointF, zoom: float) -> Hit:
    x, y = point.x(), point.y()
    radius = PORT_HIT_RADIUS / zoom
    near = scene.boxes_in((x - radius, y - radius, x + radius, y + radius)).tolist()
    cards = [box for box in near if not scene.is_frame[box]]
    if zoom >= PORT_ZOOM:
        if places := scene.tags_in((x, y, x, y)).tolist():
            tag = scene.tag_places[places[0]].tag
            return Hit("tag", tag.main, tag=tag, place=places[0])
        ports = [((at - point).manhattanLength(), hit) for box in cards for at, hit in ports_of(scene, box)]
        if ports and (nearest := min(ports, key=lambda port: port[0]))[0] <= 1.4 * radius:
            return nearest[1]
    inside = scene.boxes_in((x, y, x, y)).tolist()
    for box in inside if zoom >= PORT_ZOOM else [*inside, *cards]:
        if not scene.is_frame[box]:
            return _hit_card(scene, box, x, y, zoom)
    if edge := _hit_edge(scene, x, y, EDGE_HIT_RADIUS / zoom):
        return edge
    if inside and y - scene.rects[inside[-1], 1] <= FRAME_HEADER:
        return _hit_card(scene, inside[-1], x, y, zoom)
    return Hit()


def beneath_tag(scene: Scene, hit: Hit) -> Hit:
    """Return the edge or the weight that a hit tag lies on, which is what a wire or a drop is aimed at."""
    if hit.kind != "tag":
        return hit
    left, top, right, bottom = scene.tag_rects[hit.place].tolist()
    _, box, slot = scene.tag_places[hit.place]
    x, y = (left + right) / 2, (top + bottom) / 2
    return (_hit_edge(scene, x, y, 1.0) or Hit()) if slot is None else _hit_card(scene, box, x, y, 1.0)


def _hit_card(scene: Scene, box: int, x: float, y: float, zoom: float) -> Hit:
    subject, card = scene.boxes[box][:2]
    left, top = scene.rects[box, :2].tolist()
    if isinstance(subject, Group):
        on_toggle = zoom >= PORT_ZOOM and x - left <= TOGGLE_WIDTH and y - top <= FRAME_HEADER
        return Hit("group", group=subject, box=box, on_toggle=on_toggle)
    if isinstance(subject, Terminal):
        return Hit("terminal", value=subject.value, box=box)
    number = int((y - top - HEADER_HEIGHT - ROW_MARGIN) // ROW_HEIGHT)
    if zoom >= PORT_ZOOM and 0 <= number < len(card.rows):
        row = card.rows[number]
        if row.opens:
            return Hit("body", subject, box=box, body=row.label)
        if row.slot >= 0:
            return Hit("weight", subject, subject.inputs[row.slot], row.slot, box=box)
    return Hit("node", subject, box=box)


def _hit_edge(scene: Scene, x: float, y: float, radius: float) -> Hit | None:
    near = scene.pieces_in((x - radius, y - radius, x + radius, y + radius))[:500]
    if not len(near):
        return None
    xs, ys = curve_points(scene.pieces[near], np.linspace(0, 1, 17))
    run, fall = np.diff(xs), np.diff(ys)
    along = np.clip(((x - xs[:, :-1]) * run + (y - ys[:, :-1]) * fall) / (run**2 + fall**2 + 1e-9), 0, 1)
    distances = np.hypot(xs[:, :-1] + along * run - x, ys[:, :-1] + along * fall - y).min(axis=1)
    if distances.min() > radius:
        return None
    piece = near[distances.argmin()]
    link, target = scene.flow.links[scene.piece_link[piece]], scene.piece_target[piece]
    links = [scene.flow.links[number] for number in scene.flow.links_of[link.value]]
    if target >= 0 and isinstance(scene.boxes[target].subject, Group):
        start, stop = scene.spans[target]
        links = [other for other in links if start <= other.target < stop]
    elif target >= 0:
        links = [link]
    reader = scene.flow.items[links[0].target]
    if len(links) == 1 and isinstance(reader, ir.Node) and links[0].slot != CAPTURED:
        return Hit("edge", reader, scene.flow.value_read(links[0]), links[0].slot)
    return Hit("edge", value=_shared_value(scene.flow, links), tag=scene.flow.tags.of_value.get(link.value))


def _shared_value(flow: Flow, links: list[Link]) -> ir.Value:
    """Return the last value that is the same on all the links: a tag may dequantize for each reader by itself."""
    read = {flow.value_read(link) for link in links}
    return read.pop() if len(read) == 1 else flow.tags.of_value[links[0].value].source


def curve_points(pieces: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Points along each piece: a cubic curve whose handles reach half-way down."""
    x0, y0, x1, y1 = (column[:, None] for column in pieces.T)
    return x0 + (x1 - x0) * steps**2 * (3 - 2 * steps), y0 + (y1 - y0) * (1.5 * steps * (1 - steps) + steps**3)


def ports_of(scene: Scene, box: int) -> list[tuple[QPointF, Hit]]:
    subject, card = scene.boxes[box][:2]
    if isinstance(subject, Group):
        return []
    node, item = subject if isinstance(subject, ir.Node) else None, scene.spans[box, 0]
    left, top, right, bottom = scene.rects[box].tolist()
    ports, flow = [], scene.flow
    leaving: dict[ir.Value, list[tuple[QPointF, Hit]]] = {}
    for piece in scene.pieces_in((left, top - 0.5, right, bottom + 0.5)).tolist():
        link, flags = flow.links[scene.piece_link[piece]], scene.piece_flags[piece]
        x0, y0, x1, y1 = scene.pieces[piece].tolist()
        if flags & ARRIVES and link.target == item and link.slot != CAPTURED:
            hit = Hit("input_port", node, flow.value_read(link), link.slot if node else None, box=box)
            ports.append((QPointF(x1, y1), hit))
        if flags & LEAVES and link.source == item:
            origin, tag = flow.tags.origin(link.value), flow.tags.of_value.get(link.value)
            given = _shared_value(flow, [flow.links[number] for number in flow.links_of[link.value]]) if tag else origin
            hit = Hit("output_port", node, given, origin.index() if node else None, box=box, tag=tag)
            leaving.setdefault(origin, []).append((QPointF(x0, y0), hit))

    if isinstance(subject, Terminal):
        if subject.role != "output":
            unread = QPointF((left + right) / 2, bottom), Hit("output_port", value=subject.value, box=box)
            ports += leaving.get(subject.value, [unread])
        return ports
    for number, row in enumerate(card.rows):
        if row.slot >= 0:
            at = QPointF(left, top + row_middle(number))
            ports.append((at, Hit("input_port", subject, subject.inputs[row.slot], row.slot, box=box)))
    unconnected = [slot for slot, value in enumerate(subject.inputs) if value is None]
    for place, slot in enumerate(unconnected):
        ports.append((QPointF(left + 8 + 12 * place, top), Hit("input_port", subject, None, slot, box=box)))
    spare_x = max([at.x() + 14 for starts in leaving.values() for at, _ in starts], default=(left + right) / 2)
    for index, value in enumerate(subject.outputs):
        if value in leaving:
            ports += leaving[value]
        elif value.name:
            ports.append((QPointF(min(spare_x, right), bottom), Hit("output_port", subject, value, index, box=box)))
            spare_x += 14
    return ports

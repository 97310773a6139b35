"""Where things are on a canvas, in its own coordinates, for the mouse to go to."""

import numpy as np

from studio.gui.canvas.hit_testing import ports_of


def rect_of(canvas, subject):
    """The box that shows a node or value, or that of the closed group which hides it."""
    return canvas.camera.rect_in_view(tuple(canvas.scene.rects[_box_of(canvas, subject)]))


def output_point(canvas, value):
    producer = value.producer()
    ports = _ports(canvas, producer if producer and producer.graph is canvas.graph else value)
    return next((at for at, port in ports if port.kind == "output_port" and port.value is value), None)


def input_point(canvas, node, index):
    return next((at for at, port in _ports(canvas, node) if port.kind == "input_port" and port.index == index), None)


def edge_point(canvas, value, node=None):
    """A point on a value's edge; with `node`, on the branch that leads to it."""
    scene = canvas.scene
    pieces = scene.pieces_through(value)
    if node is not None:
        pieces = pieces[scene.piece_target[pieces] == _box_of(canvas, node)]
    x0, y0, x1, y1 = scene.pieces[pieces[np.argmax(scene.pieces[pieces, 3] - scene.pieces[pieces, 1])]].tolist()
    return canvas.camera.to_view((x0 + x1) / 2, (y0 + y1) / 2)


def tag_point(canvas, node):
    """The middle of the first mark that hides a node."""
    place = canvas.scene.places_of[canvas.scene.flow.tags.of_node[node]][0]
    return canvas.camera.rect_in_view(tuple(canvas.scene.tag_rects[place])).center()


def _box_of(canvas, subject):
    return int(canvas.scene.box_of_item[canvas.scene.flow.items_showing(subject)[0]])


def _ports(canvas, subject):
    ports = ports_of(canvas.scene, _box_of(canvas, subject))
    return [(canvas.camera.to_view(at.x(), at.y()), port) for at, port in ports]

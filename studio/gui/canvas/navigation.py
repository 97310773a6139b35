"""Where the arrow keys lead: up and down along edges, left and right along a row."""

import numpy as np

from studio.core.layout.scene import Scene


def along_edge(scene: Scene, box: int, downward: bool) -> int | None:
    """The nearest box that this one feeds, or is fed by."""
    here, there = scene.flow.ends.T if downward else scene.flow.ends.T[::-1]
    start, stop = scene.spans[box]
    crossing = (here >= start) & (here < stop) & ((there < start) | (there >= stop))
    linked = scene.box_of_item[there[crossing]]
    if not len(linked):
        return None
    distance = np.abs(scene.rects[linked, 1] - scene.rects[box, 1]) + 2 * np.abs(scene.axis[linked] - scene.axis[box])
    return int(linked[distance.argmin()])


def beside(scene: Scene, box: int, rightward: bool) -> int | None:
    sideways = (scene.axis - scene.axis[box]) * (1 if rightward else -1)
    others = np.flatnonzero((sideways > 1) & ~scene.is_frame)
    if not len(others):
        return None
    middle = scene.rects[:, 1::2].mean(axis=1)
    rise = np.abs(middle[others] - middle[box])
    nearest = (sideways[others] + 4 * rise).argmin()
    return int(others[nearest]) if rise[nearest] < 250 else None

"""Resize, as one of TFLite's two operators where that reads the same elements, and otherwise axis by axis."""

from functools import partial, reduce
from typing import Any

import numpy as np

from studio.core.backends.tflite.context import Context, Converter
from studio.core.backends.tflite.graph import FLOAT, INT32, Tensor
from studio.core.backends.tflite.layouts import Order, View
from studio.core.backends.unsupported import CannotEmit
from studio.core.formats.tflite.operators.resizing import nearest_indices
from studio.core.passes.matching import attributes
from studio.core.passes.resize import COORDINATE_MODES, resize_taps, resized_axes, source_coordinates

_GRIDS = {
    "asymmetric": {"alignCorners": False, "halfPixelCenters": False},
    "half_pixel": {"alignCorners": False, "halfPixelCenters": True},
    "align_corners": {"alignCorners": True, "halfPixelCenters": False},
}
_KINDS = {"nearest": "RESIZE_NEAREST_NEIGHBOR", "linear": "RESIZE_BILINEAR"}
_TRIAL_SIZES = (7, 16)  # stand for an open size, to find the grid that a whole factor has
_TRIAL_RESULTS = (12, 37)  # and for an open size of the result

Change = tuple[int, int, float]  # of an axis: the old size, the new one, and the scale


def _resize(c: Context) -> View:
    settings, shape = attributes(c.node), c.shape()
    if settings.get("coordinate_transformation_mode", "half_pixel") not in COORDINATE_MODES:
        raise CannotEmit("TFLite does not crop while it resizes")
    given = [at for at in (2, 3) if c.has(at) and c.shape(at) != (0,)]
    if not given:
        raise CannotEmit("it has neither scales nor sizes")
    if not c.is_constant(given[0]) or not all(isinstance(size, int) for size in shape[1:]):
        return _resize_open(c, settings, given[0])
    numbers = c.constant(given[0]).tolist()
    sizes: Any = (shape[0] if isinstance(shape[0], int) else 1, *shape[1:])
    resized = resized_axes(settings, sizes, *((numbers, []) if given[0] == 2 else ([], numbers)))
    changes = {axis: (sizes[axis], size, scale) for axis, (size, scale) in resized.items()}
    if not changes:
        return c.view()
    if order := _map_order(c, set(changes)):
        both = [changes.get(axis, (sizes[axis], sizes[axis], 1.0)) for axis in order[1:3]]
        if grid := _matching_grid(settings, both):
            return c.result(_kind(c), order, c.tensor(0, order), [new for _, new, _ in both], **grid)
    x, order = c.view().tensor, c.view().order
    for axis, change in changes.items():
        x = _resample(c, x, order.index(axis), *resize_taps(settings, *change))
    return View(x, order)


def _kind(c: Context) -> str:
    return _KINDS[c.attr("mode", "nearest")]


def _map_order(c: Context, resized: set[int]) -> Order | None:
    """An order that has the resized axes in the middle of four."""
    fitting = (order for order in (c.view().order, (0, 2, 3, 1), (0, 1, 2, 3)) if resized <= set(order[1:3]))
    is_fit = c.rank() == 4 and c.view().tensor.dtype == FLOAT and c.attr("mode", "nearest") in _KINDS
    return next(fitting, None) if is_fit else None


def _matching_grid(settings: dict[str, Any], changes: list[Change]) -> dict[str, bool] | None:
    def matches(name: str, old: int, new: int, scale: float) -> bool:
        if settings.get("mode", "nearest") == "nearest":
            theirs = nearest_indices(old, new, *_GRIDS[name].values())
            return np.array_equal(resize_taps(settings, old, new, scale)[0][:, 0], theirs)
        ours = source_coordinates(settings.get("coordinate_transformation_mode", "half_pixel"), old, new, scale)
        is_filtered = settings.get("antialias") and scale < 1
        return not is_filtered and np.allclose(
            ours, source_coordinates(name, old, new, new / old), rtol=1e-6, atol=1e-6
        )

    return next((grid for name, grid in _GRIDS.items() if all(matches(name, *each) for each in changes)), None)


def _resample(c: Context, x: Tensor, place: int, indices: np.ndarray, weights: np.ndarray | None) -> Tensor:
    graph, shape = c.graph, (*x.shape[:place], len(indices), *x.shape[place + 1 :])
    taps = [graph.op("GATHER", x, column, shape=shape, axis=place) for column in indices.T]
    if weights is None:
        return taps[0]
    if x.dtype != FLOAT:
        raise CannotEmit("TFLite interpolates only float32")
    columns = weights.T.reshape(*weights.T.shape, *[1] * (len(shape) - 1 - place))
    return reduce(partial(graph.binary, "ADD"), map(partial(graph.binary, "MUL"), taps, columns))


def _resize_open(c: Context, settings: dict[str, Any], index: int) -> View:
    graph, shape = c.graph, c.shape()
    unchanged = {axis for axis, size in enumerate(c.result_shape) if size == shape[axis]}
    scales = c.constant(2).tolist() if index == 2 and c.is_constant(2) else []
    unchanged |= {axis for axis, scale in enumerate(scales) if scale == 1}
    # Of sizes that are computed, exporters copy the batch and the channels from the input.
    order = _map_order(c, set(range(c.rank())) - (unchanged if scales or len(unchanged) > 1 else {0, 1}))
    is_plain = "axes" not in settings and settings.get("keep_aspect_ratio_policy", "stretch") == "stretch"
    if order and is_plain and scales and all(scale == int(scale) for scale in scales):
        factors = [int(scales[axis]) for axis in order[1:3]]
        trials = [(size, size * factor, float(factor)) for size in _TRIAL_SIZES for factor in factors]
        target = graph.binary("MUL", graph.sizes([shape[axis] for axis in order[1:3]]), np.array(factors))
    elif order and is_plain and index == 3 and not settings.get("antialias"):
        trials = [(old, new, new / old) for old in _TRIAL_SIZES for new in _TRIAL_RESULTS]
        target = graph.op("GATHER", graph.cast(c.tensor(3), INT32), order[1:3], shape=[2], axis=0)
    else:
        raise CannotEmit("its sizes are left open, and TFLite then resizes only a map's height and width")
    if (grid := _matching_grid(settings, trials)) is None:
        raise CannotEmit("its sizes are left open, and TFLite has no grid like its own")
    return c.result(_kind(c), order, c.tensor(0, order), target, **grid)


OPERATORS: dict[str, Converter] = {"Resize": _resize}

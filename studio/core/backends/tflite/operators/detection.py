"""Non-maximum suppression (NMS)."""

import numpy as np

from studio.core.backends.tflite.context import Context, Converter
from studio.core.backends.tflite.graph import FLOAT, INT32, INT64, Graph, Tensor
from studio.core.backends.tflite.layouts import View
from studio.core.backends.unsupported import CannotEmit

_MAX_RUNS, _MAX_BOXES = 1000, 1 << 20


def _non_max_suppression(c: Context) -> View:
    """TFLite's takes one class of one picture."""
    graph, (batch, classes) = c.graph, c.fixed(*c.shape(1)[:2])
    if batch * classes > _MAX_RUNS:
        raise CannotEmit(f"it would take more than {_MAX_RUNS} operators, one for each class of each picture")
    boxes, scores, count = c.floats(0), c.floats(1), c.shape(1)[2]
    if c.attr("center_point_box"):
        centres, half = graph.slice(boxes, 2, 0, 2), graph.binary("MUL", graph.slice(boxes, 2, 2, 4), 0.5)
        boxes = graph.concatenate([graph.binary(kind, centres, half) for kind in ("SUB", "ADD")], 2)
    most = min(c.constant(2, "limit").item() if c.has(2) else 0, count if isinstance(count, int) else _MAX_BOXES)
    if most <= 0:
        raise CannotEmit("it selects nothing")
    limits, rows = _thresholds(c), []
    for picture in range(batch):
        own = graph.reshape(graph.slice(boxes, 0, picture, picture + 1), (count, 4))
        for label in range(classes):
            one = graph.strided(scores, {0: slice(picture, picture + 1, 1), 1: slice(label, label + 1, 1)})
            kept = _selected(graph, own, graph.reshape(one, (count,)), most, limits)
            rows.append(graph.binary("ADD", graph.pad(kept, [(0, 0), (2, 0)]), np.array([picture, label, 0])))
    return View.plain(graph.cast(graph.concatenate(rows, 0), INT64))


def _thresholds(c: Context) -> list[Tensor]:
    """Of the IoU and of the score. TFLite drops a box whose IoU equals the threshold, and ONNX keeps it."""
    graph = c.graph
    iou = c.floats(3) if c.has(3) else graph.constant(0, FLOAT)
    if iou.is_constant:
        iou = graph.constant(np.nextafter(iou.values(), np.float32(1)).clip(np.finfo(FLOAT).tiny, 1))
    return [graph.reshape(each, ()) for each in (iou, c.floats(4) if c.has(4) else graph.constant(-np.inf, FLOAT))]


def _selected(graph: Graph, boxes: Tensor, scores: Tensor, most: int, thresholds: list[Tensor]) -> Tensor:
    """The indices as a column, without the padding that TFLite gives them."""
    indices, found = graph.new([most], INT32, "NMS"), graph.new([], INT32, "NMS")
    graph.add("NON_MAX_SUPPRESSION_V4", [boxes, scores, most, *thresholds], [indices, found])
    sizes = graph.sizes([graph.reshape(found, (1,)), 1])
    return graph.op("SLICE", graph.reshape(indices, (most, 1)), [0, 0], sizes, shape=[None, 1])


OPERATORS: dict[str, Converter] = {"NonMaxSuppression": _non_max_suppression}

"""Boxes, from the forms in which detectors give them."""

from dataclasses import dataclass

import numpy as np

from studio.core.runtime.engine import Arrays

LOWEST_SCORE = 0.05
_MOST_CANDIDATES = 1000
_MOST_FINAL_ROWS = 400  # an output with more is taken to be raw, with duplicates still in it


@dataclass(frozen=True)
class Boxes:
    """Of the first picture in the batch, best first."""

    corners: np.ndarray  # left, top, right, bottom, as shares of the picture
    scores: np.ndarray
    classes: np.ndarray

    def above(self, score: float) -> "Boxes":
        return self.taken(self.scores >= score)

    def taken(self, rows: np.ndarray) -> "Boxes":
        return Boxes(self.corners[rows], self.scores[rows], self.classes[rows])


def iou(these: np.ndarray, those: np.ndarray) -> np.ndarray:
    """Intersection over union, of each with each."""
    low, high = np.maximum(these[:, None, :2], those[:, :2]), np.minimum(these[:, None, 2:], those[:, 2:])
    shared = (high - low).clip(0).prod(2)
    areas = [(corners[:, 2:] - corners[:, :2]).clip(0).prod(1) for corners in (these, those)]
    return shared / np.maximum(areas[0][:, None] + areas[1] - shared, 1e-12)


def find_boxes(outputs: Arrays, size: tuple[int, int]) -> Boxes | None:
    """None unless the outputs are decoded boxes. Offsets from anchors that the model does not hold cannot be drawn."""
    tables = {name: table for name, array in outputs.items() if (table := _first_of_batch(array)) is not None}
    if len({len(table) for table in tables.values() if table.shape[1] == 4}) > 2:
        return None  # a raw head for each size of object
    for name, table in tables.items():
        others = {key: other for key, other in tables.items() if key != name}
        found = _with_scores_apart(table, others) if table.shape[1] == 4 else _in_one_table(table, outputs[name].ndim)
        if found is not None and (boxes := _filter_and_nms(found, size)):
            return boxes
    return None


def _first_of_batch(array: np.ndarray) -> np.ndarray | None:
    if (array.ndim == 4 and array.shape[1] != 1) or not 1 <= array.ndim <= 4 or 0 in array.shape[:-2]:
        return None
    return np.atleast_2d(array[(0,) * (array.ndim - 2)]).astype(np.float32)


def _is_score(values: np.ndarray) -> bool:
    return bool(np.all((values >= 0) & (values <= 1.0001)))


def _is_whole(values: np.ndarray) -> bool:
    return bool(np.array_equal(values, values.round()))


def _from_centres(boxes: np.ndarray) -> np.ndarray:
    return np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])


def _best_class(corners: np.ndarray, scores: np.ndarray, first_class: int = 0) -> Boxes:
    return Boxes(corners, scores.max(1), scores.argmax(1) + first_class)


def _in_one_table(table: np.ndarray, rank: int) -> Boxes | None:
    rows, columns = table.shape
    if rank == 2 and rows == 1:
        return None
    if _is_score(table) and np.allclose(table.sum(1), 1, atol=0.01):  # a softmax at each step, as in reading text
        return None
    if columns == 7 and _is_whole(table[:, :2]) and _is_score(table[:, 2].clip(0)):  # SSD: picture, class, score, box
        first = table[table[:, 0] == 0]
        return Boxes(first[:, 3:], first[:, 2], first[:, 1])
    if columns == 6 and _is_whole(table[:, 5]) and _is_score(table[:, 4]):  # box, score, class
        return Boxes(table[:, :4], table[:, 4], table[:, 5])
    if rank == 3 and rows > max(columns, _MOST_FINAL_ROWS) and columns > 5 and _is_score(table[:, 4:]):  # YOLOv5
        return _best_class(_from_centres(table[:, :4]), table[:, 4:5] * table[:, 5:])
    if rank == 3 and columns > max(rows, _MOST_FINAL_ROWS) and rows > 4 and _is_score(table[4:]):  # YOLOv8
        return _best_class(_from_centres(table[:4].T), table[4:].T)
    return None


def _with_scores_apart(corners: np.ndarray, others: Arrays) -> Boxes | None:
    count = len(corners)
    lists = [table[0] for table in others.values() if table.shape == (1, count)]
    scores = next((each for each in sorted(lists, key=_is_whole) if _is_score(each)), None)
    if scores is not None:
        classes = next((each for each in lists if each is not scores and _is_whole(each)), np.zeros(count))
        has_count = any(table.size == 1 for table in others.values()) and len(others) > 2
        return Boxes(corners[:, [1, 0, 3, 2]] if has_count else corners, scores, classes)  # TensorFlow puts y first
    table = next((table for table in others.values() if len(table) == count > 4), None)
    if table is None:
        return None
    if not _is_score(table):
        if not _is_score(corners) or table.shape[1] < 2:
            return None
        powers = np.exp(table - table.max(1, keepdims=True))  # DETR: logits, whose last class is "nothing"
        return _best_class(_from_centres(corners), (powers / powers.sum(1, keepdims=True))[:, :-1])
    has_background = table.shape[1] > 1 and np.allclose(table.sum(1), 1, atol=0.05)
    return _best_class(corners, table[:, 1:], 1) if has_background else _best_class(corners, table)


def _filter_and_nms(found: Boxes, size: tuple[int, int]) -> Boxes | None:
    corners = found.corners
    if len(corners) and np.mean(np.all(corners[:, 2:] >= corners[:, :2], axis=1)) < 0.9:
        return None
    if np.abs(corners).max(initial=0) > 4:
        corners = corners / np.array([size[1], size[0]] * 2, np.float32)
    boxes = Boxes(corners, found.scores, found.classes.astype(np.int64)).above(LOWEST_SCORE)
    boxes = boxes.taken(np.argsort(-boxes.scores, kind="stable")[:_MOST_CANDIDATES])
    if len(corners) <= _MOST_FINAL_ROWS:
        return boxes
    hides = (iou(boxes.corners, boxes.corners) > 0.45) & (boxes.classes[:, None] == boxes.classes)
    kept = np.ones(len(hides), bool)
    for index in range(len(hides)):
        if kept[index]:
            kept[index + 1 :] &= ~hides[index, index + 1 :]
    return boxes.taken(kept)

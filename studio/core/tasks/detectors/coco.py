"""COCO's average precision, of boxes, masks and keypoints.

faster-coco-eval matches each image's detections to its objects as the image comes in, and only the outcomes are kept.
So no mask outlives its image, and the interval needs no matching again.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from studio.core.data import Sample
from studio.core.data.annotations import Objects
from studio.core.jobs import StudioError
from studio.core.tasks.base import SCORE_THRESHOLD
from studio.core.tasks.classes import LabelMap
from studio.core.tasks.detectors.detections import Detections, box_areas, box_intersections
from studio.core.tasks.metrics.base import ClassScore, Metric, Score, no_ground_truth
from studio.core.tasks.metrics.uncertainty import jackknife

_THRESHOLDS = np.linspace(0.5, 0.95, 10)
_RECALLS = np.linspace(0, 1, 101)
_COCO_SIGMAS = np.array([26, 25, 25, 35, 35, 79, 79, 72, 72, 62, 62, 107, 107, 87, 87, 89, 89]) / 1000
_AREA_OF_BOX = 0.53  # that a body fills, where a data set states no area


def _box_ious(found: Detections, truth: Objects, crowd: np.ndarray, is_same: np.ndarray) -> np.ndarray:
    from faster_coco_eval import mask

    these, those = (
        np.hstack([box[:, :2], box[:, 2:] - box[:, :2]]).astype(float) for box in (found.boxes, truth.boxes)
    )
    return np.asarray(mask.iou(these, those, crowd.astype(int).tolist()))


def _mask_ious(found: Detections, truth: Objects, crowd: np.ndarray, is_same: np.ndarray) -> np.ndarray:
    from faster_coco_eval import mask

    segments = zip(truth.segments or (), truth.boxes.tolist(), strict=True)
    true = [_encoded(segment, box, found.image_size) for segment, box in segments]
    # A mask lies within its box, so most need not be made: they cannot cover enough of any object.
    corners = np.array(mask.toBbox(true)).reshape(-1, 4)
    corners[:, 2:] += corners[:, :2]
    needed = np.where(crowd, 0, _THRESHOLDS[0] * mask.area(true))
    shared = box_intersections(found.boxes + np.array([-1, -1, 1, 1]), corners)
    ious = np.zeros(is_same.shape)
    for row in np.flatnonzero((is_same & (shared > needed)).any(1)).tolist():
        ious[row] = np.ravel(mask.iou([mask.encode(found.mask(row).view(np.uint8))], true, crowd.astype(int).tolist()))
    return ious


def _encoded(segment: Any, box: list[float], size: tuple[int, int]) -> dict[str, Any]:
    """An object's mask as RLE. One that has no outline fills its box."""
    from faster_coco_eval import mask

    if isinstance(segment, dict) and tuple(segment["size"]) != size[::-1]:
        raise StudioError("One of its masks has another size than the picture.", "Export the data set again.")
    if not isinstance(segment, dict):
        rectangle = [box[at] for at in (0, 1, 2, 1, 2, 3, 0, 3)]
        segment = [list(map(float, polygon)) for polygon in segment or () if len(polygon) >= 6] or [rectangle]
    return dict(mask.segmToRle(segment, *size))


def _keypoint_similarities(found: Detections, truth: Objects, crowd: np.ndarray, is_same: np.ndarray) -> np.ndarray:
    """OKS. An object without labelled points excuses whatever is found within one box's size around it."""
    assert found.keypoints is not None and truth.keypoints is not None
    if (count := found.keypoints.shape[1]) != truth.keypoints.shape[1]:
        raise StudioError(
            f"The model gives {count} keypoints for each object, and the data set has {truth.keypoints.shape[1]}.",
            "Choose the data set that suits the model.",
        )
    sigmas = _COCO_SIGMAS if count == len(_COCO_SIGMAS) else np.full(count, 1 / count)
    areas = box_areas(truth.boxes) * _AREA_OF_BOX if truth.areas is None else truth.areas
    points, similarities = found.keypoints[..., :2].astype(float), np.zeros(is_same.shape)
    for column, (true, box) in enumerate(zip(truth.keypoints, truth.boxes, strict=True)):
        counted, nearest = true[:, 2] > 0, true[:, :2]
        if not counted.any():
            counted, nearest = ~counted, points.clip(2 * box[:2] - box[2:], 2 * box[2:] - box[:2])
        errors = np.square(points - nearest).sum(2) / (8 * sigmas**2 * (areas[column] + np.spacing(1)))
        similarities[:, column] = np.exp(-errors[:, counted]).mean(1)
    return similarities


@dataclass(frozen=True)
class Measure:
    name: str
    overlap: str
    similarities: Callable[[Detections, Objects, np.ndarray, np.ndarray], np.ndarray]  # detections x objects
    needs: str = "boxes"  # the field of `Objects`
    max_detections: int = 100  # of one class in one image


BOXES = Measure("mAP", "IoU", _box_ious)
MASKS = Measure("mask mAP", "IoU", _mask_ious, "segments")
KEYPOINTS = Measure("keypoint AP", "OKS", _keypoint_similarities, "keypoints", 20)


class CocoMetric(Metric[Detections]):
    """Boxes are always scored, beside the masks or keypoints, and alone if the data set has neither."""

    def __init__(self, labels: LabelMap, measure: Measure) -> None:
        self._labels, self._outcomes = labels, [_Outcomes(each) for each in dict.fromkeys([measure, BOXES])]

    def add(self, prediction: Detections, sample: Sample) -> float | None:
        if (objects := sample.annotation.objects) is None:
            return None
        numbers = np.array([-1 if number is None else number for number in map(self._labels, objects.labels)], int)
        usable = [
            each for each in self._outcomes if not len(numbers) or getattr(objects, each.measure.needs) is not None
        ]
        return [each.add(prediction, objects, numbers) for each in usable][0]  # noqa: RUF015 - every one is added

    def label_map(self) -> LabelMap:
        return self._labels

    def score(self) -> Score:
        scored = [each for each in self._outcomes if each.has_objects]
        if not scored:
            self._labels.refuse_unmatched()
            raise no_ground_truth("boxes", "Give a YOLO data.yaml, a COCO .json or a Pascal VOC folder.")
        main, notes, names = scored[0], self._labels.notes(), self._labels.names
        if main is not self._outcomes[0]:
            notes.append(f"The data set has no {self._outcomes[0].measure.needs}, so only the boxes were scored.")
        classes, measure = main.by_class(), main.measure
        curves = _curves(classes, np.ones(main.images, bool))
        others = {f"{measure.name} at {measure.overlap} 0.5": _mean([curve[0] for curve in curves.values()])}
        for boxes in scored[1:]:
            others["box mAP"] = _mean(list(_curves(boxes.by_class(), np.ones(boxes.images, bool)).values()))
        return Score(
            measure.name,
            _mean(list(curves.values())),
            main.images,
            others=others,
            classes=[
                ClassScore(names[at], _mean([curve]), len(classes[at].objects), curve[0])
                for at, curve in curves.items()
            ],
            notes=notes,
            counted="objects",
            partials=jackknife(lambda kept: _mean(list(_curves(classes, kept).values())), main.images),
        )


@dataclass(frozen=True)
class _Ranked:
    """One class's detections in all images, the best first."""

    objects: np.ndarray  # the image of each true object
    images: np.ndarray  # the image of each detection
    ranks: np.ndarray  # of the few that match at some threshold
    hits: np.ndarray  # thresholds x those few
    ignored: np.ndarray

    def precision(self, kept: np.ndarray) -> np.ndarray | None:
        """At each threshold and recall, on the `kept` images. None if they have no object of the class."""
        if not (count := int(kept[self.objects].sum())):
            return None
        is_kept = kept[self.images]
        hits, ignored = self.hits & is_kept[self.ranks], self.ignored & is_kept[self.ranks]
        found, counted = hits.cumsum(1), is_kept.cumsum()[self.ranks] - ignored.cumsum(1)
        at_hits = np.zeros((len(_THRESHOLDS), count))
        at_hits[hits.nonzero()[0], found[hits] - 1] = found[hits] / counted[hits]
        best_from_here = np.maximum.accumulate(at_hits[:, ::-1], axis=1)[:, ::-1]
        return best_from_here[:, np.searchsorted(np.arange(1, count + 1) / count, _RECALLS)]


def _curves(classes: dict[int, _Ranked], kept: np.ndarray) -> dict[int, np.ndarray]:
    return {number: curve for number, each in classes.items() if (curve := each.precision(kept)) is not None}


def _mean(curves: list[np.ndarray]) -> float:
    return float(np.mean(curves)) if curves else float("nan")


class _Outcomes:
    """Twelve bytes for each detection: its score, its class, and bits for the thresholds at which it matched."""

    _ROW = np.dtype([("score", "f4"), ("label", "i4"), ("hits", "u2"), ("ignored", "u2")])
    _BITS = 1 << np.arange(len(_THRESHOLDS))

    def __init__(self, measure: Measure) -> None:
        self.measure = measure
        self._rows: list[np.ndarray] = []
        self._objects: list[np.ndarray] = []  # their classes

    @property
    def images(self) -> int:
        return len(self._rows)

    @property
    def has_objects(self) -> bool:
        return any(map(len, self._objects))

    def add(self, found: Detections, truth: Objects, labels: np.ndarray) -> float:
        """Returns the F1 score of the confident detections, as a mean over the thresholds."""
        found = _best_of_each_class(found, self.measure.max_detections)
        crowd = np.zeros(len(labels), bool) if truth.crowd is None else truth.crowd.astype(bool)
        uncounted = crowd | (labels < 0)
        if self.measure is KEYPOINTS and truth.keypoints is not None and len(labels):
            uncounted |= ~(truth.keypoints[..., 2] > 0).any(1)
        hits, ignored = np.zeros((2, len(_THRESHOLDS), len(found)), bool)
        if (is_same := found.labels[:, None] == labels).any():
            similarities = self.measure.similarities(found, truth, crowd, is_same) * is_same
            if len(near := np.flatnonzero(similarities.max(1) >= _THRESHOLDS[0])):
                hits[:, near], ignored[:, near] = _match(similarities[near], crowd, uncounted)
        rows = np.empty(len(found), self._ROW)
        rows["score"], rows["label"] = found.scores, found.labels
        rows["hits"], rows["ignored"] = self._BITS @ hits, self._BITS @ ignored
        self._rows.append(rows)
        self._objects.append(labels[~uncounted])
        is_confident = found.scores >= SCORE_THRESHOLD
        total = (~ignored & is_confident).sum(1) + len(self._objects[-1])
        return float(np.where(total, 2 * (hits & is_confident).sum(1) / total.clip(1), 1).mean())

    def by_class(self) -> dict[int, _Ranked]:
        rows, labels = np.concatenate(self._rows), np.concatenate(self._objects)
        images, homes = (np.arange(self.images).repeat([*map(len, each)]) for each in (self._rows, self._objects))
        order = np.lexsort((-rows["score"], rows["label"]))
        sorted_labels, classes = rows["label"][order], {}
        for number in np.unique(labels).tolist():
            own = order[slice(*np.searchsorted(sorted_labels, [number, number + 1]))]
            ranks = np.flatnonzero(rows["hits"][own] | rows["ignored"][own])
            hits, ignored = (rows[name][own[ranks]] & self._BITS[:, None] > 0 for name in ("hits", "ignored"))
            classes[number] = _Ranked(homes[labels == number], images[own], ranks, hits, ignored)
        return classes


def _best_of_each_class(found: Detections, count: int) -> Detections:
    kept = np.ones(len(found), bool)
    for label, total in Counter(found.labels.tolist()).items():
        if total > count:
            kept[np.flatnonzero(found.labels == label)[count:]] = False
    return found.taken(kept)


def _match(similarities: np.ndarray, crowd: np.ndarray, uncounted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whether each detection, the best first, is a hit at each threshold, and whether it is ignored.

    All classes go as one, which is the same as each by itself since similarities across classes are 0.
    """
    from faster_coco_eval import faster_eval_api_cpp as coco

    shared = {"image_id": 1, "category_id": 1, "area": 1.0}
    objects, detections = coco.Dataset(), coco.Dataset()
    flags = zip(crowd.tolist(), uncounted.tolist(), strict=True)
    objects.append_batch([{**shared, "id": at, "iscrowd": a, "ignore": b} for at, (a, b) in enumerate(flags, 1)])
    detections.append_batch([{**shared, "id": at + 1, "score": 1 / (at + 1)} for at in range(len(similarities))])
    (image,) = coco.COCOevalEvaluateImages(
        [[0, 2]],
        len(similarities),
        _THRESHOLDS.tolist(),
        [[similarities.tolist()]],
        objects,
        detections,
        [1],
        [1],
        True,
    )
    matches, _, _, _, ignores, *_ = image.__getstate__()
    matched, ignored = (np.reshape(each, (len(_THRESHOLDS), -1)).astype(bool) for each in (matches, ignores))
    return matched & ~ignored, ignored

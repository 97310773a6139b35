"""A smooth estimate of the mAP that a detector loses when its outputs move. It looks at the boxes before NMS."""

import numpy as np

from studio.core.runtime import Arrays
from studio.core.tasks.detectors.base import BOXES, COEFFICIENTS, KEYPOINTS, LABELS, PROTOTYPES, SCORES
from studio.core.tasks.detectors.detections import box_iou
from studio.core.tasks.drift import binary_drift

_MIN_SCORE, _MAX_ROWS = 0.05, 400
_SAME_BOX = 0.3  # IoU
# A detector's own boxes miss by about 0.2 in IoU, and noise e makes that 0.2 + e² / 0.4.
_SQUARED_ERROR_COST = 2.5
_MAP_PER_DRIFT = 1 / 6  # measured on YOLOv5n with rounded weights, for losses of 1 to 10 points
_KEYPOINT_TOLERANCE = 0.25  # of the box's diagonal: a move that costs as much as losing the whole IoU


def detection_drift(expected: Arrays, actual: Arrays) -> float:
    """Both are the results of `candidates_model`. Each box counts by its score."""
    mine, theirs = ({name: array[0] for name, array in each.items()} for each in (expected, actual))
    mine, theirs = _strong(mine, _MIN_SCORE), _strong(theirs, _MIN_SCORE / 10)
    return _drift_of(mine, _partners(mine, theirs)) if len(mine[BOXES]) else _new_scores(theirs)


def _drift_of(mine: Arrays, theirs: Arrays) -> float:
    weights, boxes = mine[SCORES].max(1), mine[BOXES]
    errors = (1 - box_iou(boxes, theirs[BOXES]).diagonal()) ** 2
    if KEYPOINTS in mine:
        reach = _KEYPOINT_TOLERANCE * np.linalg.norm(boxes[:, 2:] - boxes[:, :2], axis=1)
        moves = ((mine[KEYPOINTS] - theirs[KEYPOINTS])[..., :2] ** 2).sum(2) * mine[KEYPOINTS][..., 2]
        errors += moves.mean(1) / np.maximum(reach**2, 1e-12)
    if COEFFICIENTS in mine:
        masks = [each[COEFFICIENTS] @ _pixels(each[PROTOTYPES], each[COEFFICIENTS]) for each in (mine, theirs)]
        errors += ((masks[0] - masks[1]) ** 2).mean(1) / np.maximum(masks[0].var(1), 1e-12)
    lost = binary_drift(mine[SCORES], theirs[SCORES]).sum() + weights @ np.nan_to_num(
        _SQUARED_ERROR_COST * errors, nan=1
    ).clip(0, 1)
    return min(_MAP_PER_DRIFT * float(lost / max(weights.sum(), 1)), 1.0)


def _pixels(prototypes: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """Every seventh pixel of each prototype."""
    return prototypes.reshape(coefficients.shape[1], -1)[:, ::7]


def _new_scores(theirs: Arrays) -> float:
    """What it costs to find something in a picture in which there was nothing."""
    return float(binary_drift(np.full(1, _MIN_SCORE), theirs[SCORES].max(initial=_MIN_SCORE)[None])[0])


def _strong(found: Arrays, min_score: float) -> Arrays:
    """The best rows, with a column of scores for each class, or just one if the rows have labels."""
    scores = np.nan_to_num(found[SCORES][:, None] if found[SCORES].ndim == 1 else found[SCORES]).clip(0, 1)
    best = scores.max(1)
    return _rows(found | {SCORES: scores}, np.argsort(-best)[: min(np.count_nonzero(best > min_score), _MAX_ROWS)])


def _partners(mine: Arrays, theirs: Arrays) -> Arrays:
    """For each of my rows, their likest, since rows may be sorted by score. Its scores are 0 if it is far off."""
    if not len(theirs[BOXES]):
        return mine | {SCORES: np.zeros_like(mine[SCORES])}
    ious = box_iou(mine[BOXES], theirs[BOXES]) * (mine[LABELS][:, None] == theirs[LABELS] if LABELS in mine else 1)
    classes = mine[SCORES].argmax(1)
    rows = (ious - np.abs(mine[SCORES].max(1)[:, None] - theirs[SCORES][:, classes].T)).argmax(1)
    taken = _rows(theirs, rows)
    return taken | {SCORES: taken[SCORES] * (ious[np.arange(len(rows)), rows, None] >= _SAME_BOX)}


def _rows(found: Arrays, rows: np.ndarray) -> Arrays:
    return {name: array if name == PROTOTYPES else array[rows] for name, array in found.items()}

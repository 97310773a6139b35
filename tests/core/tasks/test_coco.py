"""Box, mask and keypoint AP against pycocotools."""

import numpy as np
import pytest
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from studio.core.data import Sample
from studio.core.data.annotations import Annotation, Objects
from studio.core.data.placement import Placement
from studio.core.jobs import StudioError
from studio.core.tasks.classes import ClassNames, LabelMap
from studio.core.tasks.detection import Detections
from studio.core.tasks.detectors.coco import BOXES, KEYPOINTS, MASKS, CocoMetric
from studio.core.tasks.detectors.masks import Masks

SIZE = (96, 80)


def scene(rng):
    """Objects, some of them crowds or without keypoints, and noisy detections of them."""
    count = rng.integers(0, 6)
    low = rng.uniform(0, 40, (count, 2))
    boxes = np.hstack([low, low + rng.uniform(12, 38, (count, 2))])
    labels, points = rng.integers(0, 3, count), rng.uniform(boxes[:, None, :2], boxes[:, None, 2:], (count, 17, 2))
    seen = 2 * (rng.random((count, 17, 1)) < 0.8) * (rng.random((count, 1, 1)) < 0.85)
    segments = tuple([[a, b, c, b, c, d, a + 5, d]] for a, b, c, d in boxes.tolist())
    areas, crowd = (boxes[:, 2:] - low).prod(1), rng.random(count) < 0.15
    truth = Objects(boxes, tuple(labels.tolist()), crowd, areas, segments, np.concatenate([points, seen], 2))
    rows = rng.integers(0, max(count, 1), 22 * count)
    noise = rng.uniform(0.2, 5, (len(rows), 1))
    corners = np.sort((boxes[rows] + noise * rng.normal(size=(len(rows), 4))).reshape(-1, 2, 2), 1).clip(0, SIZE)
    moved = points[rows] + noise[:, None] * rng.normal(size=(len(rows), 17, 2))
    found = Detections(
        corners.reshape(-1, 4),
        np.sort(rng.random(len(rows)).round(2) + 0.01)[::-1].astype("f4"),
        np.where(rng.random(len(rows)) < 0.8, labels[rows], rng.integers(0, 4, len(rows))),
        SIZE,
        Masks(rng.uniform(0.45, 1, (len(rows), 6, 6)), Placement(SIZE, SIZE), cover_boxes=True),
        np.concatenate([moved, np.ones((len(rows), 17, 1))], 2),
    )
    return truth, found


def in_pycocotools(scenes, kind):
    objects, detections = [], []
    for image, (truth, found) in enumerate(scenes):
        for at, box in enumerate(truth.boxes):
            objects.append(
                {
                    "image_id": image,
                    "category_id": truth.labels[at],
                    "bbox": [*box[:2], *(box[2:] - box[:2])],
                    "iscrowd": int(truth.crowd[at]),
                    "area": truth.areas[at],
                    "segmentation": truth.segments[at],
                    "keypoints": truth.keypoints[at].ravel(),
                    "num_keypoints": np.count_nonzero(truth.keypoints[at, :, 2]),
                }
            )
        for at, box in enumerate(found.boxes):
            detections.append(
                {
                    "image_id": image,
                    "category_id": found.labels[at],
                    "bbox": [*box[:2], *(box[2:] - box[:2])],
                    "score": found.scores[at],
                    "area": 1,
                    "keypoints": found.keypoints[at].ravel(),
                    "segmentation": kind == "segm" and coco_mask.encode(found.mask(at).astype(np.uint8)),
                }
            )
    sides = [COCO(), COCO()]
    for side, entries in zip(sides, (objects, detections), strict=True):
        side.dataset = {
            "images": [{"id": image, "width": SIZE[0], "height": SIZE[1]} for image in range(len(scenes))],
            "categories": [{"id": number} for number in range(4)],
            "annotations": [{**entry, "id": number} for number, entry in enumerate(entries, 1)],
        }
        side.createIndex()
    evaluation = COCOeval(*sides, kind)
    evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    return evaluation


def scored(scenes, measure):
    metric = CocoMetric(LabelMap(ClassNames(list("abcd")), [], 4), measure)
    qualities = [metric.add(found, Sample("", {}, Annotation(objects=truth))) for truth, found in scenes]
    return metric.score(), qualities


@pytest.mark.parametrize(("measure", "kind"), [(BOXES, "bbox"), (MASKS, "segm"), (KEYPOINTS, "keypoints")])
def test_the_figures_are_those_of_pycocotools(measure, kind):
    rng = np.random.default_rng(0)
    scenes = [scene(rng) for _ in range(14)]
    (score, _), expected = scored(scenes, measure), in_pycocotools(scenes, kind)
    assert 0.02 < score.value < 0.9 and score.interval[0] < score.value < score.interval[1]
    assert [score.value, next(iter(score.others.values()))] == pytest.approx(expected.stats[:2])
    precision = expected.eval["precision"][:, :, :3, 0, -1]
    assert [each.value for each in score.classes] == pytest.approx(precision.mean((0, 1)))
    np.testing.assert_allclose([each.precision for each in score.classes], precision[0].T)
    without_first_group = [each for at, each in enumerate(scenes) if at % 10]
    assert score.partials[0] == pytest.approx(scored(without_first_group, measure)[0].value)


def test_quality_and_data_without_masks():
    truth = Objects(np.array([[10.0, 10, 50, 50]]), (1,))
    right = Detections(truth.boxes, np.float32([0.9]), np.array([1]), SIZE)
    empty = Objects(np.zeros((0, 4)), ())
    score, qualities = scored(
        [(truth, right), (truth, right.taken([])), (empty, right), (empty, right.taken([]))], BOXES
    )
    assert qualities == [1, 0, 0, 1] and score.samples == 4
    score, _ = scored([(truth, right)], MASKS)
    assert (score.metric, score.value) == ("mAP", 1) and "only the boxes" in score.notes[-1]
    with pytest.raises(StudioError, match="no boxes"):
        scored([(empty, right)], BOXES)

"""The answer of a detector, an instance segmenter or a pose model."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from studio.core.data.placement import Placement
from studio.core.runtime import Arrays
from studio.core.tasks.agreement import Agreement
from studio.core.tasks.base import SCORE_THRESHOLD, Prediction
from studio.core.tasks.classes import ClassNames
from studio.core.tasks.detectors.base import (
    BOX_MASKS,
    BOXES,
    COEFFICIENTS,
    KEYPOINTS,
    LABELS,
    MASKS,
    PROTOTYPES,
    SCORES,
)
from studio.core.tasks.detectors.masks import Masks
from studio.core.tasks.drawing import class_colour, draw_boxes, draw_keypoints, fitted_size, tint_classes

if TYPE_CHECKING:
    from PIL.Image import Image

_SAME_BOX, _SAME_OUTLINE = 0.5, 0.75  # IoU
_SCORE_SLACK, _SCORE_SHARE = 0.1, 2 / 3
_SAME_PLACE = 0.05  # of the box's diagonal
SEEN_KEYPOINT = 0.3
_DRAWN_MASK_SIDE, _COMPARED_MASK_SIDE = 1280, 320


@dataclass(frozen=True)
class Detections(Prediction):
    """The best first. One box may be there as several classes, as mAP wants it; `shown` leaves only its best."""

    boxes: np.ndarray  # N x 4: left, top, right, bottom
    scores: np.ndarray
    labels: np.ndarray
    image_size: tuple[int, int]  # width and height
    masks: Masks | None = None
    keypoints: np.ndarray | None = None  # N x K x 3: x, y and a score

    has_scores = True

    @classmethod
    def of(cls, decoded: Arrays, placement: Placement) -> Detections:
        """From a decoder's results for the first picture of a batch."""
        first = {name: array[0] for name, array in decoded.items()}
        masks = keypoints = None
        if (
            rows := next((first[name] for name in (COEFFICIENTS, MASKS, BOX_MASKS) if name in first), None)
        ) is not None:
            masks = Masks(rows, placement, first.get(PROTOTYPES), BOX_MASKS in first)
        if KEYPOINTS in first:
            keypoints = np.concatenate(
                [placement.points_to_image(first[KEYPOINTS][..., :2]), first[KEYPOINTS][..., 2:]], 2
            )
        boxes = placement.boxes_to_image(first[BOXES])
        is_used = (first[SCORES] > 0) & (first[LABELS] >= 0) & (boxes[:, 2:] >= boxes[:, :2]).all(1)
        return cls(boxes, first[SCORES].clip(0, 1), first[LABELS], placement.image_size, masks, keypoints).taken(
            is_used
        )

    def __len__(self) -> int:
        return len(self.scores)

    def __bool__(self) -> bool:
        return True  # finding nothing is an answer too

    def taken(self, rows: np.ndarray) -> Detections:
        return replace(
            self,
            boxes=self.boxes[rows],
            scores=self.scores[rows],
            labels=self.labels[rows],
            masks=self.masks and self.masks.taken(rows),
            keypoints=None if self.keypoints is None else self.keypoints[rows],
        )

    def shown(self, threshold: float = SCORE_THRESHOLD) -> Detections:
        rows = np.flatnonzero(self.scores >= threshold)
        return self.taken(rows[np.sort(np.unique(self.boxes[rows], axis=0, return_index=True)[1])])

    def mask(self, row: int, size: tuple[int, int] | None = None) -> np.ndarray:
        """Whether each pixel of the image, resized to `size` (width, height) if given, is of that object."""
        assert self.masks
        return self.masks.in_image(row, self.boxes[row], size or self.image_size)

    def ranking(self, names: ClassNames, threshold: float = SCORE_THRESHOLD) -> list[tuple[str, float]]:
        shown = self.shown(threshold)
        return [
            (names[label], score) for label, score in zip(shown.labels.tolist(), shown.scores.tolist(), strict=True)
        ]

    def legend(self, names: ClassNames) -> dict[str, str]:
        return {names[label]: class_colour(label) for label in set(self.labels.tolist())}

    def lines(self, names: ClassNames, threshold: float = SCORE_THRESHOLD) -> list[str]:
        places = ["({:.0f}, {:.0f}) to ({:.0f}, {:.0f})".format(*box) for box in self.shown(threshold).boxes]
        found = [f"{line}  from {place}" for line, place in zip(super().lines(names, threshold), places, strict=True)]
        return found or [f"Nothing was found with a score of {threshold:.0%} or more."]

    def draw(self, image: Image | None, names: ClassNames, threshold: float = SCORE_THRESHOLD) -> Image | None:
        if image is None:
            return None
        shown, scale = self.shown(threshold), np.divide(image.size, self.image_size)
        if shown.masks:
            size = fitted_size(image.size, _DRAWN_MASK_SIDE)
            classes = np.full(size[::-1], -1, order="F")
            for row in reversed(range(len(shown))):
                classes[shown.mask(row, size)] = shown.labels[row]
            image = tint_classes(image, classes)
        if shown.keypoints is not None:
            image = draw_keypoints(image, shown.keypoints[..., :2] * scale, shown.keypoints[..., 2] >= SEEN_KEYPOINT)
        captions = [f"{name} {score:.0%}" for name, score in self.ranking(names, threshold)]
        return draw_boxes(image, shown.boxes * np.tile(scale, 2), shown.labels.tolist(), captions)

    def count_agreement(self, other: Prediction, agreement: Agreement) -> None:
        """A box is kept if it has a partner of its own that scores about as high."""
        if not isinstance(other, Detections):
            return
        mine, theirs = self.shown(), other._candidates()
        partners, new = mine.partners_in(theirs), other.shown().partners_in(self._candidates()) < 0
        agreement.count("boxes", np.concatenate([partners >= 0, ~new[new]]))
        mine, theirs = mine.taken(partners >= 0), theirs.taken(partners[partners >= 0])
        if mine.masks and theirs.masks:
            size = fitted_size(self.image_size, _COMPARED_MASK_SIDE)
            for first, second in ((mine.mask(row, size), theirs.mask(row, size)) for row in range(len(mine))):
                agreement.count("outlines", (first & second).sum() >= _SAME_OUTLINE * (first | second).sum())
        if (
            mine.keypoints is not None
            and theirs.keypoints is not None
            and mine.keypoints.shape == theirs.keypoints.shape
        ):
            distances = np.linalg.norm((mine.keypoints - theirs.keypoints)[..., :2], axis=2)
            diagonals = np.linalg.norm(mine.boxes[:, 2:] - mine.boxes[:, :2], axis=1, keepdims=True)
            agreement.count(
                "keypoints", (distances <= _SAME_PLACE * diagonals)[mine.keypoints[..., 2] >= SEEN_KEYPOINT]
            )

    def partners_in(self, other: Detections) -> np.ndarray:
        """For each box, the row of the other's box of its class that it overlaps most; -1 if none does enough.

        No box is the partner of two. One may fall just under the threshold, or lose a third of its score above it.
        """
        partners = np.full(len(self), -1)
        lowest = np.minimum(self.scores - _SCORE_SLACK, np.maximum(self.scores * _SCORE_SHARE, SCORE_THRESHOLD))
        fits = (self.labels[:, None] == other.labels) & (other.scores >= lowest[:, None])
        ious = box_iou(self.boxes, other.boxes) * fits
        for row in range(len(self)):
            if ious[row].max(initial=0) >= _SAME_BOX:
                partners[row] = ious[row].argmax()
                ious[:, partners[row]] = 0
        return partners

    def _candidates(self) -> Detections:
        return self.taken(self.scores >= SCORE_THRESHOLD - _SCORE_SLACK)


def box_intersections(these: np.ndarray, those: np.ndarray) -> np.ndarray:
    """The area that each of these shares with each of those."""
    low, high = np.maximum(these[:, None, :2], those[:, :2]), np.minimum(these[:, None, 2:], those[:, 2:])
    return np.asarray((high - low).clip(0).prod(2))


def box_areas(boxes: np.ndarray) -> np.ndarray:
    return np.asarray((boxes[:, 2:] - boxes[:, :2]).prod(1))


def box_iou(these: np.ndarray, those: np.ndarray) -> np.ndarray:
    """Equal boxes have an IoU of 1, even those that clipping has left without an area."""
    shared = box_intersections(these, those)
    ious = shared / np.maximum(box_areas(these)[:, None] + box_areas(those) - shared, 1e-12)
    return np.where((these[:, None] == those).all(2), 1, ious)

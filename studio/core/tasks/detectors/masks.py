"""The masks of detected objects. They are kept as the model gives them, and made one at a time when asked for."""

from dataclasses import dataclass, replace

import numpy as np

from studio.core.data.placement import Placement


@dataclass(frozen=True)
class Masks:
    rows: np.ndarray  # for each object: its coefficients, or its own plane of probabilities or booleans
    placement: Placement
    prototypes: np.ndarray | None = None
    cover_boxes: bool = False  # each plane spans its object's box, and not the whole input

    def taken(self, rows: np.ndarray) -> "Masks":
        return replace(self, rows=self.rows[rows])

    def in_image(self, row: int, box: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        """One object's pixels in the image at `size` (width, height). `box` is in the image's own pixels."""
        placed, mask = self.placement.resized(size), np.zeros(size[::-1], bool, "F")
        corners = box.reshape(2, 2) * size / self.placement.image_size
        left, top, right, bottom = corners.round().astype(int).ravel().tolist()
        if right <= left or bottom <= top:
            return mask
        part = (right - left, bottom - top)
        offset = (placed.offset[0] + left * placed.scale[0], placed.offset[1] + top * placed.scale[1])
        within = Placement(part, part) if self.cover_boxes else Placement(part, placed.input_size, placed.scale, offset)
        plane = (
            self.rows[row] - 0.5 if self.prototypes is None else np.einsum("c,chw->hw", self.rows[row], self.prototypes)
        )
        mask[top:bottom, left:right] = within.map_to_image(plane) > 0
        return mask

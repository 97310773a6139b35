"""Ground-truth masks for semantic segmentation."""

from dataclasses import dataclass

import numpy as np

from studio.core.data.annotations import Annotation, Label

_IGNORED = 255  # Pascal VOC's and Cityscapes' value for pixels that do not count


@dataclass(frozen=True)
class Mask:
    indices: np.ndarray  # height x width, into `labels`
    labels: list[Label | None]  # None for pixels that do not count


def read_mask(annotation: Annotation, image_size: tuple[int, int], is_binary: bool) -> Mask | None:
    """The sample's mask, if it has one. For a model of two classes, 255 is the foreground of a mask that has no 1."""
    from PIL import Image

    if annotation.target is None:
        return None
    with Image.open(annotation.target) as image:
        pixels = np.asarray(image)
    values, indices = np.unique(pixels, return_inverse=True)
    ignored = 1 if is_binary and 1 not in values else None
    return Mask(indices.reshape(pixels.shape), [ignored if value == _IGNORED else int(value) for value in values])

"""Fits an image to a model's input by stretching, a centre crop or a letterbox, as the source framework does."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from studio.core.data.placement import Placement
from studio.core.data.preprocessing import Preprocessing

if TYPE_CHECKING:
    from PIL.Image import Image

Pair = tuple[int, int]  # (x, y), or (width, height)

_ROUNDING = 1e-6  # 256 / (256 / 288) must not be cut down to 287
_MAX_SCALED_PIXELS = 1 << 26
_OPENCV_METHODS = {
    "bilinear": "INTER_LINEAR",
    "bicubic": "INTER_CUBIC",
    "nearest": "INTER_NEAREST",
    "lanczos": "INTER_LANCZOS4",
}


def placement_of(image_size: Pair, height: int, width: int, record: Preprocessing) -> Placement:
    """Where `resized_pixels` puts an image of that width and height."""
    scaled, offset = _geometry(image_size, (width, height), record)
    return Placement(image_size, (width, height), (scaled[0] / image_size[0], scaled[1] / image_size[1]), offset)


def resized_pixels(image: Image, height: int, width: int, record: Preprocessing) -> np.ndarray:
    """The RGB or RGBA image at the input's size, as height x width x channels."""
    scaled, (x, y) = _geometry(image.size, (width, height), record)
    window = max(-x, 0), max(-y, 0), min(width - x, scaled[0]), min(height - y, scaled[1])
    visible = _scaled_window(image, scaled, window, record)
    if visible.shape[:2] == (height, width):
        return visible
    canvas = np.full((height, width, visible.shape[2]), record.pad_value, np.uint8)
    canvas[..., 3:] = 255
    canvas[y + window[1] : y + window[3], x + window[0] : x + window[2]] = visible
    return canvas


def _geometry(image: Pair, target: Pair, record: Preprocessing) -> tuple[Pair, Pair]:
    """The size that the whole image is scaled to, and where its top left corner then lies in the input."""
    if record.crop:
        width, height = (int(side / record.crop + _ROUNDING) for side in target)
        if not record.crop_after_stretch:
            scale = max(width / image[0], height / image[1])
            width, height = (int(side * scale + _ROUNDING) for side in image)
        margin = int if record.crop_rounds_down else round
        return (width, height), (-margin((width - target[0]) / 2), -margin((height - target[1]) / 2))
    if not record.letterbox:
        return target, (0, 0)
    scale = min(target[0] / image[0], target[1] / image[1])
    if record.letterbox == "top-left":  # YOLOX rounds down, and Ultralytics to the nearest
        width, height = (max(int(side * scale), 1) for side in image)
        return (width, height), (0, 0)
    width, height = (max(round(side * scale), 1) for side in image)
    return (width, height), ((target[0] - width) // 2, (target[1] - height) // 2)


def _scaled_window(image: Image, scaled: Pair, window: tuple[int, int, int, int], record: Preprocessing) -> np.ndarray:
    """The part `window` (left, top, right, bottom) of the image at the size `scaled`."""
    from PIL.Image import Resampling

    left, top, right, bottom = window
    if scaled == image.size:
        return np.asarray(image)[top:bottom, left:right]
    method = Resampling[record.interpolation.upper()]
    if scaled[0] * scaled[1] > _MAX_SCALED_PIXELS:  # of a very long and thin image, only the window is scaled
        across, down = image.width / scaled[0], image.height / scaled[1]
        box = left * across, top * down, min(right * across, image.width), min(bottom * down, image.height)
        return np.asarray(image.resize((right - left, bottom - top), method, box))
    if record.antialias:
        return np.asarray(image.resize(scaled, method))[top:bottom, left:right]
    import cv2

    resized = cv2.resize(np.asarray(image), scaled, interpolation=getattr(cv2, _OPENCV_METHODS[record.interpolation]))
    return resized[top:bottom, left:right]

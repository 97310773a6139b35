"""Which input elements ONNX's Resize reads, and with which weights, for backends that implement it axis by axis."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

COORDINATE_MODES = (
    "align_corners", "asymmetric", "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "tf_half_pixel_for_nn",
)  # fmt: skip
_TIE_TOLERANCE = 1e-6  # ONNX Runtime treats a position this near the middle of two elements as a tie


def resized_axes(
    attributes: Mapping[str, Any], shape: Sequence[int], scales: Sequence[float], sizes: Sequence[int]
) -> dict[int, tuple[int, float]]:
    """Return the new size and the scale of each axis that changes. One of `scales` and `sizes` is empty."""
    axes = [axis % len(shape) for axis in attributes.get("axes", range(len(shape)))]
    if sizes:
        scales = [float(np.float32(size / shape[axis])) for axis, size in zip(axes, sizes, strict=True)]
        if (policy := attributes.get("keep_aspect_ratio_policy", "stretch")) != "stretch":
            scales = [min(scales) if policy == "not_larger" else max(scales)] * len(axes)
            sizes = [math.floor(shape[axis] * np.float32(scales[0]) + 0.5) for axis in axes]
    else:
        sizes = [int(shape[axis] * np.float32(scale)) for axis, scale in zip(axes, scales, strict=True)]
    if list(sizes) == [shape[axis] for axis in axes]:  # ONNX Runtime then copies, whatever the scales
        return {}
    resized = zip(axes, sizes, scales, strict=True)
    return {axis: (size, scale) for axis, size, scale in resized if (size, scale) != (shape[axis], 1)}


def source_coordinates(mode: str, old: int, new: int, scale: float, clip: bool = True) -> np.ndarray:
    """Return each output element's position in the input, computed in float32 as ONNX Runtime does."""
    index, factor = np.arange(new, dtype=np.float32), np.float32(scale)
    if mode == "align_corners" or (mode == "pytorch_half_pixel" and new == 1):
        positions: np.ndarray = index * (old - 1) / max(new - 1, 1)
    elif mode == "asymmetric":
        positions = index / factor
    elif mode == "half_pixel_symmetric":
        offset = old / 2 * (1 - new / (factor * old))
        positions = offset + (index.astype(np.float64) + 0.5) / factor - 0.5  # rounded only at the end
    else:
        positions = (index + 0.5) / factor - 0.5 * (mode != "tf_half_pixel_for_nn")
    return np.asarray(positions.clip(0, old - 1) if clip else positions, np.float32)


def nearest_indices(positions: np.ndarray, nearest_mode: str) -> np.ndarray:
    positions = positions.astype(np.float64)
    rounded = {
        "floor": np.floor(positions),
        "ceil": np.ceil(positions),
        "round_prefer_ceil": np.floor(positions + 0.5 + _TIE_TOLERANCE),
        "round_prefer_floor": np.ceil(positions - 0.5 - _TIE_TOLERANCE),
    }
    return np.asarray(rounded[nearest_mode], int)


def resize_taps(
    attributes: Mapping[str, Any], old: int, new: int, scale: float
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the input indices and their weights, each [new, taps]. Nearest has one tap and no weights."""
    mode = attributes.get("mode", "nearest")
    coordinates = attributes.get("coordinate_transformation_mode", "half_pixel")
    positions = source_coordinates(coordinates, old, new, scale, clip=mode == "nearest")[:, None]
    if mode == "nearest":
        return nearest_indices(positions, attributes.get("nearest_mode", "round_prefer_floor")).astype(np.int32), None
    stretch = max(1.0, 1 / scale) if attributes.get("antialias") else 1.0
    radius = math.ceil(stretch * (2 if mode == "cubic" else 1))
    indices = np.floor(positions) + np.arange(1 - radius, radius + 1)
    distance = np.abs(indices - positions) / stretch
    weights = np.maximum(0, 1 - distance)
    if mode == "cubic":
        a = attributes.get("cubic_coeff_a", -0.75)
        near, far = np.polyval((a + 2, -a - 3, 0, 1), distance), np.polyval((a, -5 * a, 8 * a, -4 * a), distance)
        weights = np.where(distance <= 1, near, far * (distance < 2))
    if attributes.get("exclude_outside"):
        weights = weights * ((indices >= 0) & (indices < old))
    weights /= weights.sum(1, keepdims=True)
    return np.clip(indices, 0, old - 1).astype(np.int32), weights.astype(np.float32)

"""Outputs that are maps over the input image: segmentations, heat maps and images."""

from dataclasses import dataclass

import numpy as np

from studio.core.tasks.facts import ModelFacts, Output


@dataclass(frozen=True)
class MapLayout:
    channels: int
    channels_last: bool
    scale: float | None  # of its side to the input's; None while either is dynamic


def map_layout(output: Output, facts: ModelFacts, channels_last: bool | None = None) -> MapLayout | None:
    """How the output covers the input image; None if it does not have the image's proportions."""
    if facts.image is None or len(output.shape) not in (3, 4):
        return None
    shape = output.shape[1:] if len(output.shape) == 4 else (1, *output.shape[1:])
    as_input = facts.image.layout == "NHWC" and len(output.shape) == 4
    for is_last in (as_input, not as_input) if channels_last is None else (channels_last,):
        channels, height, width = (shape[2], *shape[:2]) if is_last else shape
        if not channels or (is_last and len(output.shape) == 3):
            continue
        if not (height and width and facts.image_size):
            return MapLayout(channels, is_last, None)
        down, across = height / facts.image_size[0], width / facts.image_size[1]
        if min(height, width) > 1 and 0.85 < down / across < 1.18:
            return MapLayout(channels, is_last, across)
    return None


def planes_of(array: np.ndarray, channels_last: bool | None) -> np.ndarray:
    """The first map of a batch, as channels x height x width."""
    if array.ndim == 3:
        return array[:1]
    return array[0].transpose(2, 0, 1) if channels_last else array[0]

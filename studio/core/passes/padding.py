"""Where the windows of a convolution or a pool lie: explicit pads, SAME padding and output sizes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np


def split_padding(total: int, auto_pad: str) -> tuple[int, int]:
    """Split padding into (before, after). Only SAME_UPPER puts the odd element after."""
    half, odd = divmod(max(total, 0), 2)
    return (half, half + odd) if auto_pad == "SAME_UPPER" else (half + odd, half)


def same_pads(size: int, extent: int, stride: int, auto_pad: str = "SAME_UPPER") -> tuple[int, int]:
    """Return the padding that gives ceil(size / stride) outputs. TensorFlow's SAME is SAME_UPPER."""
    return split_padding(extent - (size % stride or stride), auto_pad)


@dataclass(frozen=True)
class WindowAxis:
    """The sliding window of a Conv, a ConvTranspose or a pool, along one spatial axis."""

    extent: int  # of the kernel, with its dilation
    stride: int
    dilation: int
    explicit_pads: tuple[int, int]
    auto_pad: str
    ceil_mode: bool
    output_padding: int
    output_shape: int | None

    @property
    def is_same(self) -> bool:
        return self.auto_pad.startswith("SAME")

    def pads(self, size: int) -> tuple[int, int]:
        return same_pads(size, self.extent, self.stride, self.auto_pad) if self.is_same else self.explicit_pads

    def output_size(self, size: int) -> int:
        before, after = self.pads(size)
        count = (size + before + after - self.extent + (self.stride - 1) * self.ceil_mode) // self.stride + 1
        starts_in_padding = (count - 1) * self.stride >= size + before
        return count - (self.ceil_mode and starts_in_padding)

    def covering_pads(self, size: int, output_size: int) -> tuple[int, int]:
        """Return the explicit padding that gives `output_size` outputs without `ceil_mode`."""
        total = (output_size - 1) * self.stride + self.extent - size
        before = split_padding(total, self.auto_pad)[0] if self.is_same else self.explicit_pads[0]
        return before, max(total - before, 0)

    def counts(self, size: int, include_pads: bool) -> np.ndarray:
        """Return how many elements each window of an AveragePool averages."""
        before, after = self.pads(size)
        starts = np.arange(self.output_size(size))[:, None] * self.stride - before
        taps = starts + np.arange(0, self.extent, self.dilation)
        first, end = (-before, size + after) if include_pads else (0, size)
        return np.maximum(((taps >= first) & (taps < end)).sum(1), 1)

    def transposed_pads(self, size: int) -> tuple[int, int]:
        """Return what a ConvTranspose crops from each end of its full output."""
        if self.output_shape is None and not self.is_same:
            return self.explicit_pads
        return split_padding(self._full_size(size) - (self.output_shape or size * self.stride), self.auto_pad)

    def transposed_size(self, size: int) -> int:
        return self.output_shape or self._full_size(size) - sum(self.transposed_pads(size))

    def _full_size(self, size: int) -> int:
        return (size - 1) * self.stride + self.output_padding + self.extent


def window_axes(attribute: Callable[[str], Any], kernel: Sequence[int]) -> list[WindowAxis]:
    """Read a node's window. `attribute` returns one of its attributes by name, or None."""
    rank, auto_pad = len(kernel), attribute("auto_pad") or "NOTSET"
    strides, dilations = (attribute(name) or [1] * rank for name in ("strides", "dilations"))
    pads = (auto_pad != "VALID" and attribute("pads")) or [0] * 2 * rank
    return [
        WindowAxis(
            extent=(size - 1) * dilations[axis] + 1,
            stride=strides[axis],
            dilation=dilations[axis],
            explicit_pads=(pads[axis], pads[axis + rank]),
            auto_pad=auto_pad,
            ceil_mode=bool(attribute("ceil_mode")),
            output_padding=(attribute("output_padding") or [0] * rank)[axis],
            output_shape=(attribute("output_shape") or [None] * rank)[axis - rank],
        )
        for axis, size in enumerate(kernel)
    ]

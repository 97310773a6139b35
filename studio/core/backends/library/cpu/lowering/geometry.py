"""Where the windows of a convolution or a pooling lie."""

from collections.abc import Sequence
from dataclasses import dataclass

from studio.core.backends.library.cpu.graph.storage import Axis, View
from studio.core.backends.library.cpu.lowering.context import Node, NotLowered, Pads


@dataclass(frozen=True)
class Geometry:
    """Each member has one entry for each spatial axis."""

    kernel: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]
    pads: Pads
    sizes: Sequence[int]
    """Of the result."""

    def padding(self, shape: Sequence[int]) -> Pads:
        """For every axis of an input of that shape: as much as the windows reach."""
        pads = [(0, 0), (0, 0)]
        for axis, (before, _) in enumerate(self.pads):
            reach = (self.sizes[axis] - 1) * self.strides[axis] + (self.kernel[axis] - 1) * self.dilations[axis] + 1
            pads.append((before, max(0, reach - before - shape[axis + 2])))
        return tuple(pads)

    def starts(self, padded: View) -> View:
        steps = zip(self.sizes, self.strides, padded.strides[2:], strict=True)
        return padded.with_axes([padded.axes[0], *((size, step * stride) for size, step, stride in steps)])

    def taps(self, padded: View) -> tuple[Axis, ...]:
        steps = zip(self.kernel, self.dilations, padded.strides[2:], strict=True)
        return tuple((size, step * stride) for size, step, stride in steps)


def window_steps(node: Node, count: int) -> tuple[Sequence[int], Sequence[int], Sequence[int]]:
    """Strides, dilations and pads."""
    return node.get("strides") or [1] * count, node.get("dilations") or [1] * count, node.get("pads") or [0] * 2 * count


def split_padding(total: int, mode: str) -> tuple[int, int]:
    return (total // 2, total - total // 2) if mode == "SAME_UPPER" else (total - total // 2, total // 2)


def geometry_of(node: Node, kernel: Sequence[int]) -> Geometry:
    count, mode = len(kernel), node.get("auto_pad", "NOTSET")
    strides, dilations, given = window_steps(node, count)
    pads, sizes = [], []
    for axis, (size, stride) in enumerate(zip(node[0].shape[2:], strides, strict=True)):
        span = (kernel[axis] - 1) * dilations[axis] + 1
        before, after = (0, 0) if mode == "VALID" else (given[axis], given[axis + count])
        if mode.startswith("SAME"):
            before, after = split_padding(max(0, (size - 1) // stride * stride + span - size), mode)
        windows = (size + before + after - span + (stride - 1 if node.get("ceil_mode") else 0)) // stride + 1
        if node.get("ceil_mode") and (windows - 1) * stride >= size + before:  # it would start in the padding
            windows -= 1
        if windows < 1:
            raise NotLowered(f"its window is larger than its input of shape {list(node[0].shape)}")
        pads.append((before, after))
        sizes.append(windows)
    return Geometry(kernel, strides, dilations, tuple(pads), sizes)

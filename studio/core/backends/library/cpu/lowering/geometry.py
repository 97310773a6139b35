"""Where the windows of a convolution or a pooling lie."""

from collections.abc import Sequence
from dataclasses import dataclass

from studio.core.backends.library.cpu.graph.storage import Axis, View
from studio.core.backends.library.cpu.lowering.context import Node, Pads
from studio.core.backends.unsupported import CannotEmit
from studio.core.passes.padding import WindowAxis, window_axes


@dataclass(frozen=True)
class Geometry:
    """Each member has one entry for each spatial axis."""

    kernel: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]
    pads: Pads
    sizes: Sequence[int]  # of the output

    def padding(self, shape: Sequence[int]) -> Pads:
        """Return the pads for every axis of an input of that shape, as far as the windows reach."""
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


def geometry_of(node: Node, kernel: Sequence[int], transposed: bool = False) -> Geometry:
    windows, input_sizes = window_axes(node.get, kernel), node[0].shape[2:]
    pads = tuple(map(WindowAxis.transposed_pads if transposed else WindowAxis.pads, windows, input_sizes))
    sizes = list(map(WindowAxis.transposed_size if transposed else WindowAxis.output_size, windows, input_sizes))
    if not transposed and any(size < 1 for size in sizes):
        raise CannotEmit(f"its window is larger than its input of shape {list(node[0].shape)}")
    return Geometry(kernel, [axis.stride for axis in windows], [axis.dilation for axis in windows], pads, sizes)

"""What convolutions and pools share: maps with their channels last, and TFLite's two kinds of padding."""

from collections.abc import Sequence
from typing import Any

from studio.core.backends.tflite.context import Context
from studio.core.backends.tflite.graph import Tensor
from studio.core.backends.tflite.layouts import View, channels_last, permuted
from studio.core.backends.unsupported import CannotEmit
from studio.core.formats.tflite.operators.convolution import SAME, VALID
from studio.core.passes.padding import WindowAxis, same_pads, window_axes

_NO_WINDOW = WindowAxis(1, 1, 1, (0, 0), "NOTSET", False, 0, None)
Pads = list[tuple[int, int]]


class Window:
    """A node's input as a map of two or three axes. A sequence is a map of height 1."""

    def __init__(self, c: Context, kernel: Sequence[int], most_axes: int = 2) -> None:
        if len(kernel) > most_axes:
            raise CannotEmit(f"TFLite has it for at most {most_axes} spatial axes")
        self._c, self._order = c, channels_last(c.rank())
        self.x, self.axes = c.floats(0, self._order), window_axes(c.attr, kernel)
        self.shape = permuted(c.result_shape, self._order)  # of the result
        if len(kernel) == 1:
            self.x = c.graph.reshape(self.x, (self.x.shape[0], 1, *self.x.shape[1:]))
            self.axes, self.shape = [_NO_WINDOW, *self.axes], (self.shape[0], 1, *self.shape[1:])

    def per_axis(self, pattern: str, values: Sequence[int]) -> dict[str, Any]:
        return {pattern.format(letter): value for letter, value in zip("DHW"[-len(values) :], values, strict=True)}

    @property
    def strides(self) -> dict[str, int]:
        return self.per_axis("stride{}", [axis.stride for axis in self.axes])

    @property
    def is_same(self) -> bool:
        """Whether it pads as SAME does."""
        return all(_is_same(axis, size) for axis, size in zip(self.axes, self.x.shape[1:-1], strict=True))

    @property
    def pads(self) -> Pads:
        """Of every axis, and enough for `ceil_mode` too."""
        return [(0, 0), *(_pads(axis, size) for axis, size in zip(self.axes, self.x.shape[1:-1], strict=True)), (0, 0)]

    def slide(self, kind: str, *weights: Any, fill: float = 0, may_be_same: bool = True, **options: Any) -> Tensor:
        """Add the operator, after a padding of its own if neither SAME nor VALID gives the node's."""
        graph, is_same = self._c.graph, may_be_same and self.is_same
        x = self.x if is_same else graph.pad(self.x, self.pads, fill)
        return graph.op(
            kind, x, *weights, shape=self.shape, padding=SAME if is_same else VALID, **self.strides, **options
        )

    def view(self, result: Tensor) -> View:
        return View(
            self._c.graph.reshape(result, permuted(self._c.result_shape, self._order))
            if len(self._order) == 3
            else result,
            self._order,
        )


def _is_same(axis: WindowAxis, size: int | str) -> bool:
    if isinstance(size, int):
        has_as_many = axis.output_size(size) == -(-size // axis.stride)
        return has_as_many and axis.pads(size)[0] == same_pads(size, axis.extent, axis.stride)[0]
    is_steady = axis.stride == 1 or (axis.extent == 1 and not axis.ceil_mode)
    return axis.auto_pad == "SAME_UPPER" or (is_steady and axis.pads(1) == same_pads(1, axis.extent, 1))


def _pads(axis: WindowAxis, size: int | str) -> tuple[int, int]:
    if isinstance(size, int):
        before, after = axis.covering_pads(size, axis.output_size(size))
        # More than the windows read is harmless, and even padding is what accelerators fuse.
        return before, after if axis.ceil_mode or axis.is_same else axis.explicit_pads[1]
    if axis.stride > 1 and (axis.is_same or axis.ceil_mode):
        raise CannotEmit("its padding depends on a size that is left open")
    return axis.pads(1)

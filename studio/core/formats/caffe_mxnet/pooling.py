"""Pooling that rounds its output size up (ceil mode).

Runtimes disagree about `ceil_mode` where the last window starts in the padding, and about what an average then
divides by. The nodes made here rely on neither, and stay right if the input's size is changed later.
"""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import onnx_ir as ir

from studio.core.model.builder import GraphBuilder, InvalidNode, shape_of
from studio.core.model.specs import format_shape

# "ceil_inside" is Caffe's rule for a padded pool: ceil, but with no window that starts beyond the input.
Rounding = Literal["floor", "ceil", "ceil_inside"]


@dataclass(frozen=True)
class Window:
    kernel: list[int]
    strides: list[int]
    pads: list[int]
    rounding: Rounding


def max_pool(b: GraphBuilder, x: ir.Value, window: Window, outputs: int = 1) -> list[ir.Value]:
    if _has_empty_window(x, window):
        x = _padded(b, x, window.pads, _ceil_pads(window), np.finfo(np.float32).min)
        return b.ops("MaxPool", outputs, x, kernel_shape=window.kernel, strides=window.strides)
    return _pool(b, "MaxPool", x, window, window.pads, outputs)


def average_pool(b: GraphBuilder, x: ir.Value, window: Window, count_padding: bool = True) -> ir.Value:
    """The divisor may count the padding, but never what a ceil-mode window covers beyond it."""
    no_pads = [0] * len(window.pads)
    if not count_padding or not any(window.pads):
        return _pool(b, "AveragePool", x, window, window.pads)[0]
    if _end_pads(window) == window.pads:
        return _pool(b, "AveragePool", x, window, window.pads, count_include_pad=True)[0]
    return _pool(b, "AveragePool", _padded(b, x, window.pads, window.pads, np.float32(0)), window, no_pads)[0]


def _pool(
    b: GraphBuilder, op_type: str, x: ir.Value, window: Window, pads: list[int], outputs: int = 1, **attributes: Any
) -> list[ir.Value]:
    """`pads` is the part of the window's padding that `x` does not have yet."""
    if window.rounding == "floor" and _exceeds_input(window, x, pads):  # ONNX's inference would round towards zero
        raise InvalidNode(
            f"Its window is larger than its input of {format_shape(shape_of(x))}.", "Give a larger input size."
        )
    ends = [end - total + left for end, total, left in zip(_end_pads(window), window.pads, pads, strict=True)]
    ceil_mode = ends != pads and _end_pads(window) == _ceil_pads(window) and not _exceeds_input(window, x, pads)
    return b.ops(
        op_type,
        outputs,
        x,
        kernel_shape=window.kernel,
        strides=window.strides,
        pads=pads + (pads if ceil_mode else ends),
        ceil_mode=ceil_mode or None,
        **attributes,
    )


def _ceil_pads(window: Window) -> list[int]:
    """Return the end padding with which floor mode gives the output size of ceil mode."""
    return [pad + stride - 1 for pad, stride in zip(window.pads, window.strides, strict=True)]


def _end_pads(window: Window) -> list[int]:
    if window.rounding == "floor":
        return window.pads
    return [min(pad, size - 1) for pad, size in zip(_ceil_pads(window), window.kernel, strict=True)]


def _exceeds_input(window: Window, x: ir.Value, pads: list[int]) -> bool:
    sizes = zip(shape_of(x)[2:], window.kernel, pads, strict=True)
    return any(isinstance(size, int) and size + 2 * pad < kernel for size, kernel, pad in sizes)


def _has_empty_window(x: ir.Value, window: Window) -> bool:
    sizes = zip(shape_of(x)[2:], window.kernel, window.strides, window.pads, strict=True)
    return window.rounding == "ceil" and any(
        isinstance(size, int) and -((kernel - size - 2 * pad) // stride) * stride >= size + pad
        for size, kernel, stride, pad in sizes
    )


def _padded(b: GraphBuilder, x: ir.Value, begins: list[int], ends: list[int], value: np.floating) -> ir.Value:
    return b.op("Pad", x, pads=[0, 0, *begins, 0, 0, *ends], constant_value=value)

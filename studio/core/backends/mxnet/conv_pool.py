"""Convolution, pooling, padding and resizing. MXNet pads both ends of an axis alike."""

import numpy as np

from studio.core.backends.mxnet.graph import Context, Converter
from studio.core.backends.unsupported import CannotEmit
from studio.core.formats.mxnet.symbol import Entry
from studio.core.passes.matching import is_used
from studio.core.passes.padding import WindowAxis, window_axes
from studio.core.passes.resize import COORDINATE_MODES, nearest_indices, source_coordinates

_LOWEST = float(np.finfo(np.float32).min)


def padded(
    ctx: Context, x: Entry, begins: list[int], ends: list[int], mode: str = "constant", value: float = 0.0
) -> Entry:
    """MXNet's Pad takes four or five axes, and leaves the first two alone."""
    if len(begins) > 5 or min(*begins, *ends) < 0:
        raise CannotEmit("MXNet cannot pad like this")
    added = max(4 - len(begins), 0)
    for _ in range(added):
        x = ctx.op("expand_dims", x, axis=0)
    widths = [(0, 0)] * added + list(zip(begins, ends, strict=True))

    def pad(x: Entry, spatial: list[tuple[int, int]]) -> Entry:
        flat = [0] * 4 + [width for pair in spatial for width in pair] + [0] * 2 * (len(widths) - 2 - len(spatial))
        return ctx.op("Pad", x, mode=mode, pad_width=flat, constant_value=value) if any(flat) else x

    x = pad(x, widths[2:])
    for axis in (0, 1):
        if any(widths[axis]):
            x = ctx.op("SwapAxis", pad(ctx.op("SwapAxis", x, dim1=axis, dim2=2), [widths[axis]]), dim1=axis, dim2=2)
    return ctx.op("squeeze", x, axis=list(range(added))) if added else x


def pad(ctx: Context) -> Entry:
    widths, mode = ctx.integers("pads", 1), ctx.attr("mode", "constant")
    if mode == "wrap":
        raise CannotEmit("MXNet cannot pad by wrapping")
    axes = [axis % ctx.rank for axis in ctx.integers("axes", 3)] or list(range(ctx.rank))
    begins, ends = (dict(zip(axes, side, strict=True)) for side in (widths[: len(axes)], widths[len(axes) :]))
    value = float(ctx.constant(2).item()) if ctx.has(2) else 0.0
    before, after = ([side.get(axis, 0) for axis in range(ctx.rank)] for side in (begins, ends))
    return padded(ctx, ctx.x, before, after, mode, value)


def _per_axis(ctx: Context, name: str, default: int) -> list[int]:
    return list(ctx.attr(name) or [default] * (ctx.rank - 2))


def _pads(ctx: Context, kernel: list[int]) -> tuple[list[int], list[int]]:
    windows, is_transposed = window_axes(ctx.attr, kernel), ctx.node.op_type == "ConvTranspose"
    needs_sizes = not is_transposed and any(axis.is_same and axis.stride > 1 for axis in windows)
    sizes = ctx.dims(2) if needs_sizes else [1] * len(kernel)
    pads = list(map(WindowAxis.transposed_pads if is_transposed else WindowAxis.pads, windows, sizes))
    return [before for before, _ in pads], [after for _, after in pads]


def _convolve(ctx: Context, op: str, x: Entry, outputs: int, pads: list[int], **more: object) -> Entry:
    weights = [ctx.weight(1, "weight"), *([ctx.weight(2, "bias")] if ctx.has(2) else [])]
    return ctx.op(
        op,
        x,
        *weights,
        kernel=ctx.dims(2, ctx.value(1)),
        stride=_per_axis(ctx, "strides", 1),
        dilate=_per_axis(ctx, "dilations", 1),
        pad=pads,
        num_filter=outputs,
        num_group=ctx.attr("group", 1),
        no_bias=not ctx.has(2),
        **more,
    )


def convolution(ctx: Context) -> Entry:
    outputs, _, *kernel = ctx.dims(0, ctx.value(1))
    begins, ends = _pads(ctx, kernel)
    if begins == ends:
        return _convolve(ctx, "Convolution", ctx.x, outputs, begins)
    return _convolve(ctx, "Convolution", padded(ctx, ctx.x, [0, 0, *begins], [0, 0, *ends]), outputs, [0] * len(kernel))


def deconvolution(ctx: Context) -> Entry:
    if ctx.attr("output_shape"):
        raise CannotEmit("it gives an output_shape")
    _, per_group, *kernel = ctx.dims(0, ctx.value(1))
    begins, ends = _pads(ctx, kernel)
    outputs, extra = per_group * ctx.attr("group", 1), _per_axis(ctx, "output_padding", 0)
    if begins == ends:
        return _convolve(ctx, "Deconvolution", ctx.x, outputs, begins, adj=extra)
    whole = _convolve(ctx, "Deconvolution", ctx.x, outputs, [0] * len(kernel), adj=extra)
    return ctx.op("slice", whole, begin=[None, None, *begins], end=[None, None, *(-end or None for end in ends)])


def pool(ctx: Context) -> Entry:
    if set(_per_axis(ctx, "dilations", 1)) != {1} or any(map(is_used, ctx.node.outputs[1:])):
        raise CannotEmit("MXNet's pooling has neither dilation nor indices")
    kind, x = "max" if ctx.node.op_type == "MaxPool" else "avg", ctx.x
    kernel, strides = _per_axis(ctx, "kernel_shape", 1), _per_axis(ctx, "strides", 1)
    (begins, ends), none = _pads(ctx, kernel), [0] * len(kernel)
    sizes, counts_padding = ctx.shape()[2:], bool(ctx.attr("count_include_pad", 0))
    if counts_padding and begins != ends:
        x = padded(ctx, x, [0, 0, *begins], [0, 0, *ends])
        sizes = [size and size + begin + end for size, begin, end in zip(sizes, begins, ends, strict=True)]
        begins, ends, counts_padding = none, none, False
    if ctx.attr("ceil_mode", 0):
        ends = [
            max(end, min(end + stride - 1, side - 1)) for end, stride, side in zip(ends, strides, kernel, strict=True)
        ]
    common = {"kernel": kernel, "stride": strides, "pool_type": kind}
    for convention in ("valid", "full") if begins == ends else ("full", "valid"):
        if all(_same_windows(convention, *axis) for axis in zip(sizes, kernel, strides, begins, ends, strict=True)):
            counting = counts_padding if kind == "avg" else None
            return ctx.op("Pooling", x, pad=begins, pooling_convention=convention, count_include_pad=counting, **common)
    y = ctx.op("Pooling", padded(ctx, x, [0, 0, *begins], [0, 0, *ends], value=_LOWEST * (kind == "max")), **common)
    if kind == "max":
        return y
    factors = np.ones((1, 1))  # from the mean of a whole window to that of the part that counts
    for axis, size in zip(window_axes(ctx.attr, kernel), ctx.dims(2), strict=True):
        factors = np.multiply.outer(factors, axis.extent / axis.counts(size, ctx.attr("count_include_pad", 0)))
    return ctx.op("broadcast_mul", y, ctx.array("scale", factors.astype(np.float32)))


def _same_windows(convention: str, size: int | None, side: int, stride: int, begin: int, end: int) -> bool:
    """Whether MXNet's rule gives the same windows."""
    own_end = begin + (stride - 1) * (convention == "full")
    if size is None:
        return own_end == end
    return (
        side <= size + 2 * begin and (size + begin + own_end - side) // stride == (size + begin + end - side) // stride
    )


def global_pool(ctx: Context) -> Entry:
    kind = "max" if ctx.node.op_type == "GlobalMaxPool" else "avg"
    return ctx.op("Pooling", ctx.x, kernel=[1] * (ctx.rank - 2), global_pool=True, pool_type=kind)


def resize(ctx: Context) -> Entry:
    mode, rule = ctx.attr("mode", "nearest"), ctx.attr("coordinate_transformation_mode", "half_pixel")
    if mode == "cubic" or ctx.attr("antialias") or ctx.attr("axes") or rule not in COORDINATE_MODES:
        raise CannotEmit("MXNet cannot resize like this")
    before, after = ctx.shape(), ctx.shape(ctx.node.outputs[0])
    scales = ctx.constant(2).tolist() if ctx.has(2) and ctx.constant(2).size else []
    scales = scales or [new / old if old and new else 1.0 for old, new in zip(before, after, strict=True)]
    if ctx.rank == 4 and scales[:2] == [1, 1] and mode == "nearest" and scales[2] == scales[3] == int(scales[2]):
        size, factor = before[2] or 5, int(scales[2])
        read = _nearest(ctx, source_coordinates(rule, size, size * factor, factor))
        if rule != "align_corners" and np.array_equal(read, np.arange(size * factor) // factor):
            return ctx.op("UpSampling", ctx.x, scale=factor, sample_type="nearest", num_args=1)
    if ctx.rank == 4 and scales[:2] == [1, 1] and mode == "linear" and rule == "align_corners":
        height, width = ctx.dims(2, ctx.node.outputs[0])
        return ctx.op("_contrib_BilinearResize2D", ctx.x, height=height, width=width)
    x = ctx.x
    for axis, (old, new, scale) in enumerate(zip(before, after, scales, strict=True)):
        if scale != 1:
            if old is None or new is None:
                raise CannotEmit("it needs fixed sizes")
            x = _resample(ctx, x, axis, source_coordinates(rule, old, new, scale), mode)
    return x


def _nearest(ctx: Context, sources: np.ndarray) -> np.ndarray:
    return nearest_indices(sources, ctx.attr("nearest_mode", "round_prefer_floor")).astype(np.float32)


def _resample(ctx: Context, x: Entry, axis: int, sources: np.ndarray, mode: str) -> Entry:
    if mode == "nearest":
        return ctx.op("take", x, ctx.array("places", _nearest(ctx, sources)), axis=axis)
    sources = sources.astype(np.float32)
    share = (sources - np.floor(sources)).reshape([-1 if at == axis else 1 for at in range(ctx.rank)])
    terms = [
        ctx.op("broadcast_mul", ctx.op("take", x, ctx.array("places", places), axis=axis), ctx.array("shares", weights))
        for places, weights in ((np.floor(sources), 1 - share), (np.ceil(sources), share))
    ]
    return ctx.op("elemwise_add", *terms)


def local_response_norm(ctx: Context) -> Entry:
    alpha, beta = ctx.attr("alpha", 1e-4), ctx.attr("beta", 0.75)
    if ctx.attr("size") > (ctx.shape()[1] or ctx.attr("size")):
        raise CannotEmit("MXNet's takes no window wider than the channels")
    return ctx.op("LRN", ctx.x, nsize=ctx.attr("size"), alpha=alpha, beta=beta, knorm=ctx.attr("bias", 1.0))


def roi_pool(ctx: Context) -> Entry:
    return ctx.op(
        "ROIPooling", *ctx.inputs, pooled_size=ctx.attr("pooled_shape"), spatial_scale=ctx.attr("spatial_scale", 1.0)
    )


OPERATORS: dict[str, Converter] = {
    "AveragePool": pool,
    "Conv": convolution,
    "ConvTranspose": deconvolution,
    "GlobalAveragePool": global_pool,
    "GlobalMaxPool": global_pool,
    "LRN": local_response_norm,
    "MaxPool": pool,
    "MaxRoiPool": roi_pool,
    "Pad": pad,
    "Resize": resize,
}

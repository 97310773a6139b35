"""Convolution, pooling, padding and resizing. MXNet pads both ends of an axis alike."""

import numpy as np

from studio.core.backends.mxnet.graph import CannotWrite, Converter, Writing
from studio.core.formats.mxnet.symbol import Entry
from studio.core.passes.resize import COORDINATE_MODES, nearest_indices, source_coordinates

_LOWEST = float(np.finfo(np.float32).min)


def padded(
    w: Writing, x: Entry, begins: list[int], ends: list[int], mode: str = "constant", value: float = 0.0
) -> Entry:
    """MXNet's Pad takes four or five axes, and leaves the first two alone."""
    if len(begins) > 5 or min(*begins, *ends) < 0:
        raise CannotWrite("MXNet cannot pad like this")
    added = max(4 - len(begins), 0)
    for _ in range(added):
        x = w.op("expand_dims", x, axis=0)
    widths = [(0, 0)] * added + list(zip(begins, ends, strict=True))

    def pad(x: Entry, spatial: list[tuple[int, int]]) -> Entry:
        flat = [0] * 4 + [width for pair in spatial for width in pair] + [0] * 2 * (len(widths) - 2 - len(spatial))
        return w.op("Pad", x, mode=mode, pad_width=flat, constant_value=value) if any(flat) else x

    x = pad(x, widths[2:])
    for axis in (0, 1):
        if any(widths[axis]):
            x = w.op("SwapAxis", pad(w.op("SwapAxis", x, dim1=axis, dim2=2), [widths[axis]]), dim1=axis, dim2=2)
    return w.op("squeeze", x, axis=list(range(added))) if added else x


def pad(w: Writing) -> Entry:
    widths, mode = w.integers("pads", 1), w.setting("mode", "constant")
    if mode == "wrap":
        raise CannotWrite("MXNet cannot pad by wrapping")
    axes = [axis % w.rank for axis in w.integers("axes", 3)] or list(range(w.rank))
    begins, ends = (dict(zip(axes, side, strict=True)) for side in (widths[: len(axes)], widths[len(axes) :]))
    value = float(w.constant(2).item()) if w.has(2) else 0.0
    before, after = ([side.get(axis, 0) for axis in range(w.rank)] for side in (begins, ends))
    return padded(w, w.x, before, after, mode, value)


def _per_axis(w: Writing, name: str, default: int) -> list[int]:
    return list(w.setting(name) or [default] * (w.rank - 2))


def _pads(w: Writing, kernel: list[int]) -> tuple[list[int], list[int]]:
    rule, axes = w.setting("auto_pad", "NOTSET"), len(kernel)
    if not rule.startswith("SAME"):
        pads = list(w.setting("pads") or [0] * 2 * axes)
        return pads[:axes], pads[axes:]
    strides, reach = np.array(_per_axis(w, "strides", 1)), (np.array(kernel) - 1) * _per_axis(w, "dilations", 1) + 1
    if w.node.op_type == "ConvTranspose":
        totals = reach + _per_axis(w, "output_padding", 0) - strides
    else:
        totals = reach - 1 - (np.array(w.fixed(2)) - 1) % strides if strides.max() > 1 else reach - 1
    less, more = (totals.clip(0) // 2).tolist(), ((totals.clip(0) + 1) // 2).tolist()
    return (less, more) if rule == "SAME_UPPER" else (more, less)


def _convolve(w: Writing, op: str, x: Entry, outputs: int, pads: list[int], **more: object) -> Entry:
    weights = [w.weight(1, "weight"), *([w.weight(2, "bias")] if w.has(2) else [])]
    return w.op(
        op,
        x,
        *weights,
        kernel=w.fixed(2, w.value(1)),
        stride=_per_axis(w, "strides", 1),
        dilate=_per_axis(w, "dilations", 1),
        pad=pads,
        num_filter=outputs,
        num_group=w.setting("group", 1),
        no_bias=not w.has(2),
        **more,
    )


def convolution(w: Writing) -> Entry:
    outputs, _, *kernel = w.fixed(0, w.value(1))
    begins, ends = _pads(w, kernel)
    if begins == ends:
        return _convolve(w, "Convolution", w.x, outputs, begins)
    return _convolve(w, "Convolution", padded(w, w.x, [0, 0, *begins], [0, 0, *ends]), outputs, [0] * len(kernel))


def deconvolution(w: Writing) -> Entry:
    if w.setting("output_shape"):
        raise CannotWrite("it gives an output_shape")
    _, per_group, *kernel = w.fixed(0, w.value(1))
    begins, ends = _pads(w, kernel)
    outputs, extra = per_group * w.setting("group", 1), _per_axis(w, "output_padding", 0)
    if begins == ends:
        return _convolve(w, "Deconvolution", w.x, outputs, begins, adj=extra)
    whole = _convolve(w, "Deconvolution", w.x, outputs, [0] * len(kernel), adj=extra)
    return w.op("slice", whole, begin=[None, None, *begins], end=[None, None, *(-end or None for end in ends)])


def pool(w: Writing) -> Entry:
    if set(_per_axis(w, "dilations", 1)) != {1} or any(
        output.uses() or output.is_graph_output() for output in w.node.outputs[1:]
    ):
        raise CannotWrite("MXNet's pooling has neither dilation nor indices")
    kind, x = "max" if w.node.op_type == "MaxPool" else "avg", w.x
    kernel, strides = _per_axis(w, "kernel_shape", 1), _per_axis(w, "strides", 1)
    (begins, ends), none = _pads(w, kernel), [0] * len(kernel)
    sizes, counts_padding = w.shape()[2:], bool(w.setting("count_include_pad", 0))
    if counts_padding and begins != ends:
        x = padded(w, x, [0, 0, *begins], [0, 0, *ends])
        sizes = [size and size + begin + end for size, begin, end in zip(sizes, begins, ends, strict=True)]
        begins, ends, counts_padding = none, none, False
    if w.setting("ceil_mode", 0):
        ends = [
            max(end, min(end + stride - 1, side - 1)) for end, stride, side in zip(ends, strides, kernel, strict=True)
        ]
    common = {"kernel": kernel, "stride": strides, "pool_type": kind}
    for convention in ("valid", "full") if begins == ends else ("full", "valid"):
        if all(_agrees(convention, *axis) for axis in zip(sizes, kernel, strides, begins, ends, strict=True)):
            counting = counts_padding if kind == "avg" else None
            return w.op("Pooling", x, pad=begins, pooling_convention=convention, count_include_pad=counting, **common)
    y = w.op("Pooling", padded(w, x, [0, 0, *begins], [0, 0, *ends], value=_LOWEST * (kind == "max")), **common)
    if kind == "max":
        return y
    return w.op(
        "broadcast_mul", y, w.array("scale", _average_corrections(sizes, kernel, strides, begins, ends, counts_padding))
    )


def _agrees(convention: str, size: int | None, side: int, stride: int, begin: int, end: int) -> bool:
    """Whether MXNet's rule gives the same windows."""
    own_end = begin + (stride - 1) * (convention == "full")
    if size is None:
        return own_end == end
    return (
        side <= size + 2 * begin and (size + begin + own_end - side) // stride == (size + begin + end - side) // stride
    )


def _average_corrections(
    sizes: list[int | None], kernel: list[int], strides: list[int], begins: list[int], ends: list[int], counts: bool
) -> np.ndarray:
    """What turns an average over whole windows into one over the part of each that counts."""
    factors = np.ones((1, 1), np.float32)
    for size, side, stride, begin, end in zip(sizes, kernel, strides, begins, ends, strict=True):
        if size is None:
            raise CannotWrite("it needs fixed sizes")
        starts = np.arange(-begin, size + end - side + 1, stride)
        low, high = (-begin, size + begin) if counts else (0, size)
        factors = np.multiply.outer(factors, side / ((starts + side).clip(low, high) - starts.clip(low, high)))
    return factors.astype(np.float32)


def global_pool(w: Writing) -> Entry:
    kind = "max" if w.node.op_type == "GlobalMaxPool" else "avg"
    return w.op("Pooling", w.x, kernel=[1] * (w.rank - 2), global_pool=True, pool_type=kind)


def resize(w: Writing) -> Entry:
    mode, rule = w.setting("mode", "nearest"), w.setting("coordinate_transformation_mode", "half_pixel")
    if mode == "cubic" or w.setting("antialias") or w.setting("axes") or rule not in COORDINATE_MODES:
        raise CannotWrite("MXNet cannot resize like this")
    before, after = w.shape(), w.shape(w.node.outputs[0])
    scales = w.constant(2).tolist() if w.has(2) and w.constant(2).size else []
    scales = scales or [new / old if old and new else 1.0 for old, new in zip(before, after, strict=True)]
    if w.rank == 4 and scales[:2] == [1, 1] and mode == "nearest" and scales[2] == scales[3] == int(scales[2]):
        size, factor = before[2] or 5, int(scales[2])
        read = _nearest(w, source_coordinates(rule, size, size * factor, factor))
        if rule != "align_corners" and np.array_equal(read, np.arange(size * factor) // factor):
            return w.op("UpSampling", w.x, scale=factor, sample_type="nearest", num_args=1)
    if w.rank == 4 and scales[:2] == [1, 1] and mode == "linear" and rule == "align_corners":
        height, width = w.fixed(2, w.node.outputs[0])
        return w.op("_contrib_BilinearResize2D", w.x, height=height, width=width)
    x = w.x
    for axis, (old, new, scale) in enumerate(zip(before, after, scales, strict=True)):
        if scale != 1:
            if old is None or new is None:
                raise CannotWrite("it needs fixed sizes")
            x = _resample(w, x, axis, source_coordinates(rule, old, new, scale), mode)
    return x


def _nearest(w: Writing, sources: np.ndarray) -> np.ndarray:
    return nearest_indices(sources, w.setting("nearest_mode", "round_prefer_floor")).astype(np.float32)


def _resample(w: Writing, x: Entry, axis: int, sources: np.ndarray, mode: str) -> Entry:
    if mode == "nearest":
        return w.op("take", x, w.array("places", _nearest(w, sources)), axis=axis)
    sources = sources.astype(np.float32)
    share = (sources - np.floor(sources)).reshape([-1 if at == axis else 1 for at in range(w.rank)])
    terms = [
        w.op("broadcast_mul", w.op("take", x, w.array("places", places), axis=axis), w.array("shares", weights))
        for places, weights in ((np.floor(sources), 1 - share), (np.ceil(sources), share))
    ]
    return w.op("elemwise_add", *terms)


def local_response_norm(w: Writing) -> Entry:
    alpha, beta = w.setting("alpha", 1e-4), w.setting("beta", 0.75)
    if w.setting("size") > (w.shape()[1] or w.setting("size")):
        raise CannotWrite("MXNet's takes no window wider than the channels")
    return w.op("LRN", w.x, nsize=w.setting("size"), alpha=alpha, beta=beta, knorm=w.setting("bias", 1.0))


def roi_pool(w: Writing) -> Entry:
    return w.op(
        "ROIPooling", *w.inputs, pooled_size=w.setting("pooled_shape"), spatial_scale=w.setting("spatial_scale", 1.0)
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

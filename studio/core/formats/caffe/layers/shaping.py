"""Layers that move values without changing them."""

import itertools

import numpy as np
import onnx_ir as ir

from studio.core.formats.caffe.layers.context import Converter, LayerContext
from studio.core.formats.caffe.prototxt import Message
from studio.core.formats.caffe_mxnet import patterns
from studio.core.formats.caffe_mxnet.network import Unsupported
from studio.core.formats.caffe_mxnet.patterns import END, axis_of, fixed_size, fixed_sizes, rank_of
from studio.core.model.builder import InvalidNode, check_allocation_size, shape_of
from studio.core.model.specs import format_shape


def flatten(layer: LayerContext) -> ir.Value:
    first, last = layer.axis(1), axis_of(layer.x, layer.settings.integer("end_axis", -1))
    if (first, last) == (1, rank_of(layer.x) - 1):
        return layer.op("Flatten", layer.x, axis=1)
    return layer.op("Reshape", layer.x, [0] * first + [-1] + fixed_sizes(layer.x, last + 1))


def reshape(layer: LayerContext) -> ir.Value:
    first, count = layer.settings.integer("axis", 0), layer.settings.integer("num_axes", -1)
    first += (rank_of(layer.x) + 1) * (first < 0)
    if not 0 <= first <= rank_of(layer.x):
        raise InvalidNode(f"Its input, of {format_shape(shape_of(layer.x))}, has no axis {first}.")
    after = [] if count == -1 else fixed_sizes(layer.x, first + count)
    return patterns.reshape(layer.b, layer.x, [0] * first + layer.settings.child("shape").integers("dim") + after)


def slice_blob(layer: LayerContext) -> list[ir.Value]:
    axis, count = layer.axis(1, "slice_dim"), len(layer.layer.tops)
    size, points = fixed_size(layer.x, axis), layer.settings.integers("slice_point")
    if not points and size % count == 0:
        points = [size // count * part for part in range(1, count)]
    sizes = [end - start for start, end in itertools.pairwise([0, *points, size])]
    if len(sizes) != count or min(sizes) < 1:
        raise InvalidNode(f"It cannot cut {format_shape(shape_of(layer.x))} into {count} parts along axis {axis}.")
    return layer.b.ops("Split", count, layer.x, axis=axis, split=sizes)


def crop(layer: LayerContext) -> ir.Value:
    axes = range(layer.axis(2), rank_of(layer.x))
    offsets = layer.settings.integers("offset") or [0]
    if len(offsets) not in (1, len(axes)):
        raise InvalidNode(f"It has {len(offsets)} offsets for {len(axes)} axes.")
    return patterns.crop_like(layer.b, layer.x, layer.inputs[1], axes, offsets * (len(axes) // len(offsets)))


def crop_center(layer: LayerContext) -> ir.Value:
    margins = {axis: size for axis, size in enumerate(layer.settings.integers("crop_size")) if size} or {0: 0}
    return layer.op("Slice", layer.x, [*margins.values()], [-size or END for size in margins.values()], [*margins])


def permute(layer: LayerContext) -> ir.Value:
    order = layer.settings.integers("order")
    return layer.op("Transpose", layer.x, perm=order + [axis for axis in range(rank_of(layer.x)) if axis not in order])


def shuffle_channel(layer: LayerContext) -> ir.Value:
    group, channels = layer.settings.integer("group", 1), fixed_size(layer.x, 1)
    if not all(isinstance(size, int) for size in shape_of(layer.x)[2:]):
        check_allocation_size(channels)
        return layer.op("Gather", layer.x, np.arange(channels).reshape(group, -1).T.ravel(), axis=1)
    sizes = fixed_sizes(layer.x, 2)
    grouped = patterns.reshape(layer.b, layer.x, [0, group, channels // group, *sizes])
    shuffled = layer.op("Transpose", grouped, perm=[0, 2, 1, *range(3, 3 + len(sizes))])
    return layer.op("Reshape", shuffled, [0, channels, *sizes])


def reorg(layer: LayerContext) -> ir.Value:
    """YOLOv2's Reorg. It is not SpaceToDepth: Darknet reads its input as if that had the fewer, larger channels."""
    if layer.settings.flag("reverse"):
        raise Unsupported("A reversed Reorg")
    step, (channels, height, width) = layer.settings.integer("stride"), fixed_sizes(layer.x, 1)
    blocks = patterns.reshape(layer.b, layer.x, [0, channels // step**2, height, step, width, step])
    moved = layer.op("Transpose", blocks, perm=[0, 3, 5, 1, 2, 4])
    return patterns.reshape(layer.b, moved, [0, channels * step**2, height // step, width // step])


def tile(layer: LayerContext) -> ir.Value:
    repeats = [1] * rank_of(layer.x)
    repeats[layer.axis(1)] = layer.settings.integer("tiles")
    return layer.op("Tile", layer.x, repeats)


def filter_batch(layer: LayerContext) -> list[ir.Value]:
    mask = layer.op("Cast", layer.op("Reshape", layer.inputs[-1], [-1]), to=ir.DataType.BOOL)
    results = [layer.op("Compress", x, mask, axis=0) for x in layer.inputs[:-1]]
    for result, x in zip(results, layer.inputs, strict=False):
        result.shape = ir.Shape([None, *shape_of(x)[1:]])
    return results


def dummy_data(layer: LayerContext) -> list[ir.Value]:
    return [layer.b.constant(array) for array in dummy_values(layer.settings, len(layer.layer.tops))]


def dummy_values(settings: Message, count: int) -> list[np.ndarray]:
    old_shapes = zip(*(settings.integers(key) for key in ("num", "channels", "height", "width")), strict=False)
    shapes = [shape.integers("dim") for shape in settings.children("shape")] or [list(shape) for shape in old_shapes]
    fillers = settings.children("data_filler") or [Message()]
    if any(filler.text("type", "constant") != "constant" for filler in fillers):
        raise Unsupported("Random data")
    for shape in shapes:
        check_allocation_size(*shape)
    return [
        np.full(shapes[at % len(shapes)], fillers[at % len(fillers)].number("value", 0), np.float32)
        for at in range(count)
    ]


LAYERS: dict[str, Converter] = {
    "BatchReindex": lambda layer: layer.op("Gather", layer.x, layer.op("Cast", layer.inputs[1], to=ir.DataType.INT64)),
    "Concat": lambda layer: layer.op("Concat", *layer.inputs, axis=layer.axis(1, "concat_dim")),
    "Crop": crop,
    "CropCenter": crop_center,
    "DummyData": dummy_data,
    "Filter": filter_batch,
    "Flatten": flatten,
    "Permute": permute,
    "Reorg": reorg,
    "Reshape": reshape,
    "ShuffleChannel": shuffle_channel,
    "Slice": slice_blob,
    "Split": lambda layer: [layer.x] * len(layer.layer.tops),
    "Tile": tile,
}

"""ONNX for what the detectors of both formats do with boxes."""

import numpy as np
import onnx_ir as ir

from studio.core.formats.caffe_mxnet.patterns import fixed_size
from studio.core.model.builder import GraphBuilder


def halves(b: GraphBuilder, boxes: ir.Value) -> list[ir.Value]:
    """The first two numbers of each box, and the last two."""
    return b.ops("Split", 2, boxes, axis=-1, split=[2, 2])


def centres_and_sizes(b: GraphBuilder, corners: ir.Value) -> list[ir.Value]:
    low, high = halves(b, corners)
    return [b.op("Mul", b.op("Add", low, high), 0.5), b.op("Sub", high, low)]


def corners(b: GraphBuilder, centres: ir.Value, sizes: ir.Value) -> ir.Value:
    reach = b.op("Mul", sizes, 0.5)
    return b.op("Concat", b.op("Sub", centres, reach), b.op("Add", centres, reach), axis=-1)


def decode_boxes(b: GraphBuilder, offsets: ir.Value, centres: ir.Value, sizes: ir.Value) -> ir.Value:
    """The corners of anchors that `offsets` shift by shares of their sizes, and grow by powers of e."""
    shifts, growths = halves(b, offsets)
    return corners(b, b.op("Add", b.op("Mul", shifts, sizes), centres), b.op("Mul", b.op("Exp", growths), sizes))


def nms(b: GraphBuilder, boxes: ir.Value, scores: ir.Value, overlap: float, least: float) -> ir.Value:
    """`scores` (groups x boxes), with minus infinity for a box that is not above `least` or overlaps a better one."""
    count = fixed_size(scores, 1)
    per_group = b.op("Unsqueeze", scores, axes=[1])
    chosen = b.op("NonMaxSuppression", boxes, per_group, [count], [float(overlap)], [float(least)])
    nothing = b.op("Expand", -np.inf, b.op("Shape", per_group))
    kept = b.op("Reshape", b.op("ScatterND", nothing, chosen, b.op("GatherND", per_group, chosen)), [-1, count])
    kept.shape = scores.shape
    return kept


def pick_rows(b: GraphBuilder, table: ir.Value, indices: ir.Value) -> ir.Value:
    """From groups x rows x columns, each group's rows `indices` (groups x chosen)."""
    spread = b.op("Tile", b.op("Unsqueeze", indices, axes=[2]), [1, 1, fixed_size(table, 2)])
    return b.op("GatherElements", table, spread, axis=1)

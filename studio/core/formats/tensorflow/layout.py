"""Keeps tensors in NCHW from one convolution to the next.

tf2onnx transposes before and after every convolution and pool. Each Transpose back to channels-last is moved down past
the operators that can work in either layout, until it meets its inverse or must really happen.
"""

from typing import Any

import numpy as np
import onnx_ir as ir

from studio.core.formats.channels_last import perm_without_axes, transpose_as_reshape
from studio.core.model import opset_of
from studio.core.model.origins import Origin, origin_of, set_origin
from studio.core.passes.matching import (
    BROADCASTING,
    UNARY,
    array_of,
    attribute,
    attributes,
    first_input,
    int_list,
    is_constant,
    operands,
    permutation,
    producer_of,
    rank_of,
    scalar_of,
)
from studio.core.passes.rewriter import Match, Rewriter, rewriting, rule
from studio.core.steps.optimize.transposes import transpose_chain

_ELEMENTWISE = {*UNARY, *BROADCASTING, "PRelu", "GreaterOrEqual", "LessOrEqual", "QuantizeLinear", "DequantizeLinear"}
_WITH_AXIS = {"Concat": 0, "Split": 0, "Softmax": -1, "LogSoftmax": -1, "ArgMax": 0, "ArgMin": 0}  # and its default
_REDUCING = {"ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceL2", "ReduceSumSquare"}

Perm = list[int]


def keep_channels_first(model: ir.Model) -> None:
    assert opset_of(model) >= 13  # before it, Softmax takes every later axis with it
    with rewriting(model) as rewriter:
        rewriter.run([transpose_chain, _sink_transpose, _shape_of_transposed])
        rewriter.run([_transpose_to_reshape])


def _pending_perm(value: ir.Value) -> Perm | None:
    """Return the permutation if `value` comes from a Transpose that is being moved down."""
    node = producer_of(value, "Transpose")
    perm = node and permutation(node)
    if not node or not perm or len(perm) < 3:
        return None
    return perm if perm == [0, *range(2, len(perm)), 1] or node.meta.get("was_moved") else None


@rule(*_ELEMENTWISE, *_WITH_AXIS, *_REDUCING, "Pad", "Slice", "Squeeze", "Unsqueeze", "Tile")
def _sink_transpose(node: ir.Node, rewriter: Rewriter) -> Match | None:
    data = operands(node) if node.op_type in (*_ELEMENTWISE, "Concat") else [first_input(node)]
    ranks = [rank_of(value) for value in data]
    perm = next(filter(None, map(_pending_perm, data)), None)
    if perm is None or any(rank is None or rank > len(perm) for rank in ranks):
        return None
    if (changes := _permuted_attributes(node, perm)) is None or ("Linear" in node.op_type and any(ranks[1:])):
        return None
    settings, perm_after = changes

    def build() -> list[ir.Value]:
        given = [value and (_untransposed(rewriter, value, perm) if value in data else value) for value in node.inputs]
        made = rewriter.ops(node.op_type, len(node.outputs), *given, **attributes(node) | settings)
        rewriter.keep_name_of(node, made[0])
        results = [_transposed(rewriter, old, new, perm_after) for old, new in zip(node.outputs, made, strict=True)]
        if results != made:
            node.metadata_props.clear()  # or each Transpose would inherit the origins
        return results

    return Match([node], build)


def _permuted_attributes(node: ir.Node, perm: Perm) -> tuple[dict[str, Any], Perm] | None:
    """Return the node's attributes in the other layout, and the permutation that must then follow it."""
    kind, rank, inverse = node.op_type, len(perm), np.argsort(perm)
    if kind in _ELEMENTWISE:
        return {}, perm
    if kind in _WITH_AXIS:
        axis = perm[attribute(node, "axis", _WITH_AXIS[kind])]
        return {"axis": axis}, perm if attribute(node, "keepdims", 1) else list(perm_without_axes(perm, [axis]))
    if kind == "Tile":
        repeats = int_list(node, "repeats", 1)
        return ({"repeats": np.array(repeats)[inverse]}, perm) if repeats else None
    if kind == "Pad":
        pads = int_list(node, "pads", 1)
        return (
            ({"pads": np.reshape(pads, (2, rank))[:, inverse].ravel()}, perm) if pads and not node.inputs[3:] else None
        )
    if not (listed := int_list(node, "axes", 3 if kind == "Slice" else 1)):
        return None
    if kind == "Unsqueeze":
        return _with_new_axis(perm, listed[0] % (rank + 1)) if len(listed) == 1 else None
    axes = [perm[axis] for axis in listed]
    removes = kind == "Squeeze" or (kind in _REDUCING and not attribute(node, "keepdims", 1))
    return {"axes": axes}, list(perm_without_axes(perm, axes)) if removes else perm


def _with_new_axis(perm: Perm, position: int) -> tuple[dict[str, Any], Perm]:
    """Put a new axis beside the one that follows it, so that an NCW sequence becomes an NCHW image."""
    axis = perm[position] if position < len(perm) else position
    shifted = [old + (old >= axis) for old in perm]
    return {"axes": [axis]}, [*shifted[:position], axis, *shifted[position:]]


def _untransposed(rewriter: Rewriter, value: ir.Value, perm: Perm) -> ir.Value:
    axes = list(range(len(perm) - (rank_of(value) or 0)))
    if rank_of(value) == 0 or scalar_of(value) is not None:
        return value
    if is_constant(value):
        return rewriter.weight(np.expand_dims(array_of(value), axes).transpose(np.argsort(perm)), value)
    if (before := producer_of(value, "Transpose")) and permutation(before) == perm:
        return first_input(before)
    expanded = rewriter.op("Unsqueeze", value, axes=axes) if axes else value
    return rewriter.op("Transpose", expanded, perm=np.argsort(perm))


def _transposed(rewriter: Rewriter, old: ir.Value, new: ir.Value, perm: Perm) -> ir.Value:
    if perm == sorted(perm):
        return new
    if origin := origin_of(old):
        set_origin(new, Origin(origin.name, tuple(perm[axis] for axis in origin.axes or range(len(perm)))))
    result = rewriter.op("Transpose", new, perm=perm)
    if node := result.producer():
        node.meta["was_moved"] = True
    return result


@rule("Shape")
def _shape_of_transposed(node: ir.Node, rewriter: Rewriter) -> Match | None:
    before = producer_of(first_input(node), "Transpose")
    if before is None or node.attributes:
        return None
    return Match([node], lambda: rewriter.op("Gather", rewriter.op("Shape", first_input(before)), permutation(before)))


@rule("Transpose")
def _transpose_to_reshape(node: ir.Node, rewriter: Rewriter) -> Match | None:
    shape, perm = first_input(node).shape, permutation(node)
    target = transpose_as_reshape(list(shape), perm) if shape is not None and perm else None
    return Match([node], lambda: rewriter.op("Reshape", first_input(node), target)) if target else None

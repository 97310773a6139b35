"""Splits a dense layer whose result is at once cut into Q, K and V."""

import itertools
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from studio.core.passes.matching import (
    array_of,
    attribute,
    first_input,
    is_constant,
    operands,
    permutation,
    producer_of,
    rank_of,
    scalar_of,
    slice_ranges,
    split_constant,
    static_shape,
    symbolic_shape,
)
from studio.core.passes.rewriter import Match, Rewriter, rule
from studio.core.steps.optimize.base import Rewrite


@dataclass(frozen=True)
class _DenseLayer:
    product: ir.Node
    bias: ir.Value | None
    nodes: list[ir.Node]

    @property
    def columns(self) -> int:
        return (static_shape(self.product.inputs[1]) or (0, 0))[0 if attribute(self.product, "transB") else 1]

    def part(self, rewriter: Rewriter, columns: np.ndarray) -> ir.Value:
        x, weight = operands(self.product)[:2]
        taken = array_of(weight).take(columns, 0 if attribute(self.product, "transB") else 1)
        inputs = [x, rewriter.weight(taken, weight, f"{weight.name}_part")]
        bias = self.bias and rewriter.weight(array_of(self.bias).take(columns, -1), self.bias, f"{self.bias.name}_part")
        if self.product.op_type == "Gemm":
            return rewriter.like(self.product, *inputs, *([bias] if bias else []))
        return rewriter.op("Add", rewriter.op("MatMul", *inputs), bias) if bias else rewriter.op("MatMul", *inputs)


@rule("Split", "Slice", "Gather")
def _split_dense(node: ir.Node, rewriter: Rewriter) -> Match | None:
    """The cut may come after a Reshape into [..., 3, heads, size] and a Transpose, as in vision transformers."""
    transpose = producer_of(node.inputs[0], "Transpose")
    reshape = producer_of((transpose or node).inputs[0], "Reshape")
    dense = _match_dense(first_input(reshape or transpose or node))
    shape, cut = symbolic_shape((transpose or node).inputs[0]), _selected_indices(node)
    order = permutation(transpose) if transpose else list(range(len(shape or ())))
    if dense is None or shape is None or cut is None or order is None or (transpose and not reshape):
        return None
    if any(user.op_type not in ("Split", "Slice", "Gather", "Shape") for user in first_input(node).consumers()):
        return None
    # The last axes of the reshaped tensor must be exactly the layer's columns, and the cut must be along one of them.
    tails = (shape[start:] for start in range(len(shape))[::-1])
    fixed = itertools.takewhile(lambda tail: all(isinstance(size, int) for size in tail), tails)
    tail = next((tail for tail in fixed if np.prod([*map(int, tail)]) == dense.columns), None)
    axis = order[cut[0]]
    if tail is None or axis < len(shape) - len(tail):
        return None
    leading = [size if isinstance(size, int) else 0 for size in shape[: -len(tail)]]
    if reshape and 0 in leading and shape[: -len(tail)] != (symbolic_shape(reshape.inputs[0]) or ())[:-1]:
        return None
    grid = np.arange(dense.columns).reshape([int(size) for size in tail])

    def piece(taken: np.ndarray) -> ir.Value:
        columns = grid.take(taken, axis - len(shape))
        result = dense.part(rewriter, columns.ravel())
        if reshape:
            result = rewriter.op("Reshape", result, [*leading, *columns.shape])
        kept = [at for at in order if taken.ndim or at != axis]
        return rewriter.op("Transpose", result, perm=np.argsort(np.argsort(kept))) if transpose else result

    return Match([*dense.nodes, node], lambda: [piece(taken) for taken in cut[1]])


def _match_dense(value: ir.Value) -> _DenseLayer | None:
    add = producer_of(value, "Add")
    pair = split_constant(add) if add else None
    product = producer_of(pair[0], "MatMul") if pair else producer_of(value, "MatMul", "Gemm")
    if product is None or not all(map(is_constant, operands(product)[1:])) or rank_of(product.inputs[1]) != 2:
        return None
    bias = pair[1] if pair else next(iter(operands(product)[2:]), None)
    dense = _DenseLayer(product, bias, [product, *([add] if add else [])])
    return dense if bias is None or static_shape(bias) in ((dense.columns,), (1, dense.columns)) else None


def _selected_indices(node: ir.Node) -> tuple[int, list[np.ndarray]] | None:
    """The axis, and the positions along it that each output takes."""
    sizes = symbolic_shape(node.inputs[0]) or ()
    ranges = slice_ranges(node) if node.op_type == "Slice" else {attribute(node, "axis", 0): slice(None)}
    if not sizes or not ranges or len(ranges) != 1:
        return None
    ((axis, taken),) = ranges.items()
    if not isinstance(size := sizes[axis], int):
        return None
    if node.op_type == "Gather":
        is_one = rank_of(node.inputs[1]) == 0 and scalar_of(node.inputs[1]) is not None
        return (axis, [np.asarray(array_of(node.inputs[1]) % size)]) if is_one else None
    lengths = [(symbolic_shape(value) or [None] * len(sizes))[axis] for value in node.outputs]
    if node.op_type == "Slice":
        return axis, [np.arange(size)[taken]]
    if not all(isinstance(length, int) for length in lengths):
        return None
    return axis, np.split(np.arange(size), np.cumsum([int(length or 0) for length in lengths])[:-1])


class SplitQkv(Rewrite):
    """Splits each dense layer that makes Q, K and V together into a layer for each."""

    id = "split-qkv"
    title = "Split fused QKV"
    done, thing = "Gave {} of fused layers a layer each", "part"
    rules = [_split_dense]

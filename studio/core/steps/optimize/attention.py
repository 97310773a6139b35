"""Reshapes a transformer's encoder into the form that NPUs fuse."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass
from pydantic import Field

from studio.core.data.images import is_fixed
from studio.core.jobs import StudioError
from studio.core.model import InputShape, TensorSpec, real_inputs
from studio.core.passes.matching import (
    RESHAPES,
    attribute,
    first_input,
    is_constant,
    is_op,
    is_used,
    operand,
    operands,
    permutation,
    producer_of,
    rank_of,
    scalar_of,
    static_shape,
)
from studio.core.passes.rewriter import Match, Rewriter, rewriting, rule
from studio.core.steps.base import Change
from studio.core.steps.edit.input_shapes import SetInputShapes
from studio.core.steps.optimize.base import MatchedNames, Rewrite, output_names
from studio.core.steps.optimize.chains import reshape_chain
from studio.core.steps.optimize.operators import div_as_mul
from studio.core.steps.optimize.rowwise_regions import flatten_rows, rowwise_regions
from studio.core.steps.optimize.simplify import Simplify

_MAX_HOPS = 8  # operators between the product of Q and K, the softmax, and the product with V


@dataclass(frozen=True)
class AttentionBlock:
    qk_matmul: ir.Node
    path: list[ir.Node]  # what scales and masks the scores, ending with the softmax
    v_matmul: ir.Node


class FlattenAttention(Rewrite):
    """Makes a BERT-like encoder run on [batch × length, hidden], with its attention in the form that NPUs fuse: K's
    transpose in two, a Mul for the scale, and a full-size mask. It is no faster on an ordinary processor."""

    id = "flatten-attention"
    title = "Flatten attention"
    done, thing = "Flattened {}", "attention layer"

    batch: int | None = Field(
        None, ge=1, title="Batch size", description="How many texts go in at once, where the model leaves that open."
    )
    length: int | None = Field(
        None, ge=1, title="Length", description="How many tokens each text has, where the model leaves that open."
    )

    @classmethod
    def questions(cls, model: ir.Model) -> dict[str, Any]:
        shapes = [TensorSpec.of(value).shape or () for value in real_inputs(model)]
        dynamic_axes = {axis for shape in shapes for axis, size in enumerate(shape) if not is_fixed(size)}
        return ({"batch": 1} if 0 in dynamic_axes else {}) | ({"length": 128} if dynamic_axes - {0} else {})

    def find(self, rewriter: Rewriter) -> list[MatchedNames]:
        fused = [[node] for node in rewriter.nodes() if _is_plain_attention(node)]
        blocks = [[block.qk_matmul, *block.path, block.v_matmul] for block in _find_blocks(rewriter)]
        return [output_names(nodes) for nodes in fused + blocks]

    def apply(self, model: ir.Model) -> Change:
        if model.functions:
            InlinePass()(model)
        if not self.matches(model):
            raise StudioError(
                "No attention layer was found, so there is nothing to flatten.",
                "This rewrite is for BERT and its relatives: it looks for MatMul, Softmax and MatMul over heads.",
            )
        self._set_static_shapes(model)
        with rewriting(model) as rewriter:
            Simplify(parts=["no-ops", "constants"]).run(rewriter)
            rewriter.run([_decompose_attention])
            blocks = list(_find_blocks(rewriter))
            if not blocks or any(static_shape(block.qk_matmul.outputs[0]) is None for block in blocks):
                raise StudioError(
                    "The sizes inside the attention layers do not follow from those of the inputs.",
                    "Check that the length suits the model: a sound's is its number of samples. If the sizes depend on "
                    "the data, cut the model so that it starts at the encoder.",
                )
            masks: dict[ir.Value, ir.Value] = {}
            projections = {node for block in blocks for node in _adjacent_nodes(block)}
            for block in blocks:
                _split_key_transpose(rewriter, block)
                _rewrite_scores(rewriter, block, masks)
            for region in rowwise_regions(rewriter):
                if not projections.isdisjoint(region):
                    flatten_rows(rewriter, region)
            rewriter.run([reshape_chain])
            return self.change(rewriter, len(blocks))

    def _set_static_shapes(self, model: ir.Model) -> None:
        shapes = []
        for spec in map(TensorSpec.of, real_inputs(model)):
            sizes = [
                (self.batch if axis == 0 else self.length) if not is_fixed(size) else size
                for axis, size in enumerate(spec.shape or ())
            ]
            if None in sizes:
                raise StudioError(
                    f"Flattening needs fixed sizes, and the input {spec.name} leaves its "
                    f"{'batch size' if sizes[0] is None else 'length'} open.",
                    "Give the batch size and the length: in the dialog, in the recipe, or as "
                    '--step "flatten-attention batch=1 length=128".',
                )
            if not spec.is_static:
                shapes.append(InputShape(spec.name, tuple(size or 1 for size in sizes)))
        if shapes:
            SetInputShapes(inputs=shapes).apply(model)
        fixed = [static_shape(value) or () for value in real_inputs(model)]
        if self.batch and not any(shape[:1] == (self.batch,) for shape in fixed):
            raise StudioError(
                f"The model's batch size is fixed, and is not {self.batch}.",
                "Leave the batch size out, or first change it with Set the batch size (the step set-batch).",
            )
        if self.length and not any(self.length in shape[1:] for shape in fixed):
            raise StudioError(
                f"The model's length is fixed, and is not {self.length}.",
                "Leave the length out, or export the model again with that length.",
            )


def _find_blocks(rewriter: Rewriter) -> Iterator[AttentionBlock]:
    for node in rewriter.model.graph:
        is_softmax = is_op(node, "Softmax") and rank_of(node.inputs[0]) == 4
        if is_softmax and attribute(node, "axis", -1 if rewriter.opset >= 13 else 1) in (-1, 3):
            path, v_matmul = _path_from_qk_matmul(first_input(node)), _find_v_matmul(node.outputs[0])
            if path and v_matmul:
                yield AttentionBlock(path[0], [*path[1:], node], v_matmul)


def _path_from_qk_matmul(value: ir.Value, hops: int = _MAX_HOPS) -> list[ir.Node]:
    node = value.producer()
    if node is None or not hops or rank_of(value) != 4:
        return []
    if is_op(node, "MatMul"):
        return [] if any(map(is_constant, node.inputs)) else [node]
    if is_op(node, "Add", "Sub", "Mul", "Div", "Where", "Cast", "Max", "Identity"):
        for given in operands(node):
            if path := _path_from_qk_matmul(given, hops - 1):
                return [*path, node]
    return []


def _find_v_matmul(value: ir.Value, hops: int = _MAX_HOPS) -> ir.Node | None:
    for user in value.consumers() if hops else ():
        if is_op(user, "MatMul") and user.inputs[0] is value:
            return user
        passes_on = is_op(user, "Where", "Cast", "Identity", "Dropout", "Mul", *RESHAPES)
        if passes_on and (found := _find_v_matmul(user.outputs[0], hops - 1)):
            return found
    return None


def _layout_chain(value: ir.Value) -> tuple[ir.Value, list[ir.Node]]:
    """The Reshapes and Transposes that make `value`, in topological order, and what they start from."""
    chain: list[ir.Node] = []
    while node := producer_of(value, "Transpose", *RESHAPES):
        chain.insert(0, node)
        value = first_input(node)
    return value, chain


def _unscaled(value: ir.Value) -> ir.Value:
    while (node := producer_of(value, "Mul", "Div")) and scalar_of(node.inputs[1]) is not None:
        value = first_input(node)
    return value


def _adjacent_nodes(block: AttentionBlock) -> Iterator[ir.Node]:
    """The nodes that make Q, K and V, and those that take the result."""
    for value in (*operands(block.qk_matmul), operands(block.v_matmul)[1]):
        if node := _layout_chain(_unscaled(value))[0].producer():
            yield node
    waiting = list(block.v_matmul.outputs[0].consumers())
    while waiting:
        node = waiting.pop()
        yield node
        waiting += node.outputs[0].consumers() if is_op(node, "Transpose", *RESHAPES) else ()


def _split_key_transpose(rewriter: Rewriter, block: AttentionBlock) -> None:
    """Exporters differ in how they take K from [B, S, H] to [B, heads, size, S], so match the chain by its effect."""
    key = _unscaled(operands(block.qk_matmul)[1])
    source, chain = _layout_chain(key)
    shapes = [static_shape(value) or () for value in (source, *(node.outputs[0] for node in chain))]
    if not chain or not all(shapes) or len(shapes[-1]) != 4:
        return
    batch, heads, size, length = shapes[-1]
    indices = moved = np.arange(math.prod(shapes[0]), dtype=np.int32).reshape(shapes[0])
    for node, shape in zip(chain, shapes[1:], strict=True):
        moved = moved.transpose(permutation(node)) if node.op_type == "Transpose" else moved.reshape(shape)
    rewriter.insert_at(chain[-1])
    if np.array_equal(moved, indices.reshape(batch, length, heads, size).transpose(0, 2, 3, 1)):
        by_head = rewriter.op("Transpose", rewriter.reshape(source, [batch, length, heads, size]), perm=[0, 2, 1, 3])
    elif shapes[0] == (batch, heads, length, size) and np.array_equal(moved, indices.swapaxes(2, 3)):
        by_head = source
    else:
        return
    rewriter.replace(chain[-1], [rewriter.op("Transpose", by_head, perm=[0, 1, 3, 2])])


def _rewrite_scores(rewriter: Rewriter, block: AttentionBlock, masks: dict[ir.Value, ir.Value]) -> None:
    """Expands the mask, once for all layers, and multiplies where the scores were divided."""
    batch, _, queries, keys = static_shape(block.qk_matmul.outputs[0]) or ()
    full = (batch, 1, queries, keys)
    for node in block.path:
        rewriter.insert_at(node)
        for at, value in enumerate(operands(node) if is_op(node, "Add", "Where") else ()):
            shape = static_shape(value)
            if shape and shape != full and shape[-1] == keys > 1 and np.broadcast_shapes(shape, full) == full:
                masks[value] = masks.get(value) or rewriter.op("Expand", value, list(full))
                node.replace_input_with(at, masks[value])
        rewriter.apply([div_as_mul], node)


def _is_plain_attention(node: ir.Node) -> bool:
    """The operator of opset 23, as an encoder uses it: with no cache and no causal mask, on heads that are split."""
    has_extras = any(attribute(node, name) for name in ("is_causal", "softcap", "q_num_heads")) or any(node.inputs[4:])
    return is_op(node, "Attention") and not has_extras and not any(map(is_used, node.outputs[1:]))


@rule("Attention")
def _decompose_attention(node: ir.Node, rewriter: Rewriter) -> Match | None:
    """Decompose an Attention node whose K has as many heads as its Q."""
    query, key, value, mask = *operands(node)[:3], operand(node, 3)
    if not _is_plain_attention(node) or not query.shape or not key.shape:
        return None
    if len(query.shape) != 4 or query.shape[1] != key.shape[1] or not isinstance(size := query.shape[3], int):
        return None

    def build() -> ir.Value:
        scores = rewriter.op("MatMul", query, rewriter.op("Transpose", key, perm=[0, 1, 3, 2]))
        scores = rewriter.op("Mul", scores, rewriter.weight(attribute(node, "scale", size**-0.5), query))
        if mask is not None:
            zero, lowest = (rewriter.weight(number, query) for number in (0, np.finfo(np.float32).min))
            bias = rewriter.op("Where", mask, zero, lowest) if mask.dtype == ir.DataType.BOOL else mask
            scores = rewriter.op("Add", scores, bias)
        return rewriter.op("MatMul", rewriter.op("Softmax", scores, axis=-1), value)

    return Match([node], build)

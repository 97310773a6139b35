"""ONNX Runtime's fused attention, as matrix products and a Softmax."""

import itertools

import numpy as np
import onnx_ir as ir

from studio.core.passes.decompose.fused import contrib, plus, times
from studio.core.passes.matching import CannotRewrite, attribute, inputs_of, is_used, require_shape
from studio.core.passes.rewriter import Replacement, Rewriter


def _by_head(rewriter: Rewriter, node: ir.Node, x: ir.Value) -> ir.Value:
    """From batch x tokens x width to batch x heads x tokens x size."""
    batch, tokens, _ = require_shape(x)
    heads = rewriter.reshape(x, [batch, tokens, attribute(node, "num_heads"), -1])
    return rewriter.op("Transpose", heads, perm=[0, 2, 1, 3])


def _is_seen(rewriter: Rewriter, mask: ir.Value, batch: int, keys: int) -> ir.Value:
    """A mask is a flag for each key, or for each query and key; or each sample's end, and perhaps then its start."""
    op, shape, positions = rewriter.op, require_shape(mask), np.arange(keys, dtype=np.int32)
    if len(shape) in (2, 3):
        return rewriter.reshape(op("Greater", mask, rewriter.weight(0, mask)), [batch, 1, -1, shape[-1]])
    if shape not in ((batch,), (2 * batch,)):
        raise CannotRewrite(f"its mask has the shape {list(shape)}")
    limits = rewriter.reshape(mask, [-1, batch, 1, 1, 1])
    is_seen = op("Less", positions, rewriter.gather(limits, 0))
    return (
        is_seen if shape == (batch,) else op("And", is_seen, op("LessOrEqual", rewriter.gather(limits, 1), positions))
    )


def _attend(
    rewriter: Rewriter, node: ir.Node, heads: list[ir.Value], mask: ir.Value | None, bias: ir.Value | None, past: int
) -> ir.Value:
    op, (queries, keys, values) = rewriter.op, heads
    (batch, _, tokens, size), total = require_shape(queries), require_shape(keys)[2]
    scores = op("MatMul", queries, op("Transpose", keys, perm=[0, 1, 3, 2]))
    scores = plus(rewriter, times(rewriter, scores, attribute(node, "scale") or size**-0.5), bias)
    if mask:
        penalties = (rewriter.weight(number, scores) for number in (0, attribute(node, "mask_filter_value", -10000.0)))
        scores = op("Add", scores, op("Where", _is_seen(rewriter, mask, batch, total), *penalties))
    if attribute(node, "unidirectional") and tokens > 1:
        is_later = np.arange(total) > np.arange(tokens)[:, None] + past
        scores = op("Add", scores, rewriter.weight(np.where(is_later, -np.inf, 0), scores))
    mixed = op("Transpose", op("MatMul", op("Softmax", scores, axis=-1), values), perm=[0, 2, 1, 3])
    return rewriter.reshape(mixed, [batch, tokens, -1])


@contrib("MultiHeadAttention")
def _multi_head(node: ir.Node, rewriter: Rewriter) -> Replacement:
    *given, bias, mask, attention_bias, past_keys, past_values = inputs_of(node, 8)
    if None in given or any(node.inputs[8:]) or any(map(is_used, node.outputs[3:])):
        raise CannotRewrite("it takes packed inputs or a shared cache, or gives its scores")
    heads, start = [], 0
    for x in given:
        if len(shape := require_shape(x)) == 3:  # keys and values that come by head have their bias already
            x = _by_head(rewriter, node, plus(rewriter, x, bias and rewriter.slice(bias, start, start + shape[2], 0)))
            start += shape[2]
        heads.append(x)
    if past_keys:
        heads[1:] = [rewriter.op("Concat", *pair, axis=2) for pair in ((past_keys, heads[1]), (past_values, heads[2]))]
    past = require_shape(past_keys)[2] if past_keys else 0
    return [_attend(rewriter, node, heads, mask, attention_bias, past), *heads[1:]]


@contrib("Attention")
def _self_attention(node: ir.Node, rewriter: Rewriter) -> Replacement:
    x, weights, bias, mask, past, attention_bias = inputs_of(node, 6)
    if attribute(node, "do_rotary") or attribute(node, "past_present_share_buffer"):
        raise CannotRewrite("it has a rotary embedding or a shared cache")
    projected = plus(rewriter, rewriter.op("MatMul", x, weights), bias)
    ends = np.cumsum([0, *(attribute(node, "qkv_hidden_sizes") or [require_shape(weights)[1] // 3] * 3)]).tolist()
    heads = [
        _by_head(rewriter, node, rewriter.slice(projected, start, end, 2)) for start, end in itertools.pairwise(ends)
    ]
    if past:
        heads[1:] = [rewriter.op("Concat", rewriter.gather(past, at), heads[1 + at], axis=2) for at in (0, 1)]
    attended = _attend(rewriter, node, heads, mask, attention_bias, require_shape(past)[3] if past else 0)
    return [attended, rewriter.stack(heads[1:], 0) if any(map(is_used, node.outputs[1:])) else None]


RULES = [_multi_head, _self_attention]

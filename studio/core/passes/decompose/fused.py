"""The fused operators that ONNX Runtime's optimizer and Optimum leave in files, but for attention."""

import math
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from studio.core.model import opset_of
from studio.core.passes.decompose.activations import GELU_TANH_CUBIC, GELU_TANH_SCALE
from studio.core.passes.matching import (
    CannotRewrite,
    attribute,
    attributes,
    inputs_of,
    is_used,
    require_constant,
    require_shape,
)
from studio.core.passes.rewriter import Replacement, Rewriter, decomposition

DOMAIN = "com.microsoft"
contrib = partial(decomposition, domain=DOMAIN)
_LAYER_NORM_OPSET, _RMS_NORM_OPSET = 17, 23
_SETTINGS = {"Clip": ("min", "max"), "Selu": ("alpha", "gamma")}  # of an activation; else alpha and beta


def mark_as_contrib(model: ir.Model) -> None:
    """ONNX Runtime puts these into ONNX's own domain, where they would stop a change of opset."""
    strays = {"SimplifiedLayerNormalization", *["LayerNormalization"] * (opset_of(model) < _LAYER_NORM_OPSET)}
    for node in ir.traversal.RecursiveGraphIterator(model.graph):
        if node.op_type in strays and not node.domain:
            node.domain = DOMAIN
            model.opset_imports.setdefault(DOMAIN, 1)


def plus(rewriter: Rewriter, value: ir.Value, *addends: ir.Value | None) -> ir.Value:
    for addend in filter(None, addends):
        value = rewriter.op("Add", value, addend)
    return value


def times(rewriter: Rewriter, value: ir.Value, factor: float) -> ir.Value:
    return value if factor == 1 else rewriter.op("Mul", value, rewriter.weight(factor, value))


def _activated(rewriter: Rewriter, x: ir.Value, name: str, settings: dict[str, Any]) -> ir.Value:
    if name == "Clip":
        settings = {key: rewriter.weight(bound, x) for key, bound in settings.items()}
    return rewriter.op(name, x, **settings) if name else x


@contrib("FusedConv")
def _conv(node: ir.Node, rewriter: Rewriter) -> Replacement:
    *operands, residual = inputs_of(node, 4)
    name = attribute(node, "activation", "")
    settings = zip(_SETTINGS.get(name, ("alpha", "beta")), attribute(node, "activation_params", ()), strict=False)
    convolved = rewriter.op("Conv", *filter(None, operands), **attributes(node, "activation", "activation_params"))
    return [_activated(rewriter, plus(rewriter, convolved, residual), name, dict(settings))]


@contrib("FusedGemm")
def _gemm(node: ir.Node, rewriter: Rewriter) -> Replacement:
    own = {key: value for key, value in attributes(node).items() if not key.startswith("activation")}
    settings = {key.removeprefix("activation_"): value for key, value in attributes(node, "activation", *own).items()}
    return [_activated(rewriter, rewriter.op("Gemm", *node.inputs, **own), attribute(node, "activation", ""), settings)]


@contrib("FusedMatMul", "TransposeMatMul")
def _matmul(node: ir.Node, rewriter: Rewriter) -> Replacement:
    def arranged(value: ir.Value, side: str) -> ir.Value:
        axes = order = list(range(len(require_shape(value))))
        if attribute(node, f"transBatch{side}"):
            order = [*order[1:-1], order[0], order[-1]]
        if attribute(node, f"trans{side}"):
            order = [*order[:-2], *order[:-3:-1]]
        return value if order == axes else rewriter.op("Transpose", value, perm=order)

    product = rewriter.op("MatMul", *map(arranged, inputs_of(node, 2), "AB"))
    return [times(rewriter, product, attribute(node, "alpha", 1.0))]


@contrib("QuickGelu")
def _quick_gelu(node: ir.Node, rewriter: Rewriter) -> Replacement:
    (x,) = inputs_of(node, 1)
    return [rewriter.op("Mul", x, rewriter.op("Sigmoid", times(rewriter, x, attribute(node, "alpha", 1.702))))]


@contrib("BiasGelu", "FastGelu", "Gelu")
def _gelu(node: ir.Node, rewriter: Rewriter) -> Replacement:
    x, op = plus(rewriter, *inputs_of(node, 2)), rewriter.op
    if node.op_type == "FastGelu":
        cubic = op("Add", x, times(rewriter, op("Mul", op("Mul", x, x), x), GELU_TANH_CUBIC))
        return [op("Mul", x, op("Sigmoid", times(rewriter, cubic, 2 * GELU_TANH_SCALE)))]
    curve = op("Add", op("Erf", times(rewriter, x, math.sqrt(0.5))), rewriter.weight(1, x))
    return [op("Mul", x, times(rewriter, curve, 0.5))]


def _normalized(
    rewriter: Rewriter, node: ir.Node, x: ir.Value, gamma: ir.Value, beta: ir.Value | None, usual_epsilon: float
) -> ir.Value:
    op, axis, epsilon = rewriter.op, attribute(node, "axis", -1), attribute(node, "epsilon", usual_epsilon)
    if node.op_type != "EmbedLayerNormalization" and any(map(is_used, node.outputs[1:3])):
        raise CannotRewrite("its statistics are used")
    if "Simplified" not in node.op_type:
        return op("LayerNormalization", x, gamma, *filter(None, [beta]), axis=axis, epsilon=epsilon)
    if rewriter.opset >= _RMS_NORM_OPSET:
        return op("RMSNormalization", x, gamma, axis=axis, epsilon=epsilon)
    rank = len(require_shape(x))
    wide = op("Cast", x, to=ir.DataType.FLOAT) if x.dtype == ir.DataType.FLOAT16 else x  # its squares would overflow
    mean_square = op("ReduceMean", op("Mul", wide, wide), axes=list(range(axis % rank, rank)))
    scaled = op("Mul", wide, op("Reciprocal", op("Sqrt", op("Add", mean_square, rewriter.weight(epsilon, wide)))))
    return op("Mul", scaled if scaled.dtype == gamma.dtype else op("Cast", scaled, to=gamma.dtype), gamma)


@contrib("LayerNormalization", "SimplifiedLayerNormalization")
def _layer_norm(node: ir.Node, rewriter: Rewriter) -> Replacement:
    x, gamma, beta = inputs_of(node, 3)
    return [_normalized(rewriter, node, x, gamma, beta, 1e-5)]


@contrib("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
def _skip_layer_norm(node: ir.Node, rewriter: Rewriter) -> Replacement:
    x, skip, gamma, beta, bias = inputs_of(node, 5)
    if "Simplified" in node.op_type:
        beta, bias = None, beta
    total = plus(rewriter, x, bias, skip)
    return [_normalized(rewriter, node, total, gamma, beta, 1e-12), None, None, total]


@contrib("EmbedLayerNormalization")
def _embedding(node: ir.Node, rewriter: Rewriter) -> Replacement:
    ids, segments, by_word, by_position, by_segment, gamma, beta, mask, positions = inputs_of(node, 9)
    batch, length = require_shape(ids)
    words, places = rewriter.gather(by_word, ids), rewriter.gather(by_position, positions or np.arange(length))
    total = plus(rewriter, words, places, segments and rewriter.gather(by_segment, segments))
    counts = rewriter.constant(np.zeros(batch, np.int32))
    if mask:
        is_token = rewriter.op("Cast", rewriter.op("Equal", mask, rewriter.weight(1, mask)), to=ir.DataType.FLOAT)
        counts = rewriter.op("Cast", rewriter.op("ReduceSum", is_token, axes=[1], keepdims=0), to=ir.DataType.INT32)
    return [_normalized(rewriter, node, total, gamma, beta, 1e-12), counts, total]


def _unpacked(packed: np.ndarray, bits: int, rows: int) -> np.ndarray:
    """The numbers in each row of bytes, the lowest bits first."""
    return ((packed.reshape(rows, -1, 1) >> np.arange(0, 8, bits, dtype=np.uint8)) & (2**bits - 1)).reshape(rows, -1)


@contrib("MatMulNBits")
def _matmul_n_bits(node: ir.Node, rewriter: Rewriter) -> Replacement:
    x, packed, scales, zero_points, groups, bias = inputs_of(node, 6)
    depth, width, bits = attribute(node, "K"), attribute(node, "N"), attribute(node, "bits", 4)
    if 8 % bits:
        raise CannotRewrite(f"its weights have {bits} bits")
    blocks = require_constant(groups, "g_idx")[:depth] if groups else np.arange(depth) // attribute(node, "block_size")
    weights = _unpacked(require_constant(packed, "weight"), bits, width)[:, :depth].astype(np.float32)
    if zero_points is None:
        weights -= 2 ** (bits - 1)
    else:
        zeros = require_constant(zero_points, "zero point")
        weights -= (_unpacked(zeros, bits, width) if zeros.dtype == np.uint8 else zeros.reshape(width, -1))[:, blocks]
    weights *= require_constant(scales, "scale").reshape(width, -1)[:, blocks]
    return [plus(rewriter, rewriter.op("MatMul", x, rewriter.weight(np.ascontiguousarray(weights.T), scales)), bias)]


RULES = [_conv, _gemm, _matmul, _quick_gelu, _gelu, _layer_norm, _skip_layer_norm, _embedding, _matmul_n_bits]

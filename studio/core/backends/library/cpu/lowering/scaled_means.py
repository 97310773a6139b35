"""Scales a channel's mean, and not the whole tensor that it is taken of, which would have to be stored once more."""

import operator
from collections.abc import Mapping
from dataclasses import replace

import onnx_ir as ir

from studio.core.backends.library.cpu.lowering import reductions
from studio.core.backends.library.cpu.lowering.context import Lowering, Node, Tensor
from studio.core.passes.matching import exclusive_producer, is_op, split_constant


def scaled_mean(lowering: Lowering, node: Node, tensors: Mapping[ir.Value, Tensor]) -> Tensor | None:
    """The Mul has been lowered already, and is dead code after this."""
    is_mean = lowering.level >= 2 and is_op(node.source, "GlobalAveragePool")
    product = exclusive_producer(node.source.inputs[0], "Mul") if is_mean else None
    parts = product and split_constant(product)
    if not parts or not all(value in tensors for value in parts):
        return None
    source, factors = (tensors[value] for value in parts)
    is_by_channel = set(factors.shape[2 - source.rank :]) <= {1}
    if not is_by_channel or source.shape != node[0].shape or source.dtype != "float32":
        return None
    mean = reductions.OPERATORS[node.op_type](lowering, replace(node, inputs=[source]))
    assert isinstance(mean, Tensor)
    return lowering.map(operator.mul, lowering.dequantized(mean), factors)

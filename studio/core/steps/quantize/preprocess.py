"""Prepares a float model for quantization."""

import onnx_ir as ir

from studio.core.jobs import StudioError, report
from studio.core.model import all_nodes
from studio.core.passes.matching import array_of, attribute, first_input, is_constant, is_op, sole_consumer
from studio.core.passes.opset import inline_and_raise_opset
from studio.core.passes.rewriter import Match, Rewriter, rewriting, rule
from studio.core.steps.optimize import linear_fusion
from studio.core.steps.optimize.simplify import Simplify

_PER_CHANNEL_OPSET = 13
_QUANTIZED_OPS = ("QuantizeLinear", "QLinearConv", "ConvInteger", "MatMulInteger")


def preprocess(model: ir.Model) -> None:
    """Simplify and fuse. A batch norm or bias left outside its layer would need a QDQ pair of its own."""
    report("Preparing the graph")
    if any(node.op_type in _QUANTIZED_OPS for node in all_nodes(model)):
        raise StudioError("The model is quantized already.", "Start from the float model.")
    inline_and_raise_opset(model, _PER_CHANNEL_OPSET)
    with rewriting(model) as rewriter:
        Simplify(parts=["unused", "no-ops", "constants", "batch-norm", "chains"]).run(rewriter)
        rewriter.run([_untie_embedding, linear_fusion.pad_into_conv, linear_fusion.matmul_and_add])


@rule("Transpose")
def _untie_embedding(node: ir.Node, rewriter: Rewriter) -> Match | None:
    """Fold the Transpose of a language model's tied embedding: two 8-bit copies are smaller than one in float."""
    table, result = first_input(node), node.outputs[0]
    if not is_constant(table) or not is_op(sole_consumer(result), "MatMul"):
        return None
    return Match([node], lambda: rewriter.weight(array_of(table).transpose(attribute(node, "perm")).copy(), result))

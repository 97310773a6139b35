"""Brings a float model into the form in which it quantizes best."""

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from studio.core.jobs import StudioError, report
from studio.core.model import all_nodes
from studio.core.passes.matching import array_of, attribute, first_input, is_constant, is_op, sole_consumer
from studio.core.passes.opset import raise_opset
from studio.core.passes.rewriter import Match, Rewriter, rewriting, rule
from studio.core.steps.optimize import linear_fusion
from studio.core.steps.optimize.simplify import Simplify

_PER_CHANNEL_OPSET = 13


def tidy(model: ir.Model) -> None:
    """A batch norm or a bias left outside its layer would need a rounding of its own."""
    report("Preparing the graph")
    if any(
        node.op_type in ("QuantizeLinear", "QLinearConv", "ConvInteger", "MatMulInteger") for node in all_nodes(model)
    ):
        raise StudioError("The model is quantized already.", "Start from the float model.")
    if model.functions:
        InlinePass()(model)
    raise_opset(model, _PER_CHANNEL_OPSET)
    with rewriting(model) as editor:
        Simplify(parts=["unused", "no-ops", "constants", "batch-norm", "chains"]).run(editor)
        editor.run([_tied_weight, linear_fusion.pad_into_conv, linear_fusion.matmul_and_add])


@rule("Transpose")
def _tied_weight(node: ir.Node, editor: Rewriter) -> Match | None:
    """A language model's last layer reads its embedding table transposed. Two 8-bit copies beat one in float."""
    table, result = first_input(node), node.outputs[0]
    if not is_constant(table) or not is_op(sole_consumer(result), "MatMul"):
        return None
    return Match([node], lambda: editor.weight(array_of(table).transpose(attribute(node, "perm")).copy(), result))

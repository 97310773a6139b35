"""The step that changes a model's opset."""

import onnx
import onnx_ir as ir
from pydantic import Field

from studio.core.model import all_nodes, opset_of
from studio.core.model.operators import COMMON_OPSETS
from studio.core.passes.opset import NEWEST_OPSET, change_opset
from studio.core.passes.rewriter import Rewriter
from studio.core.steps.base import Change
from studio.core.steps.optimize.base import MatchedNames, Rewrite, output_names


class ChangeOpset(Rewrite):
    """Rewrites the model for an older or newer version of ONNX's operators. Many chips' tools stop at 11 or 13."""

    id = "change-opset"
    title = "Change the ONNX version (opset)"

    opset: int = Field(
        13, ge=7, le=NEWEST_OPSET, examples=COMMON_OPSETS, title="Opset", description="The version to write."
    )

    def find(self, rewriter: Rewriter) -> list[MatchedNames]:
        changing = [node for node in all_nodes(rewriter.model) if _schema_differs(node, rewriter.opset, self.opset)]
        return [output_names([node]) for node in changing] or [[]]

    def apply(self, model: ir.Model) -> Change:
        before = opset_of(model)
        change_opset(model, self.opset)
        return Change(f"Changed the opset from {before} to {self.opset}")


def _schema_differs(node: ir.Node, current: int, wanted: int) -> bool:
    versions = {
        onnx.defs.get_schema(node.op_type, opset).since_version if onnx.defs.has(node.op_type, opset) else None
        for opset in (current, wanted)
    }
    return not node.domain and node.op_type != "Constant" and len(versions) > 1

"""Everything that makes a graph smaller and leaves its results alone."""

import typing
from typing import Annotated, Literal

import onnx_ir as ir
from pydantic import Field

from studio.core.jobs import report
from studio.core.jobs.options import ChoiceLabels
from studio.core.model.graphs import subgraphs
from studio.core.model.io.tensors import all_tensors
from studio.core.passes.common_subexpressions import duplicate_node, merge_equal_constants
from studio.core.passes.constant_folding import constant_to_initializer, folding_rules
from studio.core.passes.matching import is_used
from studio.core.passes.rewriter import Rewriter, Rule, drop_if_unused, rewriting
from studio.core.steps.base import Change
from studio.core.steps.optimize import chains, linear_fusion, no_ops, transposes
from studio.core.steps.optimize.base import MatchedNames, Rewrite, output_names
from studio.core.steps.optimize.rowwise_regions import flatten_rows, nodes_saved_by_gemm, rowwise_regions

Part = Literal["unused", "no-ops", "constants", "batch-norm", "duplicates", "chains", "slices", "fusions"]

_PARTS = {
    "unused": "Remove what no output needs",
    "no-ops": "Remove Identity, Dropout and other nodes that do nothing",
    "constants": "Compute constants and shapes ahead",
    "batch-norm": "Fold batch norms, scales and biases into the layer before",
    "duplicates": "Merge duplicate nodes and weights",
    "chains": "Cancel chains of Transpose, Cast and Reshape",
    "slices": "Merge chained Slice and Concat",
    "fusions": "Fuse Pad into Conv, and MatMul with Add",
}
# Folding may make the weights larger by this share, or by this many bytes in a small model.
_GROWTH_SHARE, _GROWTH_BYTES = 0.01, 1 << 14


class Simplify(Rewrite):
    """Removes and merges nodes wherever the results stay the same. Dynamic sizes stay dynamic."""

    id = "simplify"
    title = "Simplify"
    purpose = "Clean up"

    parts: Annotated[list[Part], ChoiceLabels(_PARTS)] = Field(
        list(typing.get_args(Part)), title="Parts", description="What to do. All of them, unless some are chosen."
    )

    def find(self, rewriter: Rewriter) -> list[MatchedNames]:
        unused = [node for node in rewriter.nodes() if "unused" in self.parts and not any(map(is_used, node.outputs))]
        matches = rewriter.find(self._rules(rewriter.model))
        products = [node for region in self._gemm_regions(rewriter) for node in region if node.op_type == "MatMul"]
        return [*(output_names([node]) for node in (*unused, *products)), *map(output_names, matches)]

    def apply(self, model: ir.Model) -> Change:
        report("Simplifying")
        before = _count_nodes(model.graph)
        with rewriting(model) as rewriter:
            self.run(rewriter)
        return Change(f"Simplified from {before:,} to {_count_nodes(model.graph):,} nodes")

    def run(self, rewriter: Rewriter) -> None:
        rules = self._rules(rewriter.model)
        if "constants" in self.parts:
            rules.insert(0, constant_to_initializer)
        if "unused" in self.parts:
            _remove_unused(rewriter)
        rewriter.run(rules)
        # Nodes that differed only in which copy of a constant they read are duplicates now.
        while "duplicates" in self.parts and merge_equal_constants(rewriter.model) and rewriter.run(rules):
            pass
        if regions := self._gemm_regions(rewriter):
            for region in regions:
                flatten_rows(rewriter, region)
            rewriter.run([*rules, chains.reshape_chain])
        if "unused" in self.parts:
            _remove_unused(rewriter)

    def _gemm_regions(self, rewriter: Rewriter) -> list[list[ir.Node]]:
        regions = rowwise_regions(rewriter) if "fusions" in self.parts else []
        return [region for region in regions if nodes_saved_by_gemm(region) > 0]

    def _rules(self, model: ir.Model) -> list[Rule]:
        weights = sum(tensor.nbytes for tensor in all_tensors(model) if tensor.dtype != ir.DataType.STRING)
        rules = {
            "no-ops": [no_ops.no_op, no_ops.neutral_arithmetic],
            "constants": folding_rules(max(int(weights * _GROWTH_SHARE), _GROWTH_BYTES)),
            "chains": [
                transposes.transpose_chain,
                transposes.transposes_around,
                chains.cast_chain,
                chains.reshape_chain,
            ],
            "slices": [chains.slice_chain, chains.concat_chain, chains.rejoined_slices],
            "fusions": [linear_fusion.pad_into_conv, linear_fusion.matmul_and_add],
            "batch-norm": [linear_fusion.batch_norm_into_layer, linear_fusion.arithmetic_into_layer],
            "duplicates": [duplicate_node],
        }
        return [each for part, chosen in rules.items() if part in self.parts for each in chosen]


def _remove_unused(rewriter: Rewriter) -> None:
    for graph in list(rewriter.model.graphs()):
        rewriter.prune(*graph)
        for value in list(graph.initializers.values()):
            drop_if_unused(value)


def _count_nodes(graph: ir.Graph) -> int:
    """Constant nodes are weights in all but name."""
    return sum((node.op_type != "Constant") + sum(map(_count_nodes, subgraphs(node))) for node in graph)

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
from studio.core.passes.matching import is_needed
from studio.core.passes.rewriter import Rewriter, Rule, drop_if_unused, rewriting
from studio.core.steps.base import Change
from studio.core.steps.optimize import chains, linear_fusion, no_ops, transposes
from studio.core.steps.optimize.base import MatchedNames, Rewrite, names_in
from studio.core.steps.optimize.rowwise_regions import flatten_rows, nodes_saved_by_gemm, row_stretches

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

    def find(self, editor: Rewriter) -> list[MatchedNames]:
        unused = [node for node in editor.nodes() if "unused" in self.parts and not any(map(is_needed, node.outputs))]
        sites = editor.find(self._rules(editor.model))
        stretches = [
            each for each in row_stretches(editor) if "fusions" in self.parts and nodes_saved_by_gemm(each) > 0
        ]
        products = [node for stretch in stretches for node in stretch if node.op_type == "MatMul"]
        return [*(names_in([node]) for node in (*unused, *products)), *map(names_in, sites)]

    def apply(self, model: ir.Model) -> Change:
        report("Simplifying")
        before = _count(model.graph)
        with rewriting(model) as editor:
            self.run(editor)
        return Change(f"Simplified from {before:,} to {_count(model.graph):,} nodes")

    def run(self, editor: Rewriter) -> None:
        rules = self._rules(editor.model)
        if "constants" in self.parts:
            rules.insert(0, constant_to_initializer)
        if "unused" in self.parts:
            _remove_unused(editor)
        editor.run(rules)
        # Nodes that differed only in which copy of a constant they read are duplicates now.
        while "duplicates" in self.parts and merge_equal_constants(editor.model) and editor.run(rules):
            pass
        worth_it = [stretch for stretch in row_stretches(editor) if nodes_saved_by_gemm(stretch) > 0]
        if "fusions" in self.parts and worth_it:
            for stretch in worth_it:
                flatten_rows(editor, stretch)
            editor.run([*rules, chains.reshape_chain])
        if "unused" in self.parts:
            _remove_unused(editor)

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


def _remove_unused(editor: Rewriter) -> None:
    for graph in list(editor.model.graphs()):
        editor.prune(*graph)
        for value in list(graph.initializers.values()):
            drop_if_unused(value)


def _count(graph: ir.Graph) -> int:
    """Constant nodes are weights in all but name."""
    return sum((node.op_type != "Constant") + sum(map(_count, subgraphs(node))) for node in graph)

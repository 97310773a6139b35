"""Gives every tensor whose size depends on the data the largest size that it can have, and a count of its used part.

The result is for a compiler whose NonZero and NonMaxSuppression fill their outputs up with -1. No runtime runs it.
"""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field

import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from studio.core.jobs import check_cancelled
from studio.core.model import constant_of
from studio.core.model.builder import InvalidNode, check_allocation_size
from studio.core.model.graphs import subgraphs
from studio.core.passes.bounded import arithmetic, selection, shaping
from studio.core.passes.bounded.context import Bounding, Padded
from studio.core.passes.bounded.counts import Count
from studio.core.passes.bounded.size_arithmetic import sizes_from, tensor_of
from studio.core.passes.constant_folding import constant_to_initializer, folding_rules, inline_known_branch
from studio.core.passes.decompose.control_flow import BRANCHES, inline_branch
from studio.core.passes.matching import CannotRewrite, is_op, is_used, operands, static_shape
from studio.core.passes.rewriter import Rewriter, detach_graph

OPERATORS = arithmetic.OPERATORS | selection.OPERATORS | shaping.OPERATORS
_FOLDING_GROWTH = 1 << 24

CountedAxes = dict[int, str]  # by axis, the output that says how many of its entries are used


@dataclass
class Bounds:
    counted: dict[str, CountedAxes] = field(default_factory=dict)  # by output; their padding is zeros
    padded: set[str] = field(default_factory=set)  # every tensor that is larger than in the source
    refused: dict[ir.Node, str] = field(default_factory=dict)  # with the reasons


def has_data_dependent_sizes(nodes: Iterable[ir.Node]) -> bool:
    return any(is_op(node, *selection.SOURCES) for node in _nested(nodes))


def bound_sizes(model: ir.Model) -> Bounds:
    """Rewrite a sorted model of fixed input shapes in place. What follows a refused node is removed."""
    return _Pass(model).run()


def _nested(nodes: Iterable[ir.Node]) -> Iterable[ir.Node]:
    for node in nodes:
        yield node
        yield from _nested(itertools.chain.from_iterable(subgraphs(node)))


class _Pass:
    def __init__(self, model: ir.Model) -> None:
        self.model, self.rewriter, self.bounds = model, Rewriter(model), Bounds()
        self.b = Bounding(self.rewriter)
        self.lost: set[ir.Value] = set()  # the results of refused nodes, and all that is computed from them
        rules = [constant_to_initializer, *folding_rules(_FOLDING_GROWTH)]
        self.folding = [rule for rule in rules if rule is not inline_known_branch]

    def run(self) -> Bounds:
        graph = self.model.graph
        self._visit(list(itertools.dropwhile(lambda node: not has_data_dependent_sizes([node]), graph)))
        if self.lost:
            graph.outputs[:] = [value for node in graph for value in node.outputs if value not in self.lost]
        else:
            self._count_outputs()
        for holder in self.b.holders:
            holder.resize_inputs(0)
        self.bounds.padded = {value.name or "" for value in self.b.dims} | set(self.bounds.counted)
        RemoveUnusedNodesPass()(self.model)
        return self.bounds

    def _visit(self, nodes: list[ir.Node]) -> None:
        for node in nodes:
            check_cancelled()
            if node.graph is None:  # pruned
                continue
            read = {value for inner in _nested([node]) for value in operands(inner)}
            try:
                if read & self.lost:
                    self.lost.update(node.outputs)
                else:
                    self._rewrite(node, read)
            except InvalidNode as reason:
                self.bounds.refused[node] = reason.message.rstrip(".")
                self.lost.update(node.outputs)

    def _rewrite(self, node: ir.Node, read: set[ir.Value]) -> None:
        b, rewriter = self.b, self.rewriter
        rewriter.insert_at(node)
        rewriter.shapes.infer(node)
        is_padded = has_data_dependent_sizes([node]) or any(value in b.dims for value in read)
        is_sized = any(value in b.sizes for value in read) and None in map(static_shape, node.outputs)
        if not node.domain and (sizes := sizes_from(b, node)) is not None:
            rewriter.replace(node, [tensor_of(b, sizes, node.outputs[0])])
        elif is_op(node, "If") and (is_padded or None in map(static_shape, node.outputs)):
            self._replace(node, self._branches(node))
        elif not (is_padded or is_sized):
            rewriter.apply(self.folding, node)
        elif node.domain or node.op_type not in OPERATORS:
            raise CannotRewrite("it cannot take a tensor whose size depends on the data")
        else:
            results = OPERATORS[node.op_type](b, node)
            self._replace(node, [results] if isinstance(results, Padded) else results)

    def _replace(self, node: ir.Node, results: list[Padded]) -> None:
        if any(map(is_used, node.outputs[len(results) :])):
            raise CannotRewrite("only its first output can have a size that depends on the data")
        self.rewriter.insert_at(node)
        values = []
        for result in results:
            check_allocation_size(*result.bounds)
            values.append(self.b.op("Identity", result.value))
            if any(isinstance(size, Count) for size in result.dims):
                self.b.dims[values[-1]] = result.dims
        self.rewriter.replace(node, values)

    def _branches(self, node: ir.Node) -> list[Padded]:
        """Where the data decides, both branches are computed and one is chosen."""
        b, condition = self.b, constant_of(node.inputs[0])
        if condition is not None:
            return self._branch(node, BRANCHES[not condition.all()])
        pairs, results = list(zip(*(self._branch(node, name) for name in BRANCHES), strict=True)), []
        chosen = b.reshaped(b[node.inputs[0]].value, []).value
        for pair in pairs:
            if len(pair[0].dims) != len(pair[1].dims):
                raise CannotRewrite("the input decides which branch runs, and their results differ in rank")
            dims = [b.choice(chosen, *sizes) for sizes in zip(*(each.dims for each in pair), strict=True)]
            results.append(
                Padded(b.op("Where", chosen, *(b.fitted(each.value, dims).value for each in pair)), (*dims,))
            )
        return results

    def _branch(self, node: ir.Node, name: str) -> list[Padded]:
        before = set(self.model.graph)
        holders = [self.b.hold(value) for value in inline_branch(self.rewriter, node, name)]
        refused = len(self.bounds.refused)
        self._visit([inner for inner in self.model.graph if inner not in before])
        self.rewriter.insert_at(node)
        if len(self.bounds.refused) > refused:
            detach_graph(node.attributes[name].as_graph())
            inner, reason = self.bounds.refused.popitem()
            raise CannotRewrite(f"of the {inner.op_type} in it, {reason}")
        return [self.b[holder.inputs[0]] for holder in holders]

    def _count_outputs(self) -> None:
        b, graph = self.b, self.model.graph
        graph.append(end := ir.Node("", "Identity", [graph.outputs[0]]))  # new nodes go in front of it
        self.rewriter.insert_at(end)
        names: dict[Count, str] = {}
        for index, output in enumerate(list(graph.outputs)):
            if output not in b.dims:
                continue
            name, counts = output.name or "", {at: n for at, n in enumerate(b.dims[output]) if isinstance(n, Count)}
            output.name = self.rewriter.new_name(f"{name}_padded")
            graph.outputs[index] = b.filled(b[output], 0)
            graph.outputs[index].name = name
            for count in counts.values():
                if count not in names:
                    graph.outputs.append(b.vector_of([count]))
                    graph.outputs[-1].name = names[count] = self.rewriter.new_name(f"{name}_count")
            self.bounds.counted[name] = {axis: names[count] for axis, count in counts.items()}
        graph.remove(end, safe=True)

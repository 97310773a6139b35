"""Regions of the graph that treat each row of a tensor alike, and so can run on [rows, columns]."""

import math
from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from studio.core.passes.matching import (
    BROADCASTING,
    FLOATS,
    RESHAPES,
    UNARY,
    array_of,
    attribute,
    first_input,
    is_constant,
    is_op,
    operands,
    producer_of,
    rank_of,
    reduces_last_axis,
    sole_consumer,
    split_constant,
    static_shape,
)
from studio.core.passes.rewriter import Rewriter
from studio.core.steps.optimize.convert_region import RegionConverter

_AXIS_ATTRIBUTES: dict[str, dict[str, Any]] = {
    "LayerNormalization": {"axis": -1},
    "ReduceMean": {"axes": [1]},
    "Split": {"axis": 1},
}


def rowwise_regions(rewriter: Rewriter) -> list[list[ir.Node]]:
    """Each connected region of the main graph, in topological order."""
    region_of: dict[ir.Node, set[ir.Node]] = {}
    for node in rewriter.model.graph:
        if _is_rowwise(node):
            joined = [region_of[p] for value in operands(node) if (p := value.producer()) in region_of and p]
            largest = max(joined, key=len, default=set())
            for member in [node, *(member for other in joined if other is not largest for member in other)]:
                largest.add(member)
                region_of[member] = largest
    regions: dict[int, list[ir.Node]] = {}
    for node in rewriter.model.graph:
        if node in region_of:
            regions.setdefault(id(region_of[node]), []).append(node)
    return list(regions.values())


def nodes_saved_by_gemm(region: Sequence[ir.Node]) -> int:
    """On matrices a MatMul and its bias become one Gemm, but each border costs a Reshape unless it has one."""
    inside = set(region)
    entering = {v for node in region for v in operands(node) if v.producer() not in inside and not is_constant(v)}
    outputs = [value for node in region for value in node.outputs]
    leaving = [value for value in outputs if value.is_graph_output() or not inside.issuperset(value.consumers())]
    cost = sum(not (producer_of(value, *RESHAPES) and inside.issuperset(value.consumers())) for value in entering)
    cost += sum(not is_op(sole_consumer(value), *RESHAPES) for value in leaving)
    return sum(map(_has_bias, region)) - cost


def flatten_rows(rewriter: Rewriter, region: Sequence[ir.Node]) -> None:
    def into(value: ir.Value) -> ir.Value:
        *rows, columns = static_shape(value) or ()
        if is_constant(value):
            return rewriter.weight(array_of(value).reshape(-1, columns), value)
        source = first_input(before) if (before := producer_of(value, *RESHAPES)) else value
        flat = (math.prod(rows), columns)
        return source if static_shape(source) == flat else rewriter.reshape(source, flat)

    converter = RegionConverter(rewriter, into, lambda new, old: rewriter.reshape(new, static_shape(old) or ()))
    for node in region:
        if node.op_type == "ReduceMean" and len(node.inputs) > 1:
            node.replace_input_with(1, None)
        wide = [at for at, value in enumerate(node.inputs) if (rank_of(value) or 0) > 2]
        converter.convert(node, wide, range(len(node.outputs)), **_AXIS_ATTRIBUTES.get(node.op_type, {}))
    converter.finish()


def _is_rowwise(node: ir.Node) -> bool:
    shapes = [static_shape(value) for value in (*node.outputs, *operands(node))]
    if node.domain or not shapes or not shapes[0] or len(shapes[0]) < 3 or any(s is None or 0 in s for s in shapes):
        return False
    rows, last_axis = shapes[0][:-1], (-1, len(shapes[0]) - 1)
    if node.op_type == "MatMul":
        return is_constant(node.inputs[1]) and rank_of(node.inputs[1]) == 2
    if node.op_type == "LayerNormalization":
        is_plain = len(node.outputs) == 1 and all(rank_of(value) == 1 for value in operands(node)[1:])
        return is_plain and attribute(node, "axis", -1) in last_axis
    if node.op_type == "Split":
        return attribute(node, "axis", 0) in last_axis
    if node.op_type == "ReduceMean":
        return reduces_last_axis(node)
    is_elementwise = node.op_type in UNARY or node.op_type in BROADCASTING
    return is_elementwise and all(
        (shape and shape[:-1] == rows) or math.prod((shape or ())[:-1]) == 1 for shape in shapes
    )


def _has_bias(node: ir.Node) -> bool:
    user = sole_consumer(node.outputs[0])
    pair = split_constant(user) if user and is_op(user, "Add") and node.op_type == "MatMul" else None
    return bool(pair and pair[1].dtype in FLOATS and static_shape(pair[1]) == (static_shape(pair[0]) or ())[-1:])

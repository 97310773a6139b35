"""Inputs whose values end an ONNX model's loops. With synthetic ones, such a loop may run for ever."""

import onnx_ir as ir

from studio.core.model import all_nodes, constant_of, real_inputs
from studio.core.model.subgraphs import all_inputs

_ENDLESS = 1 << 24  # iterations; exporters write the largest integer for "no limit"


def loop_settings(model: ir.Model) -> list[str]:
    numbers = [
        value for value in real_inputs(model) if value.shape == [] and value.dtype and value.dtype.is_floating_point()
    ]
    loops = (
        [node for node in all_nodes(model) if node.op_type == "Loop" and "body" in node.attributes] if numbers else []
    )
    carried: dict[ir.Value, list[ir.Value | None]] = {}  # what a body's input may hold
    waiting: list[ir.Value | None] = []
    for loop in loops:
        body = loop.attributes["body"].as_graph()
        for value, *sources in zip(body.inputs[1:], loop.inputs[1:], body.outputs, strict=False):
            carried[value] = [*sources]
        waiting += [] if _is_bounded(loop) else body.outputs[:1]
    deciding = set()
    while waiting:
        if (found := waiting.pop()) is not None and found not in deciding:
            deciding.add(found)
            node = found.producer()
            waiting += all_inputs(node) if node and node.op_type not in ("Shape", "Size") else carried.get(found, [])
    return [value.name or "" for value in numbers if value in deciding]


def _is_bounded(loop: ir.Node) -> bool:
    limit = loop.inputs[0] if loop.inputs else None
    return limit is not None and ((count := constant_of(limit)) is None or bool(count.max(initial=0) < _ENDLESS))

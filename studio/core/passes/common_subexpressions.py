"""Equal constants, and nodes that compute the same thing from the same inputs."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable

import onnx_ir as ir

from studio.core.model import StoredTensor
from studio.core.passes.constant_folding import RANDOM
from studio.core.passes.rewriter import Match, Rewriter, drop_if_unused, rule

_HEAD = 256  # bytes; enough to tell nearly all large weights apart without reading them


@rule()
def duplicate_node(node: ir.Node, editor: Rewriter) -> Match | None:
    if node.op_type in RANDOM or any(value.is_graph_output() for value in node.outputs):
        return None
    settings = tuple((name, _comparable(found)) for name, found in sorted(node.attributes.items()))
    key = (id(node.graph), node.op_type, node.inputs, settings, tuple(bool(value.name) for value in node.outputs))
    twin: ir.Node = editor.memory.setdefault(key, node)
    if twin is node or twin.graph is None or twin.inputs != node.inputs:
        editor.memory[key] = node
        return None
    return Match([node], lambda: list(twin.outputs))


def merge_equal_constants(model: ir.Model) -> int:
    merged = 0
    for graph in model.graphs():
        groups = [[v for v in graph.initializers.values() if v.const_value is not None and not v.is_graph_output()]]
        for tell_apart in (lambda tensor: (tensor.dtype, tensor.shape.numpy()), _head, _digest):
            groups = [alike for group in groups for alike in _group(group, tell_apart)]
        for kept, *others in groups:
            for value in others:
                value.replace_all_uses_with(kept)
                drop_if_unused(value)
                merged += 1
    return merged


def _group(values: list[ir.Value], key: Callable[[ir.TensorProtocol], Hashable]) -> list[list[ir.Value]]:
    groups = defaultdict(list)
    for value in values:
        assert value.const_value is not None
        groups[key(value.const_value)].append(value)
    return [group for group in groups.values() if len(group) > 1]


def _head(tensor: ir.TensorProtocol) -> Hashable:
    return tensor.head(_HEAD) if isinstance(tensor, StoredTensor) else None


def _digest(tensor: ir.TensorProtocol) -> Hashable:
    return id(tensor) if tensor.dtype == ir.DataType.STRING else hashlib.sha256(tensor.tobytes()).digest()


def _comparable(found: ir.Attr) -> Hashable:
    if found.type == ir.AttributeType.TENSOR and found.value.nbytes <= _HEAD:
        return found.value.dtype, found.value.shape.numpy(), _digest(found.value)
    if found.type.name.removesuffix("S") in ("INT", "FLOAT", "STRING"):
        return repr(found.value)
    return id(found)

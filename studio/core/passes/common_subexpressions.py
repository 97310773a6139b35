"""Common subexpression elimination, and deduplication of initializers."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable

import onnx_ir as ir

from studio.core.model import StoredTensor
from studio.core.passes.constant_folding import RANDOM
from studio.core.passes.rewriter import Match, Rewriter, drop_if_unused, rule

_PREFIX_BYTES = 256  # enough to tell nearly all large weights apart without reading them


@rule()
def duplicate_node(node: ir.Node, rewriter: Rewriter) -> Match | None:
    if node.op_type in RANDOM or any(value.is_graph_output() for value in node.outputs):
        return None
    attrs = tuple((name, _attribute_key(attribute)) for name, attribute in sorted(node.attributes.items()))
    key = (id(node.graph), node.op_type, node.inputs, attrs, tuple(bool(value.name) for value in node.outputs))
    earlier: ir.Node = rewriter.memory.setdefault(key, node)
    if earlier is node or earlier.graph is None or earlier.inputs != node.inputs:
        rewriter.memory[key] = node
        return None
    return Match([node], lambda: list(earlier.outputs))


def merge_equal_constants(model: ir.Model) -> int:
    merged = 0
    for graph in model.graphs():
        groups = [[v for v in graph.initializers.values() if v.const_value is not None and not v.is_graph_output()]]
        for key in (lambda tensor: (tensor.dtype, tensor.shape.numpy()), _prefix, _digest):
            groups = [alike for group in groups for alike in _group(group, key)]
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


def _prefix(tensor: ir.TensorProtocol) -> Hashable:
    return tensor.head(_PREFIX_BYTES) if isinstance(tensor, StoredTensor) else None


def _digest(tensor: ir.TensorProtocol) -> Hashable:
    return id(tensor) if tensor.dtype == ir.DataType.STRING else hashlib.sha256(tensor.tobytes()).digest()


def _attribute_key(attribute: ir.Attr) -> Hashable:
    if attribute.type == ir.AttributeType.TENSOR and attribute.value.nbytes <= _PREFIX_BYTES:
        return attribute.value.dtype, attribute.value.shape.numpy(), _digest(attribute.value)
    if attribute.type.name.removesuffix("S") in ("INT", "FLOAT", "STRING"):
        return repr(attribute.value)
    return id(attribute)

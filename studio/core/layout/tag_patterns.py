"""Finds the QuantizeLinear and DequantizeLinear nodes (QDQ) that can be drawn as tags.

A tag hides nothing but its nodes and their constants. Nodes that are miswired, whose scale is computed, whose integers
are also read by something else, or whose result goes nowhere or into a body, keep their cards.
"""

from collections.abc import Iterable

import onnx_ir as ir

from studio.core.layout.tags import Tag, Tags, data_input
from studio.core.model.channel_scales import EQUALIZES_KEY
from studio.core.model.formatting import constant_tensor
from studio.core.passes.matching import FLOATS, first_input, is_constant, is_op, operand, operands

_DOMAINS = ("", "com.microsoft")  # ONNX Runtime has its own for 4 and 16 bits before opset 21
_WEIGHT_TYPES = {getattr(ir.DataType, f"{sign}INT{bits}") for sign in ("", "U") for bits in (4, 8, 16)}


def find_tags(nodes: Iterable[ir.Node]) -> Tags:
    tags: list[Tag] = []
    taken: set[ir.Node] = set()
    matchers = {"QuantizeLinear": _pair, "DequantizeLinear": _dequantized_weight, "Cast": _cast_weight}
    for node in [node for node in nodes if node.op_type in matchers]:
        tag = matchers[node.op_type](node)
        if tag is not None and taken.isdisjoint(tag.nodes):
            tags.append(tag if node.op_type == "Cast" else _with_equalizers(tag, taken))
            taken.update(tags[-1].nodes)
    return Tags(_in_order(tags))


def _pair(node: ir.Node) -> Tag | None:
    if not _is_linear(node, "QuantizeLinear"):
        return None
    readers = _only_readers(node)
    if not readers or not all(_is_linear(reader, "DequantizeLinear") for reader in readers):
        return None
    dtype = _quantized_type(node)
    return None if dtype is None else Tag(first_input(node), (node, *readers), node, dtype)


def _dequantized_weight(node: ir.Node) -> Tag | None:
    dtype = _stored_type(operand(node, 0))
    if dtype is None or not _is_linear(node, "DequantizeLinear"):
        return None
    return Tag(first_input(node), (node,), node, dtype)


def _cast_weight(node: ir.Node) -> Tag | None:
    """Match Mul(Cast(integers), scale)."""
    dtype = _stored_type(node.inputs[0]) if is_op(node, "Cast") and len(node.inputs) == 1 else None
    if dtype is None or dtype not in _WEIGHT_TYPES or _attribute(node, "to") not in FLOATS or not _can_hide(node):
        return None
    readers = _only_readers(node)
    if not readers or not all(map(_is_scaling, readers)):
        return None
    return Tag(first_input(node), (node, *readers), readers[0], dtype)


def _with_equalizers(tag: Tag, taken: set[ir.Node]) -> Tag:
    def is_free_equalizer(node: ir.Node) -> bool:
        return (
            node.op_type == "Mul" and EQUALIZES_KEY in node.metadata_props and node not in taken and _is_scaling(node)
        )

    first = tag.source.producer()
    before = [first] if first is not None and is_free_equalizer(first) and _only_readers(first) == [tag.main] else []
    readers = (reader for node in tag.nodes for reader in node.outputs[0].consumers())
    after = [reader for reader in readers if is_free_equalizer(reader) and reader not in (*before, *tag.nodes)]
    if not before and not after:
        return tag
    nodes = (*before, *tag.nodes, *after)
    return Tag(data_input(nodes[0]), nodes, tag.main, tag.dtype, rescales=True)


def _in_order(tags: list[Tag]) -> list[Tag]:
    """Put each tag after the one that feeds it. Those in a cycle have no edge to lie on, and are left out."""
    tag_of = {node: tag for tag in tags for node in tag.nodes}
    fed: dict[Tag | None, list[Tag]] = {}
    for tag in tags:
        producer = tag.source.producer()
        fed.setdefault(None if producer is None else tag_of.get(producer), []).append(tag)
    kept = fed.get(None, [])
    for tag in kept:
        kept.extend(fed.get(tag, ()))
    return kept


def _is_linear(node: ir.Node, op_type: str) -> bool:
    if node.op_type != op_type or node.domain not in _DOMAINS or len(node.inputs) not in (2, 3):
        return False
    data, scale, zero_point = (*node.inputs, None)[:3]
    if data is None or data is scale or data is zero_point:
        return False
    return is_constant(scale) and (zero_point is None or is_constant(zero_point)) and _can_hide(node)


def _is_scaling(node: ir.Node) -> bool:
    """Whether the node is a Mul of one computed value by one constant."""
    return is_op(node, "Mul") and sorted(map(is_constant, operands(node))) == [False, True] and _can_hide(node)


def _can_hide(node: ir.Node) -> bool:
    if len(node.outputs) != 1:
        return False
    uses, graph = node.outputs[0].uses(), node.graph
    return all(use.node.graph is graph for use in uses) if uses else node.outputs[0].is_graph_output()


def _only_readers(node: ir.Node) -> list[ir.Node]:
    """Return the nodes that read the result, or none if it is also an output."""
    return [] if node.outputs[0].is_graph_output() else list(node.outputs[0].consumers())


def _quantized_type(quantize: ir.Node) -> ir.DataType | None:
    if (zero_point := operand(quantize, 2)) is not None:
        return _stored_type(zero_point)
    wanted = _attribute(quantize, "output_dtype") or ir.DataType.UINT8
    return next((dtype for dtype in ir.DataType if dtype == wanted), None)


def _stored_type(value: ir.Value | None) -> ir.DataType | None:
    tensor = constant_tensor(value) if value is not None and is_constant(value) else None
    return None if tensor is None else tensor.dtype


def _attribute(node: ir.Node, name: str) -> int | None:
    attribute = node.attributes.get(name)
    return attribute.value if attribute is not None and attribute.type is ir.AttributeType.INT else None

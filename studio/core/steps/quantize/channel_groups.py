"""Finds the tensors that must share their channel scales, and rewrites a graph so that they carry them."""

from dataclasses import dataclass, field, replace

import numpy as np
import onnx_ir as ir

from studio.core.model.channel_scales import EQUALIZES_KEY, ChannelScales, add_channel_scales, set_channel_scales
from studio.core.passes.matching import (
    array_of,
    attribute,
    int_list,
    is_constant,
    is_op,
    operand,
    operands,
    permutation,
    producer_of,
    rank_of,
    split_constant,
    symbolic_shape,
)
from studio.core.passes.rewriter import Rewriter, drop_if_unused
from studio.core.steps.quantize.activations import GATES
from studio.core.steps.quantize.layers import Layer, layer_of
from studio.core.steps.quantize.placement import Use

_POOLS = ("MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool")


@dataclass
class ChannelGroup:
    """Dividing each channel of `axes`' tensors by a scale changes no result, once its borders make up for that."""

    channels: int
    axes: dict[ir.Value, int] = field(default_factory=dict)  # with each one's channel axis, from the end
    writers: list[Layer] = field(default_factory=list)  # which take the division into their weights
    constants: list[tuple[Use, int]] = field(default_factory=list)  # to divide, as a bias is, each along an axis
    readers: list[Layer] = field(default_factory=list)  # which take the multiplication into theirs
    entries: dict[ir.Value, list[Use]] = field(default_factory=dict)  # a Mul divides each, for those uses
    exits: dict[ir.Value, list[Use]] = field(default_factory=dict)  # a Mul restores each, for those uses
    gates: dict[ir.Value, list[Use]] = field(default_factory=dict)  # a Mul divides each, and so its product

    @property
    def multiplications(self) -> int:
        return len(self.entries) + len(self.exits) + len(self.gates)

    @property
    def multiplies_only_gates(self) -> bool:
        restored = self.exits.values()
        return not self.entries and all(uses and all(is_op(node, *GATES) for node, _ in uses) for uses in restored)


def group_around(seed: ir.Value, axis: int, channels: int, through_gates: bool = False) -> ChannelGroup:
    """Spread from a tensor through every node that commutes with positive channel scales."""
    group, waiting = ChannelGroup(channels, {seed: axis}), [seed]

    def pass_through(node: ir.Node | None, value: ir.Value) -> bool:
        link = _linked_by_gate if through_gates and is_op(node, "Mul") else _linked
        linked = link(node, value, group.axes[value], channels) if node and node.graph is seed.graph else None
        if linked is None or any(group.axes.get(each, at) != at for each, at in linked.items()):
            return False
        waiting.extend(each for each in linked if each not in group.axes)
        group.axes.update(linked)
        return True

    while waiting:
        value = waiting.pop()
        node, axis, inner = value.producer(), group.axes[value], []
        for use in value.uses():
            layer = layer_of(use.node, use.node.graph is seed.graph)
            if layer and layer.input is value and layer.feature_axis == axis:
                group.readers.append(layer)
            elif not pass_through(use.node, value):
                group.exits.setdefault(value, []).extend([] if is_op(use.node, "Shape") else [use])
                continue
            inner.append(use)
        if value.is_graph_output():
            group.exits.setdefault(value, [])
        elif not group.exits.get(value):
            group.exits.pop(value, None)
        if node and (layer := layer_of(node)) and layer.feature_axis == axis and _has_plain_bias(layer):
            group.writers.append(layer)
        elif node and (slots := _scaling_constants(node, axis)):
            group.constants += [((node, slot), -1 if len(node.inputs) > 2 else axis) for slot in slots]
        elif node and pass_through(node, value):
            added = [at for at, each in enumerate(node.inputs) if is_op(node, "Add") and is_constant(each)]
            group.constants += [((node, slot), axis) for slot in added]
        else:
            group.entries[value] = [(use.node, use.idx) for use in inner]
            group.exits.pop(value, None)  # its other readers keep the tensor as it is
    return group


def group_before_readers(group: ChannelGroup, seed: ir.Value) -> ChannelGroup:
    """The group of one Mul, between a tensor and the layers that read it."""
    readers = [layer for layer in group.readers if layer.input is seed]
    entries = {seed: [(layer.node, 0) for layer in readers]}
    return ChannelGroup(group.channels, {seed: group.axes[seed]}, readers=readers, entries=entries)


def group_after_gate(layer: Layer) -> ChannelGroup | None:
    """The group of a squeeze-and-excitation's product, whose channels its gate makes unequal anew."""
    axis, product = layer.feature_axis, layer.input
    if not (axis and product and (node := producer_of(product, "Mul"))) or product.is_graph_output():
        return None
    channels, readers = (
        layer.weight_shape[1 - layer.channel_axis] * layer.groups,
        list(map(layer_of, product.consumers())),
    )
    for at, gate in enumerate(operands(node)):
        is_small = _size_at(gate, axis) == channels and symbolic_shape(gate) != symbolic_shape(product)
        if is_small and producer_of(gate, *GATES) and all(each and each.feature_axis == axis for each in readers):
            return ChannelGroup(
                channels, {product: axis}, readers=list(filter(None, readers)), gates={gate: [(node, at)]}
            )
    return None


def rescale(rewriter: Rewriter, group: ChannelGroup, recorded: ChannelScales) -> None:
    """Divide the group's tensors by those scales."""
    scales = recorded.factors
    for layer in group.readers:
        weight = layer.as_matrix(array_of(layer.weight))
        _set_constant(rewriter, (layer.node, 1), layer.from_matrix(weight * scales.reshape(layer.groups, 1, -1, 1)))
    for layer in group.writers:
        weight = layer.as_matrix(array_of(layer.weight))
        _set_constant(rewriter, (layer.node, 1), layer.from_matrix(weight / scales.reshape(layer.groups, -1, 1, 1)))
        if layer.bias is not None:
            _set_constant(rewriter, (layer.node, 2), array_of(layer.bias) / scales)
    for (node, slot), axis in group.constants:
        _set_constant(rewriter, (node, slot), array_of(node.inputs[slot]) / replace(recorded, axis=axis).factors)
    for value, axis in group.axes.items():
        own = replace(recorded, axis=axis)
        if value in group.entries:
            scaled = _multiply(rewriter, value, 1 / own.factors, group.entries[value], "equalized")
            set_channel_scales(scaled, own)
            continue
        add_channel_scales(value, own)
        for gate, uses in group.gates.items():
            set_channel_scales(_multiply(rewriter, gate, 1 / own.factors, uses, "equalized"), own)
        if value in group.exits:
            restored = _multiply(rewriter, value, own.factors, group.exits[value], "restored")
            if value.is_graph_output():
                outputs = rewriter.model.graph.outputs
                outputs[outputs.index(value)] = restored
                value.name, restored.name = rewriter.new_name(f"{value.name}/equalized"), value.name


def _multiply(rewriter: Rewriter, value: ir.Value, factors: np.ndarray, uses: list[Use], suffix: str) -> ir.Value:
    graph, name = rewriter.model.graph, f"{value.name}/{suffix}"
    rewriter.insert_at(graph[0])
    product = rewriter.op("Mul", value, rewriter.constant(factors, f"{name}_by"), name=name, out=name)
    node, source = product.producer(), value.producer()
    assert node is not None
    node.metadata_props[EQUALIZES_KEY] = suffix
    if source:
        graph.remove(node)
        graph.insert_after(source, node)
    for reader, index in uses:
        reader.replace_input_with(index, product)
    return product


def _set_constant(rewriter: Rewriter, use: Use, array: np.ndarray) -> None:
    node, index = use
    old = node.inputs[index]
    assert old is not None
    rewriter.insert_at(node)
    node.replace_input_with(index, new := rewriter.weight(array, old, old.name or ""))
    drop_if_unused(old)
    if old.graph is None:
        new.name = old.name


def _has_plain_bias(layer: Layer) -> bool:
    return operand(layer.node, 2) is layer.bias


def _scaling_constants(node: ir.Node, axis: int) -> list[int]:
    """The inputs whose division divides a node's result, channel by channel."""
    if is_op(node, "Mul") and (parts := split_constant(node)) and EQUALIZES_KEY not in node.metadata_props:
        return [node.inputs.index(parts[1])]
    is_layer_norm = is_op(node, "LayerNormalization") and axis == -1 and rank_of(node.inputs[1]) == 1
    is_batch_norm = is_op(node, "BatchNormalization") and axis == 1 - (rank_of(node.inputs[0]) or 0)
    slots = [slot for slot in (1, 2) if operand(node, slot) is not None]
    is_fixed = all(is_constant(node.inputs[slot]) for slot in slots) and len(node.outputs) == 1
    return slots if (is_layer_norm or is_batch_norm) and is_fixed else []


def _linked(node: ir.Node, value: ir.Value, axis: int, channels: int) -> dict[ir.Value, int] | None:
    """The node's input and result with their channel axes, if it passes the scales of `value`, one of them, on."""
    if node.domain or len(node.outputs) != 1 or not operands(node):
        return None
    source, result = operands(node)[0], node.outputs[0]
    if is_op(node, "Add"):
        ends = [result, *(each for each in operands(node) if not is_constant(each))]
        return dict.fromkeys(ends, axis) if all(_size_at(each, axis) == channels for each in ends) else None
    before, after = symbolic_shape(source), symbolic_shape(result)
    if value not in (source, result) or source in node.inputs[1:] or before is None or after is None:
        return None
    if is_op(node, "Transpose") and (order := permutation(node)):
        if value is source:
            return {source: axis, result: order.index(axis % len(order)) - len(order)}
        return {source: order[axis] - len(order), result: axis}
    index = axis + len(before if value is source else after)
    if index >= min(len(before), len(after)) or not before[index] == after[index] == channels:
        return None
    if is_op(node, "Flatten", "Reshape", "Squeeze", "Unsqueeze"):
        commutes = {*before[index + 1 :], *after[index + 1 :]} <= {1}
    elif is_op(node, "ReduceMean"):
        commutes = min(each % len(before) for each in int_list(node, "axes", 1) or [0]) > index
    else:
        commutes = is_op(node, "Relu", "LeakyRelu", "PRelu") or (index == 1 and _is_spatial(node))
    return {source: index - len(before), result: index - len(after)} if commutes else None


def _linked_by_gate(node: ir.Node, value: ir.Value, axis: int, channels: int) -> dict[ir.Value, int] | None:
    """A product with a gate has the scales of its other factor."""
    ends = [node.outputs[0], *(each for each in operands(node) if not is_op(each.producer(), *GATES))]
    is_fit = len(ends) == 2 and value in ends and not is_constant(ends[1])
    return dict.fromkeys(ends, axis) if is_fit and all(_size_at(each, axis) == channels for each in ends) else None


def _is_spatial(node: ir.Node) -> bool:
    return is_op(node, *_POOLS) or (is_op(node, "Resize") and not attribute(node, "extrapolation_value"))


def _size_at(value: ir.Value, axis: int) -> int | str | None:
    shape = symbolic_shape(value) or ()
    return shape[axis] if len(shape) >= -axis else None

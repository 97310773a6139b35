"""Inputs that choose between training and inference, and the parts of a graph that only training uses."""

import operator
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from studio.core.formats.tensorflow.worker.graphs import (
    PLACEHOLDERS,
    GraphDef,
    NodeDef,
    Nodes,
    ancestors,
    by_name,
    data_inputs,
    full_name,
    make_constant,
    make_identity,
    node_name,
    replace_node,
    rewire,
)

_ARITHMETIC: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("Identity", "Squeeze", "PlaceholderWithDefault", "Cast", "Enter", "StopGradient"), lambda x: x),
    "Add": operator.add,
    "AddV2": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Equal": operator.eq,
    "Less": operator.lt,
    "Greater": operator.gt,
    "LogicalAnd": operator.and_,
    "LogicalOr": operator.or_,
    "LogicalNot": np.logical_not,
}
_MAX_DEPTH = 12


def scalar_of(nodes: Nodes, tensor: str, assumed: Mapping[str, Any] = {}, depth: int = 0) -> Any:
    """Evaluate a tensor that is a scalar computed by simple arithmetic; None for any other."""
    node = nodes[node_name(tensor)]
    if node.name in assumed:
        return assumed[node.name]
    if node.op == "Const":
        is_one = all(axis.size == 1 for axis in node.attr["value"].tensor.tensor_shape.dim)
        return tf.make_ndarray(node.attr["value"].tensor).item() if is_one else None
    if node.op not in _ARITHMETIC or depth > _MAX_DEPTH:
        return None
    operands = [scalar_of(nodes, operand, assumed, depth + 1) for operand in data_inputs(node)]
    return None if None in operands else _ARITHMETIC[node.op](*operands)


def _is_uniform(nodes: Nodes, tensor: str) -> bool:
    """Whether it is a random number, perhaps scaled and shifted as tf.random.uniform does."""
    node = nodes[node_name(tensor)]
    for expected in (("Add", "AddV2"), ("Mul",)):
        if node.op in expected:
            node = nodes[node_name(node.input[0])]
    return bool(node.op == "RandomUniform")


def _dropout_masks(nodes: Nodes) -> Iterator[tuple[NodeDef, str, int]]:
    """Yield each mask, the tensor that controls it, and that tensor's value when nothing is dropped."""
    for node in nodes.values():
        if node.op == "GreaterEqual" and _is_uniform(nodes, node.input[0]):
            yield node, node.input[1], 0
        elif node.op == "Floor":
            total = nodes[node_name(node.input[0])]
            if total.op in ("Add", "AddV2") and _is_uniform(nodes, total.input[1]):
                yield node, total.input[0], 1


def inference_values(nodes: Nodes) -> dict[str, float | bool]:
    """Map each training flag to its inference value. Its effect on dropout outranks its often misleading name."""
    found: dict[str, float | bool] = {}
    masks = list(_dropout_masks(nodes))
    for node in nodes.values():
        if node.op not in PLACEHOLDERS or any(axis.size != 1 for axis in node.attr["shape"].shape.dim):
            continue
        name, dtype, tensor = node.name.lower(), node.attr["dtype"].type, full_name(node.name)
        if dtype == tf.bool.as_datatype_enum:
            if re.search("test|infer|eval", name):
                found[tensor] = True
            elif re.search("train|phase|learning|dropout", name) or _enables_training(nodes, node.name):
                found[tensor] = False
        elif tf.as_dtype(dtype).is_floating:
            for _, control, keeps_all in masks:
                fitting = [x for x in (0.0, 1.0) if scalar_of(nodes, control, {node.name: x}) == keeps_all]
                found.update({tensor: fitting[0]} if len(fitting) == 1 else {})
            if tensor not in found and re.search("keep.?prob", name):
                found[tensor] = 1.0
    return found


def _enables_training(nodes: Nodes, flag: str) -> bool:
    """Whether a nameless flag turns on a batch normalization's training branch."""
    for node in nodes.values():
        if node.op.startswith("FusedBatchNorm") and node.attr["is_training"].b and node.input[0].endswith(":1"):
            switch = nodes[node_name(node.input[0])]
            if switch.op == "Switch" and scalar_of(nodes, switch.input[1], {flag: True}):
                return True
    return False


def remove_dropout(graph: GraphDef) -> None:
    """Replace each mask that keeps everything with a constant, so that no random numbers are left in the model."""
    nodes = by_name(graph)
    for mask, control, keeps_all in list(_dropout_masks(nodes)):
        if scalar_of(nodes, control) == keeps_all:
            make_constant(
                mask, np.ones((), bool if keeps_all == 0 else tf.as_dtype(mask.attr["T"].type).as_numpy_dtype)
            )


def fold_branches(graph: GraphDef, outputs: list[str]) -> None:
    """Where a condition is constant, keep only the branch that it chooses connected."""
    nodes, dead, replacements = by_name(graph), set(), {}
    for node in ancestors(nodes, outputs):
        live = [tensor for tensor in node.input if full_name(tensor) not in dead and node_name(tensor) not in dead]
        if node.op == "Merge" and live:
            if len(live) == 1 < len(node.input):
                make_identity(node, live[0])
        elif len(live) < len(node.input):
            dead.add(node.name)
        elif node.op in ("Switch", "RefSwitch") and (choice := scalar_of(nodes, node.input[1])) is not None:
            dead.add(f"{node.name}:{int(not choice)}")
            replacements[f"{node.name}:1"] = node.name
            make_identity(node, node.input[0])
        elif node.op in ("If", "StatelessIf") and (choice := scalar_of(nodes, node.input[0])) is not None:
            types = {key: {"list": node.attr[key].list} for key in ("Tin", "Tout")}
            branch = node.attr["then_branch" if choice else "else_branch"].func
            # Inlining names the branch's nodes after the call, and "cond/Identity" is usually taken.
            call = graph.node.add(name=f"{node.name}/chosen_branch")
            replace_node(call, "StatefulPartitionedCall", node.input[1:], f={"func": branch}, **types)
            first, *others = node.attr["Tout"].list.type
            replacements |= {f"{node.name}:{at}": f"{call.name}:{at}" for at in range(1, 1 + len(others))}
            replace_node(node, "Identity", [call.name], T={"type": first})
    rewire(graph, replacements)

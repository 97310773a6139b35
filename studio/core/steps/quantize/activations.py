"""Finds activation functions, however many nodes spell them, and where they stop reacting to their input."""

import math
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from studio.core.passes.matching import UNARY, is_op, operands, scalar_of
from studio.core.runtime import Engine

Bounds = tuple[float, float]
UNBOUNDED = (-math.inf, math.inf)
GATES = ("Sigmoid", "HardSigmoid")

_ELEMENTWISE = (UNARY - {"Cast", "IsNaN", "Not"}) | {"Add", "Sub", "Mul", "Div", "Pow", "Min", "Max"}
_MAX_NODES = 16
_GRID = np.concatenate([[-1e4], np.linspace(-16, 16, 257), [1e4]], dtype=np.float32)
_FLAT = 2e-5  # a change of the result that is far below one 8-bit step, even of a faint channel


@dataclass(frozen=True)
class Activation:
    """Nodes that compute one value from another, element by element, and that alone read it."""

    input: ir.Value
    output: ir.Value
    nodes: tuple[ir.Node, ...]


def activation_of(value: ir.Value) -> Activation | None:
    inside, nodes, found = {value}, list[ir.Node](), None
    while len(nodes) < _MAX_NODES:
        readers = [node for each in inside for node in each.consumers() if node not in nodes]
        node = next((node for node in readers if node.graph is value.graph and _is_function_of(node, inside)), None)
        if node is None or any(each.is_graph_output() for each in inside):
            break
        nodes.append(node)
        if all(reader is node for reader in readers):
            found = Activation(value, node.outputs[0], tuple(nodes))
        inside.add(node.outputs[0])
    return found


def saturation(activation: Activation, engine: Engine) -> Bounds:
    """The inputs beyond which its result no longer changes: -3 and infinity for hard swish."""
    results = engine.run_from(activation.output.name or "", {activation.input.name or "": _GRID})
    assert results is not None
    results = results.ravel()
    if not np.isfinite(results).all():
        return UNBOUNDED
    flat = _FLAT * min(float(np.ptp(results)), 1.0)
    below, above = (np.flatnonzero(np.abs(results - end) > flat) for end in results[[0, -1]])
    low = float(_GRID[below[0] - 1]) if len(below) and below[0] > 1 else -math.inf
    high = float(_GRID[above[-1] + 1]) if len(above) and above[-1] < len(_GRID) - 2 else math.inf
    return low, high


def _is_function_of(node: ir.Node, values: set[ir.Value]) -> bool:
    return is_op(node, *_ELEMENTWISE) and all(each in values or scalar_of(each) is not None for each in operands(node))

"""Computes ahead of time what does not depend on the inputs."""

import math
import warnings
from typing import Any

import numpy as np
import onnx_ir as ir

from studio.core.jobs import StudioError
from studio.core.model import store_array
from studio.core.model.graphs import subgraphs
from studio.core.passes.matching import (
    Size,
    array_of,
    attribute,
    first_input,
    fixed_shape,
    is_constant,
    operands,
    producer_of,
    scalar_of,
    sizes_of,
    sole_consumer,
)
from studio.core.passes.rewriter import Match, Rewriter, Rule, rewriting, rule

RANDOM = frozenset(
    {"Bernoulli", "Dropout", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
)
# DequantizeLinear marks a weight as quantized. ONNX's reference gives the others today's meaning at every opset.
_NEVER_FOLDED = RANDOM | {"Constant", "DequantizeLinear", "Softmax", "LogSoftmax", "Hardmax"}
_FREE_GROWTH = 1024  # bytes by which any one constant may outgrow what it replaces
_LARGEST_UNFORESEEN = 1 << 16  # elements of input, for an operator whose output's size is known only afterwards


def fold_constants(model: ir.Model, growth: int = 1 << 28) -> int:
    """Folds constants, shape arithmetic and Ifs with a known condition, in place, and returns how many nodes that
    was. The weights may grow by `growth` bytes."""
    with rewriting(model) as editor:
        return editor.run([constant_to_initializer, *folding_rules(growth)]).total()


def folding_rules(growth: int) -> list[Rule]:
    return [known_size, constant_reshape, known_branch, Rule(frozenset(), _Folder(growth).find)]


@rule("Constant")
def constant_to_initializer(node: ir.Node, editor: Rewriter) -> Match | None:
    tensor = ir.convenience.get_const_tensor(node.outputs[0])
    if tensor is None or node.outputs[0].is_graph_output() or tensor.dtype == ir.DataType.STRING:
        return None
    return Match([node], lambda: editor.constant(tensor if isinstance(tensor, ir.ExternalTensor) else tensor.numpy()))


@rule()
def known_size(node: ir.Node, editor: Rewriter) -> Match | None:
    output = node.outputs[0]
    if node.op_type == "Constant" or len(node.outputs) > 1 or _is_plain_output(node):
        return None
    contents = editor.sizes.contents(output)
    if contents is None or any(isinstance(size, str) for size in contents.flat):
        return None
    return Match([node], lambda: editor.weight(contents, output))


@rule("Reshape")
def constant_reshape(node: ir.Node, editor: Rewriter) -> Match | None:
    """A computed shape that 0 ("as it was") and -1 ("the rest") can express, so that it stays dynamic."""
    wanted = editor.sizes.contents(node.inputs[-1])
    if len(node.inputs) < 2 or is_constant(node.inputs[1]) or wanted is None or wanted.ndim != 1:
        return None
    if attribute(node, "allowzero", 0) and 0 in wanted:
        return None
    shape = reshape_constant(editor, first_input(node), list(wanted))
    return None if shape is None else Match([node], lambda: editor.op("Reshape", first_input(node), shape))


def reshape_constant(editor: Rewriter, source: ir.Value, wanted: list[Size]) -> list[int] | None:
    before = dict(enumerate(sizes_of(source) or ()))
    shape = [size if isinstance(size, int) else 0 if before.get(at) == size else -1 for at, size in enumerate(wanted)]
    # -1 cannot be worked out beside a size of zero.
    may_be_zero = any(new == 0 and isinstance(old, str) and old not in editor.sizes.of_inputs
                      for new, old in zip(shape, wanted, strict=True))  # fmt: skip
    is_new_rest = -1 in shape and -1 not in wanted
    return None if shape.count(-1) > 1 or (is_new_rest and may_be_zero) else shape


@rule("If")
def known_branch(node: ir.Node, editor: Rewriter) -> Match | None:
    condition = scalar_of(node.inputs[0])
    if condition is None:
        return None
    branch: ir.Graph = attribute(node, "then_branch" if condition else "else_branch")

    def lift() -> list[ir.Value]:
        results, nodes, weights = list(branch.outputs), list(branch), list(branch.initializers.values())
        branch.outputs.clear()
        branch.initializers.clear()
        branch.remove(nodes)
        # The other branch, or a later body, may use the same names.
        for value in (*weights, *(value for inner in nodes for value in inner.outputs if value.name)):
            value.name = editor.new_name(value.name or "")
        for inner in nodes:
            inner.name = inner.name and editor.new_name(inner.name)
        for value in weights:
            editor.graph.register_initializer(value)
        editor.graph.insert_before(node, nodes)
        return results

    return Match([node], lift)


class _Folder:
    """Evaluates nodes whose inputs are all constant, as long as the weights do not outgrow an allowance."""

    def __init__(self, growth: int) -> None:
        self._allowance = growth
        self._refused: set[ir.Node] = set()

    def find(self, node: ir.Node, editor: Rewriter) -> Match | None:
        given = operands(node)
        if node.op_type in _NEVER_FOLDED or not given or not all(map(is_constant, given)) or node in self._refused:
            return None
        if any(subgraphs(node)) or _is_plain_output(node) or not all(map(_is_numeric, (*given, *node.outputs))):
            return None
        sizes = [_bytes(value) for value in node.outputs]
        if None in sizes and (node.op_type in ("Range", "Tile") or sum(map(_count, given)) > _LARGEST_UNFORESEEN):
            return None
        freed = sum(_bytes(value) or 0 for value in set(given) if sole_consumer(value))
        growth = sum(filter(None, sizes)) - freed
        if growth > max(self._allowance, _FREE_GROWTH):
            return None
        return Match([node], lambda: self._fold(node, editor, growth))

    def _fold(self, node: ir.Node, editor: Rewriter, growth: int) -> list[ir.Value | None]:
        results = _evaluate(node, editor.opset)
        if results is None:
            self._refused.add(node)
            return []
        self._allowance -= max(growth, 0)
        return [
            editor.constant(store_array(got)) if value.name else None
            for value, got in zip(node.outputs, results, strict=True)
        ]


def _evaluate(node: ir.Node, opset: int) -> list[np.ndarray] | None:
    from onnx.reference import ReferenceEvaluator

    feeds = {value.name or "": array_of(value) for value in operands(node)}
    try:
        with warnings.catch_warnings(action="ignore"):
            results = ReferenceEvaluator(ir.serde.serialize_node(node), opsets={"": opset}).run(None, feeds)
    except StudioError:
        raise
    except Exception:  # the reference lacks some old forms; such a node is left for the runtime
        return None
    pairs: list[tuple[ir.Value, Any]] = list(zip(node.outputs, results, strict=False))
    if len(pairs) != len(node.outputs) or any(fixed_shape(v) not in (None, np.shape(got)) for v, got in pairs):
        return None
    return [np.asarray(got, value.dtype.numpy() if value.dtype else None) for value, got in pairs]


def _is_plain_output(node: ir.Node) -> bool:
    """A constant can be an output only through an Identity, which must therefore stay."""
    return (
        node.op_type == "Identity" and node.outputs[0].is_graph_output() and not producer_of(node.inputs[0], "Constant")
    )


def _is_numeric(value: ir.Value) -> bool:
    return isinstance(value.type, ir.TensorType) and value.dtype not in (ir.DataType.STRING, ir.DataType.UNDEFINED)


def _count(value: ir.Value) -> int:
    return math.prod(fixed_shape(value) or ())


def _bytes(value: ir.Value) -> int | None:
    return None if fixed_shape(value) is None or value.dtype is None else int(_count(value) * value.dtype.itemsize)

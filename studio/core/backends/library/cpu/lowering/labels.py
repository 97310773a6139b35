"""What a kernel is called in the table of times."""

from collections.abc import Iterable

from studio.core.backends.library.cpu.graph.operations import (
    Contraction,
    Fill,
    Operation,
    WinogradInput,
    WinogradOutput,
)
from studio.core.backends.library.cpu.lowering.context import Node, Tensor

_SILENT = ("QuantizeLinear", "DequantizeLinear")
_CONVOLUTIONS = ("Conv", "ConvTranspose")
_PRODUCTS = ("MatMul", "Gemm")
_POOLS = ("MaxPool", "AveragePool")
_STAGES: dict[type, str] = {Fill: "padding", WinogradInput: "Winograd input", WinogradOutput: "Winograd output"}


def sizes_of(node: Node, result: Tensor) -> str:
    """In the model's own terms, which a kernel's loops no longer show."""
    if node.op_type in _CONVOLUTIONS:
        groups = f" in {node.get('group')} groups" * (node.get("group", 1) > 1)
        channels = f"{node[0].shape[1]}→{result.shape[1]}{groups}"
        return f"{_by(node[1].shape[2:])}, {channels}, on {_by(result.shape[2:])}"
    if node.op_type in _PRODUCTS:
        return f"{_by(node[0].shape)} by {_by(node[1].shape)}"
    return _by(result.shape)


def describe(operation: Operation) -> str:
    core = operation.core
    first, *rest = [op_type for _, op_type in operation.nodes] or ["Copy"]
    # Arranging the input of a later layer is not worth that layer's name.
    operators = [first, *(name for name in rest if name not in _CONVOLUTIONS + _PRODUCTS + _POOLS)]
    title = " + ".join(dict.fromkeys([name for name in operators if name not in _SILENT] or operators))
    details = [operation.sizes, _STAGES.get(type(core), "")]
    if isinstance(core, Contraction):
        is_winograd = first in _CONVOLUTIONS and core.batches > 1
        details.append("Winograd products" if is_winograd else core.arithmetic.weight_type)
    elif core is None and first in _CONVOLUTIONS + _PRODUCTS + _POOLS:
        details.append("arranging data")
    return f"{title} ({', '.join(filter(None, details))})" if any(details) else title


def _by(sizes: Iterable[int]) -> str:
    return "×".join(map(str, sizes))

"""Labels for kernels in the profile."""

from collections.abc import Iterable

from studio.core.backends.library.cpu.graph import operations as ops
from studio.core.backends.library.cpu.lowering.context import Node, Tensor

_QDQ = ("QuantizeLinear", "DequantizeLinear")
_CONVOLUTIONS = ("Conv", "ConvTranspose")
_MATMULS = ("MatMul", "Gemm")
_POOLS = ("MaxPool", "AveragePool")
_STAGES: dict[type, str] = {
    ops.Fill: "padding",
    ops.WinogradInput: "Winograd input",
    ops.WinogradOutput: "Winograd output",
}


def sizes_of(node: Node, result: Tensor) -> str:
    """Describe a node's shapes as the model has them, since a kernel's loops no longer show them."""
    if node.op_type in _CONVOLUTIONS:
        groups = f" in {node.get('group')} groups" * (node.get("group", 1) > 1)
        channels = f"{node[0].shape[1]}→{result.shape[1]}{groups}"
        return f"{_shape_text(node[1].shape[2:])}, {channels}, on {_shape_text(result.shape[2:])}"
    if node.op_type in _MATMULS:
        return f"{_shape_text(node[0].shape)} by {_shape_text(node[1].shape)}"
    return _shape_text(result.shape)


def describe(operation: ops.Operation) -> str:
    core = operation.core
    first, *rest = [op_type for _, op_type in operation.nodes] or ["Copy"]
    first = "Attention" if isinstance(core, ops.Attention) else first
    # A later layer whose input is only rearranged here is not named.
    operators = [first, *(name for name in rest if name not in _CONVOLUTIONS + _MATMULS + _POOLS)]
    title = " + ".join(dict.fromkeys([name for name in operators if name not in _QDQ] or operators))
    details = [operation.sizes, _STAGES.get(type(core), "")]
    if isinstance(core, ops.Contraction):
        is_winograd = first in _CONVOLUTIONS and core.batches > 1
        details.append(
            f"Winograd products, {core.arithmetic.weight_type}" if is_winograd else core.arithmetic.weight_type
        )
    elif isinstance(core, ops.Attention):
        details.append(core.arithmetic.weight_type)
    elif core is None and first in _CONVOLUTIONS + _MATMULS + _POOLS:
        details.append("arranging data")
    return f"{title} ({', '.join(filter(None, details))})" if any(details) else title


def _shape_text(sizes: Iterable[int]) -> str:
    return "×".join(map(str, sizes))

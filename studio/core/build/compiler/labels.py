"""What a kernel is called in the table of times."""

import math

from studio.core.build.compiler.graph.operations import (
    Contraction,
    Fill,
    Operation,
    Window,
    WinogradInput,
    WinogradOutput,
)

_SILENT = ("QuantizeLinear", "DequantizeLinear")


def describe(operation: Operation) -> str:
    core = operation.core
    operators = [op_type for _, op_type in operation.nodes]
    if operation.stores and core is not None:  # a later convolution's padding is not worth its name
        operators = operators[:1] + [name for name in operators[1:] if name not in ("Conv", "MatMul", "Gemm")]
    title = " + ".join(dict.fromkeys([name for name in operators if name not in _SILENT] or operators)) or "Copy"
    if isinstance(core, Contraction):
        sizes = [core.rows, core.steps * core.arithmetic.depth, core.group_columns]
        count = core.batches * core.groups
        times = f"{count} of " if count > 1 else ""
        return f"{title} ({times}{'×'.join(map(str, sizes))}, {core.arithmetic.weight_type})"
    if isinstance(core, Window):
        return f"{title} ({core.source.size}×{core.channels}, window of {math.prod(size for size, _ in core.taps)})"
    if isinstance(core, Fill):
        return f"{title} (padding)"
    if isinstance(core, WinogradInput | WinogradOutput):
        return f"{title} (Winograd {'input' if isinstance(core, WinogradInput) else 'output'})"
    return f"{title} ({operation.written[0].size} values)"

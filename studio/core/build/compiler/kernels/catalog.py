"""Finds the kernel for an operation. Operations that differ only in their buffers share one."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass

from studio.core.build.compiler.graph import operations
from studio.core.build.compiler.graph.expressions import Expression
from studio.core.build.compiler.graph.operations import Operation
from studio.core.build.compiler.graph.storage import Buffer
from studio.core.build.compiler.kernels.builder import Builder, Kernel
from studio.core.build.compiler.kernels.contraction import write_contraction
from studio.core.build.compiler.kernels.elementwise import write_elementwise, write_fill
from studio.core.build.compiler.kernels.foreign import write_foreign
from studio.core.build.compiler.kernels.lookup import write_lookup
from studio.core.build.compiler.kernels.ranking import write_ranking
from studio.core.build.compiler.kernels.rows import write_rows
from studio.core.build.compiler.kernels.window import write_window
from studio.core.build.compiler.kernels.winograd import write_winograd_input, write_winograd_output
from studio.core.build.processor import Processor

WRITERS: dict[type, Callable[[Builder, Operation], None]] = {
    type(None): write_elementwise,
    operations.Contraction: write_contraction,
    operations.Fill: write_fill,
    operations.Foreign: write_foreign,
    operations.Lookup: write_lookup,
    operations.Ranking: write_ranking,
    operations.Rows: write_rows,
    operations.Window: write_window,
    operations.WinogradInput: write_winograd_input,
    operations.WinogradOutput: write_winograd_output,
}


def signature(operation: Operation) -> tuple[str, list[Buffer]]:
    """All that the kernel's code depends on, as text, and the buffers that it takes."""
    buffers: dict[Buffer, int] = {}
    expressions: dict[Expression, int] = {}

    def describe(item: object) -> str:
        if isinstance(item, Buffer):
            return f"{item.dtype}{'=' if item.place == 'constant' else '@'}{buffers.setdefault(item, len(buffers))}"
        if isinstance(item, Expression):
            if item in expressions:
                return f"#{expressions[item]}"
            expressions[item] = len(expressions)
        if isinstance(item, tuple | list):
            return f"({','.join(map(describe, item))})"
        if is_dataclass(item):
            return type(item).__name__ + describe([getattr(item, member.name) for member in fields(item)])
        return repr(item)

    return describe((operation.core, operation.stores)), list(buffers)


class Catalog:
    def __init__(self, processor: Processor) -> None:
        self.processor = processor
        self.kernels: list[Kernel] = []
        self._numbers: dict[str, int] = {}

    def find(self, operation: Operation) -> tuple[int, list[Buffer]]:
        """The number of the operation's kernel, and its arguments."""
        key, buffers = signature(operation)
        if key not in self._numbers:
            builder = Builder(self.processor, buffers)
            WRITERS[type(operation.core)](builder, operation)
            self._numbers[key] = len(self.kernels)
            self.kernels.append(builder.finish())
        return self._numbers[key], buffers

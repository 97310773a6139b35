"""Operator fusion: moves elementwise work and copies into the kernel that produces their input.

Padding, concatenation and changes of type are copies, so their producers end up writing straight to the right place.
"""

from collections.abc import Iterable

from studio.core.backends.library.cpu.graph.expressions import Expression, Read, walk
from studio.core.backends.library.cpu.graph.operations import Contraction, Core, Fill, Operation, rewrite_stores
from studio.core.backends.library.cpu.graph.storage import Buffer, View, common_shape

MAX_EXPRESSIONS = 120
MAX_STORES = 24


def fuse(operations: list[Operation], lanes: int) -> list[Operation]:
    fused: list[Operation] = []
    last_writer: dict[Buffer, int] = {}
    fills: dict[int, list[Operation]] = {}
    for operation in operations:
        if isinstance(operation.core, Fill) and operation.written[0].buffer in last_writer:
            # Fill a border right after its interior, so that it does not come between a later kernel and its consumers.
            fills.setdefault(last_writer[operation.written[0].buffer], []).append(operation)
            continue
        position = max((last_writer.get(view.buffer, -1) for view in operation.read), default=-1)
        if operation.core is not None or position < 0 or not _try_fuse(fused[position], operation, lanes):
            position = len(fused)
            fused.append(operation)
        for view in operation.written:
            last_writer[view.buffer] = max(position, last_writer.get(view.buffer, -1))
    return [each for position, kernel in enumerate(fused) for each in (kernel, *fills.get(position, ()))]


def remove_dead_code(operations: list[Operation], kept: Iterable[Buffer]) -> list[Operation]:
    """Remove the stores that nothing reads, and the operations that are left with none."""
    needed = set(kept)
    remaining = []
    for operation in reversed(operations):
        operation.stores = [store for store in operation.stores if store.view.buffer in needed]
        if any(view.buffer in needed for view in operation.written):
            needed.update(view.buffer for view in operation.read)
            remaining.append(operation)
    return remaining[::-1]


def _try_fuse(producer: Operation, consumer: Operation, lanes: int) -> bool:
    """Move the consumer's stores into the producer, if it reads the results in the order they are produced."""
    produced = {store.view.merged(): store.value for store in producer.stores}
    written = {view.buffer for view in producer.written}
    if any(view.buffer in written and view.merged() not in produced for view in consumer.operands):
        return False
    if len(producer.stores) >= MAX_STORES or len(list(walk(produced.values()))) > MAX_EXPRESSIONS:
        return False

    def substitute(expression: Expression) -> Expression:
        return produced.get(expression.view.merged(), expression) if isinstance(expression, Read) else expression

    merged = Operation(producer.core, producer.stores + rewrite_stores(consumer.stores, substitute))
    if not can_address(merged, lanes):
        return False
    producer.stores = merged.stores
    producer.nodes += [node for node in consumer.nodes if node not in producer.nodes]
    return True


def can_address(operation: Operation, lanes: int) -> bool:
    if operation.core is None:
        return common_shape(operation.epilogue_views) is not None
    return all(_fits_vectors(operation.core, view, lanes) for view in operation.epilogue_views)


def _fits_vectors(core: Core, view: View, lanes: int) -> bool:
    """Whether each vector of the core's results meets neighbouring elements of the view, or a single one."""
    parts = view.split(core.columns)
    if parts is None:
        return False
    within = parts[1]
    if len(within) > 1:
        ragged_groups = isinstance(core, Contraction) and core.group_columns % lanes != 0
        if within[-1][0] % lanes or ragged_groups:
            return False
    return not within or within[-1][1] in (0, 1)

"""Moves elementwise work and copies into the kernel that makes their input.

Padding, concatenation and changes of type are copies, so their producers end up writing straight to the right place.
"""

from collections.abc import Iterable

from studio.core.backends.library.cpu.graph.expressions import Expression, Read, walk
from studio.core.backends.library.cpu.graph.operations import Contraction, Core, Fill, Operation, rewrite_stores
from studio.core.backends.library.cpu.graph.storage import Buffer, View, common_shape

MOST_EXPRESSIONS = 120
MOST_STORES = 24


def fuse(operations: list[Operation], lanes: int) -> list[Operation]:
    fused: list[Operation] = []
    last_writer: dict[Buffer, int] = {}
    fills: dict[int, list[Operation]] = {}
    for operation in operations:
        if isinstance(operation.core, Fill) and operation.written[0].buffer in last_writer:
            # A border follows what it surrounds, so that it does not come between a later kernel and its guests.
            fills.setdefault(last_writer[operation.written[0].buffer], []).append(operation)
            continue
        position = max((last_writer.get(view.buffer, -1) for view in operation.read), default=-1)
        if operation.core is not None or position < 0 or not _absorb(fused[position], operation, lanes):
            position = len(fused)
            fused.append(operation)
        for view in operation.written:
            last_writer[view.buffer] = max(position, last_writer.get(view.buffer, -1))
    return [each for position, host in enumerate(fused) for each in (host, *fills.get(position, ()))]


def drop_unused(operations: list[Operation], kept: Iterable[Buffer]) -> list[Operation]:
    """Remove the stores that nothing reads, and the operations that are left with none."""
    needed = set(kept)
    remaining = []
    for operation in reversed(operations):
        operation.stores = [store for store in operation.stores if store.view.buffer in needed]
        if any(view.buffer in needed for view in operation.written):
            needed.update(view.buffer for view in operation.read)
            remaining.append(operation)
    return remaining[::-1]


def _absorb(host: Operation, guest: Operation, lanes: int) -> bool:
    """Give the guest's stores to the host, if the guest reads the host's results in the order they are made."""
    made = {store.view.merged(): store.value for store in host.stores}
    written = {view.buffer for view in host.written}
    if any(view.buffer in written and view.merged() not in made for view in guest.operands):
        return False
    if len(host.stores) >= MOST_STORES or len(list(walk(made.values()))) > MOST_EXPRESSIONS:
        return False

    def substitute(expression: Expression) -> Expression:
        return made.get(expression.view.merged(), expression) if isinstance(expression, Read) else expression

    joined = Operation(host.core, host.stores + rewrite_stores(guest.stores, substitute))
    if not _can_address(joined, lanes):
        return False
    host.stores = joined.stores
    host.nodes += [node for node in guest.nodes if node not in host.nodes]
    return True


def _can_address(operation: Operation, lanes: int) -> bool:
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

"""Removes copies of whole tensors that several kernels write, as a Concat's parts are, by redirecting those kernels."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from studio.core.backends.library.cpu.graph.expressions import Read
from studio.core.backends.library.cpu.graph.fusion import can_address
from studio.core.backends.library.cpu.graph.operations import Operation, Store
from studio.core.backends.library.cpu.graph.storage import Axis, Buffer, View, common_shape


def remove_copies(operations: list[Operation], kept: Iterable[Buffer], lanes: int) -> list[Operation]:
    readers = Counter([*kept, *(view.buffer for operation in operations for view in operation.read)])
    writers: dict[Buffer, list[Operation]] = {}
    for operation in operations:
        for buffer in dict.fromkeys(view.buffer for view in operation.written):
            writers.setdefault(buffer, []).append(operation)
    removed = set()
    for copy in reversed(operations):
        if copy.core or len(copy.stores) != 1 or not isinstance(read := copy.stores[0].value, Read):
            continue
        source, target = read.view, copy.stores[0].view
        if source.buffer.kind != "arena" or readers[source.buffer] > 1:
            continue
        changed = {each: _redirected(each, source, target) for each in writers.get(source.buffer, ())}
        if changed and all(new and can_address(new, lanes) for new in changed.values()):
            for old, new in changed.items():
                old.stores = (new or old).stores
            removed.add(copy)
    return [operation for operation in operations if operation not in removed]


def _redirected(writer: Operation, source: View, target: View) -> Operation | None:
    if writer.core and any(view.buffer is source.buffer for view in writer.core.written):
        return None
    stores = []
    for store in writer.stores:
        if (view := _moved(store.view, source, target) if store.view.buffer is source.buffer else store.view) is None:
            return None
        stores.append(Store(view, store.value))
    return Operation(writer.core, stores)


def _moved(view: View, source: View, target: View) -> View | None:
    """Where a copy from `source`, which is all of a buffer, to `target` would put the elements of `view`."""
    shape = common_shape([source, target])
    old, new = (shape and each.reshaped(shape) for each in (source, target))
    if not old or not new or old.size != old.buffer.size or not old.transposed(old.order).is_dense:
        return None
    if new.strides[old.order[-1]] != 1:  # a transposition, which has a better kernel of its own
        return None
    # An offset in the buffer is a number whose digits are the positions along the source's axes.
    reach = [view.offset // stride % size for size, stride in old.axes]
    offset, axes = new.offset + sum(at * stride for at, stride in zip(reach, new.strides, strict=True)), list[Axis]()
    remaining = list(view.merged().axes)
    while remaining:
        size, stride = remaining.pop()
        digit = next((axis for axis in old.order if old.strides[axis] <= stride), None)
        if digit is None or stride % old.strides[digit]:
            return None
        step = stride // old.strides[digit]
        taken = min(size, -(-old.shape[digit] // step))
        reach[digit] += (taken - 1) * step
        if size % taken or reach[digit] >= old.shape[digit] or taken == 1:
            return None
        axes.insert(0, (taken, step * new.strides[digit]))
        remaining += [(size // taken, stride * taken)] * (size > taken)
    return replace(new.with_axes(axes), offset=offset)

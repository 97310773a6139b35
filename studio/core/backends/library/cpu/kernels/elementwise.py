"""Kernels without a core: elementwise work, copies, transposes and fills."""

from collections.abc import Sequence

from studio.core.backends.library.cpu.graph.expressions import Read
from studio.core.backends.library.cpu.graph.operations import Fill, Operation, Store
from studio.core.backends.library.cpu.graph.storage import View, common_shape
from studio.core.backends.library.cpu.kernels.builder import Builder, Index, min_index
from studio.core.backends.library.cpu.kernels.epilogue import Chunk, interleave_factor, write_stores

TASK_ELEMENTS = 2048
STRIDED_VECTORS = 2
"""When lanes are gathered, so few vectors are taken from a row that their cache lines last until the next row."""


def write_elementwise(builder: Builder, core: None, operation: Operation) -> None:
    nest = _LoopNest(builder, operation)
    with builder.tasks(*nest.grid) as task:
        nest.write(task)


def write_fill(builder: Builder, core: Fill, operation: Operation) -> None:
    with builder.tasks(1):
        for region in core.regions:
            nest = _LoopNest(builder, Operation(None, [Store(region, Read(core.value.broadcast(region.shape)))]))
            with builder.loop(nest.grid[0]) as outer, builder.loop(nest.grid[1]) as rows:  # noqa: SIM117
                with builder.loop(nest.grid[2]) as vectors:
                    nest.write([outer, rows, vectors])


class _LoopNest:
    """Vectors along one axis, rows along a second, and all the other axes outside."""

    def __init__(self, builder: Builder, operation: Operation) -> None:
        self.builder = builder
        self.stores = operation.stores
        views = operation.epilogue_views
        shape = common_shape(views)
        assert shape is not None
        shaped = {view: new for view in views if (new := view.reshaped((1, 1, *shape)))}
        order = self._order(shaped, (1, 1, *shape))
        self.views = {view: new.transposed(order) for view, new in shaped.items()}
        *_, self.rows, self.length = self.views[views[0]].shape
        self.count = min(self.length, builder.lanes * interleave_factor(builder, self.stores))
        if self.count > builder.lanes:
            self.count -= self.count % builder.lanes
        self.vectors = -(-self.length // self.count)
        strided = any(view.strides[-1] not in (0, 1) for view in self.views.values())
        self.task_vectors = min(self.vectors, STRIDED_VECTORS if strided else TASK_ELEMENTS // self.count)
        self.task_rows = min(self.rows, max(1, TASK_ELEMENTS // (self.task_vectors * self.count)))
        outer = views[0].size // (self.rows * self.length)
        self.grid = (outer, -(-self.rows // self.task_rows), -(-self.vectors // self.task_vectors))

    def _order(self, views: dict[View, View], shape: Sequence[int]) -> list[int]:
        written = {store.view for store in self.stores}

        def cost(axis: int) -> float:
            count = min(shape[axis], self.builder.lanes)
            accesses = [
                1 if new.strides[axis] in (0, 1) else count * (1.5 if view in written else 1)
                for view, new in views.items()
            ]
            return (sum(accesses) + 2) / count

        axes = list(range(len(shape)))
        vector_axis = min(reversed(axes), key=cost)
        axes.remove(vector_axis)
        strided = [view for view in views.values() if view.strides[vector_axis] not in (0, 1)]
        row_axis = max(reversed(axes), key=lambda axis: sum(view.strides[axis] == 1 < shape[axis] for view in strided))
        axes.remove(row_axis)
        return [*axes, row_axis, vector_axis]

    def write(self, task: Sequence[Index]) -> None:
        builder = self.builder
        first_row, first_vector = task[1] * self.task_rows, task[2] * self.task_vectors
        starts = {view: builder.offset(new.axes[:-2], task[0]) + new.offset for view, new in self.views.items()}
        with (
            builder.loop(_task_extent(self.rows, self.task_rows, first_row)) as row,
            builder.loop(_task_extent(self.vectors, self.task_vectors, first_vector)) as vector,
        ):
            column = (first_vector + vector) * self.count
            if self.length % self.count:  # the last vector overlaps the one before
                column = builder.let(min_index(column, self.length - self.count))

            def locate(view: View) -> tuple[Index, int]:
                row_stride, stride = self.views[view].strides[-2:]
                return starts[view] + (first_row + row) * row_stride + column * stride, stride

            lanes = self.count if self.count > builder.lanes else 1 << (self.count - 1).bit_length()
            write_stores(builder, self.stores, [Chunk(locate, self.count)], lanes)


def _task_extent(total: int, size: int, first: Index) -> Index:
    return size if total % size == 0 else min_index(size, total - first)

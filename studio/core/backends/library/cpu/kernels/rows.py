"""Softmax, normalization and reduction along rows of contiguous floats."""

from collections.abc import Callable
from functools import partial

from tvm import tirx

from studio.core.backends.library.cpu.graph.operations import Operation, Rowwise
from studio.core.backends.library.cpu.kernels.arithmetic import VectorMath, full_like, intrinsic
from studio.core.backends.library.cpu.kernels.builder import Builder, Index, Value, broadcast, const, min_index
from studio.core.backends.library.cpu.kernels.epilogue import Epilogue, interleave_factor
from studio.core.backends.library.cpu.kernels.taps import IDENTITY

PARTIAL_SUMS = 4
ROWS_TOGETHER, MAX_SHORT_VECTORS = 4, 32
Element = Callable[[Index, int], Value]  # gives a vector of the row from its start and length


def write_rows(builder: Builder, core: Rowwise, operation: Operation) -> None:
    epilogue = Epilogue(builder, operation)
    # A short row's normalization is one chain of waits, so several rows share the loops. The last task may overlap.
    is_short = core.function == "standardize" and core.length <= MAX_SHORT_VECTORS * builder.lanes
    together = min(ROWS_TOGETHER if is_short else 1, core.source.size)
    with builder.tasks(-(-core.source.size // together)) as (task,):
        first = builder.let(min_index(task * together, core.source.size - together))
        rows = [_Row(builder, core, builder.address(core.source, first + at)) for at in range(together)]
        addresses = [epilogue.rows(first + at)[0] for at in range(together)]
        if core.function in IDENTITY:
            epilogue.write(addresses[0], 0, 1, rows[0].reduce(core.function, rows[0].load))
            return
        results = _standardized(rows) if core.function == "standardize" else [getattr(rows[0], core.function)()]
        for vectors in builder.vectors(core.length, interleave_factor(builder, operation.stores)):
            epilogue.write_rows(addresses, vectors, [[result(*vector) for vector in vectors] for result in results])


def _standardized(rows: list["_Row"]) -> list[Element]:
    """Each stage is written for all the rows before the next, which lets the processor overlap them."""
    length, epsilon = (const(number, "float32") for number in (rows[0].core.length, rows[0].core.epsilon))
    centred = [row.minus(tirx.Div(row.reduce("add", row.load), length)) for row in rows]
    sums = [row.reduce("add", partial(_square, element)) for row, element in zip(rows, centred, strict=True)]
    deviations = [intrinsic("llvm.sqrt", tirx.Add(tirx.Div(total, length), epsilon)) for total in sums]
    return [row.divided(*each) for row, *each in zip(rows, centred, deviations, strict=True)]


def _square(element: Element, column: Index, count: int) -> Value:
    value = element(column, count)
    return tirx.Mul(value, value)


class _Row:
    def __init__(self, builder: Builder, core: Rowwise, start: Index) -> None:
        self.builder = builder
        self.core = core
        self.start = start
        self.lanes = builder.lanes
        self.math = VectorMath(builder)

    def load(self, column: Index, count: int) -> Value:
        return self.builder.load_vector(self.core.source.buffer, self.start + column, count, self.lanes)

    def reduce(self, function: str, element: Element) -> Value:
        # A softmax meets a NaN again in its sum, so its maximum may drop one.
        combine = partial(self.math.combine if self.core.function in IDENTITY else self.math.apply, function)
        identity = const(IDENTITY[function], "float32", self.lanes)
        totals = [self.builder.variable(identity) for _ in range(min(PARTIAL_SUMS, -(-self.core.length // self.lanes)))]
        for vectors in self.builder.vectors(self.core.length, len(totals)):
            for total, (column, count) in zip(totals, vectors, strict=False):
                value = element(column, count)
                if count < self.lanes:
                    lanes = [lane if lane < count else self.lanes + lane for lane in range(self.lanes)]
                    value = tirx.Shuffle([value, identity], lanes)
                total.set(combine(value, total.get()))
        combined = totals[0].get()
        for total in totals[1:]:
            combined = combine(combined, total.get())
        return self.math.reduce_lanes(combine, combined)

    def minus(self, scalar: Value) -> Element:
        vector = self.builder.let(broadcast(scalar, self.lanes))
        return lambda column, count: self.builder.let(tirx.Sub(self.load(column, count), vector))

    def divided(self, element: Element, scalar: Value) -> Element:
        factor = self.builder.let(broadcast(tirx.Div(full_like(scalar, 1), scalar), self.lanes))
        return lambda column, count: tirx.Mul(element(column, count), factor)

    def softmax(self) -> Element:
        builder = self.builder
        builder.scratch.size = self.core.length + self.lanes
        shifted = self.minus(self.reduce("maximum", self.load))

        def stored_exponential(column: Index, count: int) -> Value:
            value = builder.let(self.math.exp_of_negative(shifted(column, count)))
            builder.store(builder.scratch, column, value, self.lanes)
            return value

        total = self.reduce("add", stored_exponential)
        return self.divided(lambda column, _: builder.load(builder.scratch, column, self.lanes), total)

    def log_softmax(self) -> Element:
        shifted = self.minus(self.reduce("maximum", self.load))
        total = self.reduce("add", lambda column, count: self.math.exp_of_negative(shifted(column, count)))
        logarithm = self.builder.let(broadcast(self.math.log(total), self.lanes))
        return lambda column, count: tirx.Sub(shifted(column, count), logarithm)

"""Softmax, normalization and reduction along rows of contiguous floats."""

from collections.abc import Callable
from functools import partial

from tvm import tirx

from studio.core.backends.library.cpu.graph.operations import Operation, Rowwise
from studio.core.backends.library.cpu.kernels.arithmetic import VectorMath, full_like, intrinsic
from studio.core.backends.library.cpu.kernels.builder import Builder, Index, Value, broadcast, const
from studio.core.backends.library.cpu.kernels.epilogue import Epilogue
from studio.core.backends.library.cpu.kernels.window import IDENTITY

PARTIAL_SUMS = 4
Element = Callable[[Index, int], Value]  # gives a vector of the row from its start and length


def write_rows(builder: Builder, core: Rowwise, operation: Operation) -> None:
    epilogue = Epilogue(builder, operation)
    with builder.tasks(core.source.size) as (index,):
        row = _Row(builder, core, builder.address(core.source, index))
        (addresses,) = epilogue.rows(index)
        if core.function in IDENTITY:
            epilogue.write(addresses, 0, 1, row.reduce(core.function, row.load))
            return
        result = getattr(row, core.function)()
        for ((column, count),) in builder.vectors(core.length):
            epilogue.write(addresses, column, count, result(column, count))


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

    def _minus(self, scalar: Value) -> Element:
        vector = self.builder.let(broadcast(scalar, self.lanes))
        return lambda column, count: self.builder.let(tirx.Sub(self.load(column, count), vector))

    def _divided(self, element: Element, scalar: Value) -> Element:
        factor = self.builder.let(broadcast(tirx.Div(full_like(scalar, 1), scalar), self.lanes))
        return lambda column, count: tirx.Mul(element(column, count), factor)

    def softmax(self) -> Element:
        builder = self.builder
        builder.scratch.size = self.core.length + self.lanes
        shifted = self._minus(self.reduce("maximum", self.load))

        def stored_exponential(column: Index, count: int) -> Value:
            value = builder.let(self.math.exp_of_negative(shifted(column, count)))
            builder.store(builder.scratch, column, value, self.lanes)
            return value

        total = self.reduce("add", stored_exponential)
        return self._divided(lambda column, _: builder.load(builder.scratch, column, self.lanes), total)

    def log_softmax(self) -> Element:
        shifted = self._minus(self.reduce("maximum", self.load))
        total = self.reduce("add", lambda column, count: self.math.exp_of_negative(shifted(column, count)))
        logarithm = self.builder.let(broadcast(self.math.log(total), self.lanes))
        return lambda column, count: tirx.Sub(shifted(column, count), logarithm)

    def standardize(self) -> Element:
        length = const(self.core.length, "float32")
        centred = self._minus(tirx.Div(self.reduce("add", self.load), length))

        def square(column: Index, count: int) -> Value:
            value = centred(column, count)
            return tirx.Mul(value, value)

        variance = tirx.Div(self.reduce("add", square), length)
        return self._divided(centred, intrinsic("llvm.sqrt", tirx.Add(variance, full_like(length, self.core.epsilon))))

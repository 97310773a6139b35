"""Writes TIR statement by statement, for a plain C function: buffers, scratch memory, and a range of tasks."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from tvm import tirx
from tvm.ir import PointerType, PrimType, StringImm

from studio.core.backends.library.cpu.graph.storage import Axis, Buffer, View, merge_axes
from studio.core.devices.processor import Processor

Value = Any  # a TIR expression
Index = Any  # a Python int, or a TIR expression of type int64

UNBOUNDED = 1 << 40
CACHE_LINE = 64
STACK_ALIGNMENT = 16


@dataclass(frozen=True)
class Kernel:
    function: Any
    tasks: int  # how many independent pieces the work has
    scratch_bytes: int = 0


def held_as(dtype: str) -> str:
    """The type that kernels hold an element in."""
    return "uint16" if dtype == "bfloat16" else dtype


def vector_type(dtype: str, lanes: int) -> str:
    return dtype if lanes == 1 else f"{dtype}x{lanes}"


def type_of(value: Value) -> tuple[str, int]:
    dtype, _, lanes = str(value.ty.dtype).partition("x")
    return dtype, int(lanes or 1)


def as_index(index: Index) -> Value:
    return tirx.IntImm("int64", index) if isinstance(index, int) else index


def min_index(left: Index, right: Index) -> Index:
    if isinstance(left, int) and isinstance(right, int):
        return min(left, right)
    return tirx.Min(as_index(left), as_index(right))


def broadcast(value: Value, lanes: int) -> Value:
    return value if lanes == 1 else tirx.Broadcast(value, lanes)


def const(value: float, dtype: str, lanes: int = 1) -> Value:
    dtype = held_as(dtype)
    return broadcast(tirx.const(float(value) if "float" in dtype else int(value), dtype), lanes)


def bitcast(value: Value, dtype: str, lanes: int | None = None) -> Value:
    return tirx.reinterpret(vector_type(dtype, lanes or type_of(value)[1]), value)


def _is_word(dtype: str, lanes: int) -> bool:
    """Four bytes are moved as one integer. As a vector, Arm would take them apart one by one."""
    return lanes == 4 and dtype in ("int8", "uint8")


def concat(vectors: list[Value]) -> Value:
    if len(vectors) == 1:
        return vectors[0]
    dtype, lanes = type_of(vectors[0])[0], sum(type_of(vector)[1] for vector in vectors)
    if all(_is_word(*type_of(vector)) for vector in vectors):
        return bitcast(concat([bitcast(vector, "int32", 1) for vector in vectors]), dtype, lanes)
    return tirx.Shuffle(vectors, list(range(lanes)))


def extract(vector: Value, start: int, count: int) -> Value:
    dtype, lanes = type_of(vector)
    if count == lanes:
        return vector
    if _is_word(dtype, count) and start % 4 == lanes % 4 == 0:
        return bitcast(extract(bitcast(vector, "int32", lanes // 4), start // 4, 1), dtype, count)
    return tirx.Shuffle([vector], list(range(start, start + count)))


class Variable:
    """A mutable local. LLVM keeps it in a register unless it is indexed by a loop."""

    def __init__(self, builder: "Builder", dtype: str, count: int) -> None:
        self._builder = builder
        self.storage = tirx.decl_buffer((count,), dtype, "variable", scope="local", layout=None)

    def get(self, index: Index = 0) -> Value:
        return tirx.BufferLoad(self.storage, [as_index(index)])

    def set(self, value: Value, index: Index = 0) -> None:
        self._builder.emit(tirx.BufferStore(self.storage, value, [as_index(index)]))


class Builder:
    def __init__(self, processor: Processor, buffers: Sequence[Buffer]) -> None:
        self.isa = processor.isa
        self.lanes = processor.lanes
        self.scratch = Buffer("float32", 0)
        self.llvm_source = ""  # of the functions that the kernel calls
        self._blocks: list[list[Any]] = [[]]
        self._pointers: dict[Buffer, Value] = {}
        self._memory: dict[Buffer, Any] = {}
        self._range = [tirx.Var("begin", "int64"), tirx.Var("end", "int64")]
        self._task_count = 1
        for position, buffer in enumerate([*buffers, self.scratch]):
            dtype = held_as(buffer.dtype)
            self._pointers[buffer] = tirx.Var(f"data{position}", PointerType(PrimType(dtype), "global"))
            self._memory[buffer] = tirx.decl_buffer((UNBOUNDED,), dtype, f"buffer{position}", layout=None)
            self.alias(self._memory[buffer], buffer)
        if self.isa.vector_bytes > STACK_ALIGNMENT:
            self._align_spills()

    def _align_spills(self) -> None:
        """LLVM aligns spilled vectors only where the frame's address is used. Else each straddles two cache lines."""
        frame = tirx.call_llvm_intrin("handle", "llvm.frameaddress", const(0, "int32"))
        self.emit(tirx.Evaluate(tirx.call_llvm_intrin("void", "llvm.prefetch", frame, 0, 3, 1)))

    def alias(self, declared: Any, buffer: Buffer) -> None:
        """Make a TIR buffer stand for one of the kernel's arguments."""
        self.emit(tirx.DeclBuffer(declared, data=self._pointers[buffer]))

    def finish(self) -> Kernel:
        body = tirx.SeqStmt([*self._blocks[0], tirx.Return(const(0, "int32"))])
        if self.llvm_source:
            body = tirx.AttrStmt(0, "pragma_import_llvm", StringImm(self.llvm_source), body)
        function = tirx.PrimFunc([*self._pointers.values(), *self._range], body, ret_type=PrimType("int32"))
        return Kernel(function.with_attr("tirx.noalias", True), self._task_count, self.scratch.nbytes)

    def emit(self, statement: Any) -> None:
        self._blocks[-1].append(statement)

    def let(self, value: Value) -> Value:
        """Bind a value to a name, so that it is computed once."""
        if isinstance(value, int | tirx.Var):
            return value
        if "int" in type_of(value)[0]:  # TVM analyses the range of a bound integer, and fails on some
            return self.variable(value).get()
        name = tirx.Var("v", value.ty)
        self.emit(tirx.Bind(name, value))
        return name

    def variable(self, initial: Value) -> Variable:
        variable = self.array(str(initial.ty.dtype), 1)
        variable.set(initial)
        return variable

    def array(self, dtype: str, count: int) -> Variable:
        variable = Variable(self, dtype, count)
        self.emit(tirx.AllocBuffer(variable.storage))
        return variable

    def _close_block(self) -> Any:
        statements = self._blocks.pop() or [tirx.Evaluate(const(0, "int32"))]
        return statements[0] if len(statements) == 1 else tirx.SeqStmt(statements)

    @contextmanager
    def loop(self, count: Index) -> Iterator[Index]:
        if isinstance(count, int) and count == 1:
            yield 0
            return
        counter = tirx.Var("i", "int64")
        self._blocks.append([])
        yield counter
        self.emit(tirx.For(counter, as_index(0), as_index(count), tirx.ForKind.SERIAL, self._close_block()))

    @contextmanager
    def loop_nest(self, axes: Sequence[Axis]) -> Iterator[tuple[Index, Index]]:
        """Nested loops over the axes. Gives the count of steps so far, and the offset."""
        if not axes:
            yield 0, 0
            return
        size, stride = axes[-1]
        with self.loop_nest(axes[:-1]) as (step, offset), self.loop(size) as counter:
            yield self.let(step * size + counter), self.let(offset + counter * stride)

    @contextmanager
    def if_then(self, condition: Value) -> Iterator[None]:
        if condition is True:
            yield
            return
        self._blocks.append([])
        yield
        body = self._close_block()
        if condition is not False:
            self.emit(tirx.IfThenElse(tirx.convert(condition), body, None))

    @contextmanager
    def while_loop(self, condition: Value) -> Iterator[None]:
        self._blocks.append([])
        yield
        self.emit(tirx.While(condition, self._close_block()))

    @contextmanager
    def tasks(self, *counts: int, backwards: bool = False) -> Iterator[list[Index]]:
        """The loop over this thread's share of a grid of tasks."""
        self._task_count = math.prod(counts)
        begin, end = self._range
        with self.loop(end - begin) as counter:
            yield self.unravel(self.let(end - 1 - counter if backwards else begin + counter), counts)

    def fail(self, code: int) -> None:
        """A TIR function can only return zero, so the driver looks for the code just before the scratch memory."""
        self.store(self.scratch, -1, const(code, "float32"), 1)
        self.emit(tirx.Return(const(0, "int32")))

    def unravel(self, index: Index, shape: Sequence[int]) -> list[Index]:
        position: list[Index] = []
        for axis in reversed(range(len(shape))):
            size = shape[axis]
            if size == 1:
                position.append(0)
            elif all(outer == 1 for outer in shape[:axis]):
                position.append(index)
            else:
                quotient = self._divide(index, size)
                position.append(self.let(index - quotient * size))
                index = quotient
        return position[::-1]

    def _divide(self, index: Index, divisor: int) -> Index:
        if isinstance(index, int):
            return index // divisor
        # Unsigned and 32 bits wide, this is one multiplication and a shift.
        return self.let(tirx.Cast("int64", tirx.Div(tirx.Cast("uint32", index), const(divisor, "uint32"))))

    def offset(self, axes: Sequence[Axis], index: Index) -> Index:
        """Convert a flat index to an offset from the first element."""
        axes = merge_axes(axes)
        position = self.unravel(index, [size for size, _ in axes])
        return self.let(sum(at * stride for at, (_, stride) in zip(position, axes, strict=True) if stride))

    def address(self, view: View, index: Index) -> Index:
        return self.let(self.offset(view.axes, index) + view.offset)

    def addresses(self, view: View, first: Index, steps: Sequence[Index], run: int) -> list[Index]:
        """Return the addresses of the indices that lie `steps` after `first`, and do not cross a multiple of `run`."""
        size, stride = (merge_axes(view.axes) or ((1, 0),))[-1]
        if size % run:
            return [self.address(view, first + step) for step in steps]
        start = self.address(view, first)
        return [start + step * stride for step in steps]

    def _span(self, offset: Index, count: int) -> list[Value]:
        return [as_index(offset) if count == 1 else tirx.Ramp(as_index(offset), as_index(1), count)]

    def load(self, buffer: Buffer, offset: Index, count: int = 1) -> Value:
        return tirx.BufferLoad(self._memory[buffer], self._span(offset, count))

    def load_vector(self, buffer: Buffer, offset: Index, count: int, lanes: int, stride: int = 1) -> Value:
        """Load `count` elements into a vector of `lanes`. Nothing past them is read."""
        if stride == 0 or count == 1:
            return self.let(broadcast(self.load(buffer, offset), lanes))
        if stride != 1:
            elements = [self.load(buffer, offset + lane * stride) for lane in range(count)]
        else:
            elements = [self.load(buffer, offset, count)]
        if count < lanes:
            elements.append(const(0, buffer.dtype, lanes - count))
        return self.let(concat(elements))

    def store(self, buffer: Buffer, offset: Index, value: Value, count: int, stride: int = 1) -> None:
        """Store the first `count` lanes."""
        if stride != 1 and count > 1:
            value = self.let(value)
            for lane in range(count):
                self.store(buffer, offset + lane * stride, tirx.Shuffle([value], [lane]), 1)
            return
        self.emit(tirx.BufferStore(self._memory[buffer], extract(value, 0, count), self._span(offset, count)))

    def prefetch(self, buffer: Buffer, offset: Index, write: bool = False) -> None:
        """Prefetch a line into the L2 cache. The address need not be valid."""
        address = tirx.address_of(self.load(buffer, offset))
        self.emit(tirx.Evaluate(tirx.call_llvm_intrin("void", "llvm.prefetch", address, int(write), 2, 1)))

    def vectors(self, length: int, group: int = 1) -> Iterator[list[tuple[Index, int]]]:
        """Emit code for a row of `length`: a loop over `group` whole vectors at a time, then the remainder.

        Gives the start and the number of elements of each vector.
        """
        width = group * self.lanes
        if length >= width:
            with self.loop(length // width) as counter:
                yield [(counter * width + start, self.lanes) for start in range(0, width, self.lanes)]
        if rest := range(length - length % width, length, self.lanes):
            yield [(start, min(self.lanes, length - start)) for start in rest]

"""Ranks the best of many floats, in time that grows only with their number. Equal ones keep their order.

Those that beat the worst of the best so far are collected. Whenever the list is full, a radix sort cuts it back.
"""

from collections.abc import Callable

from tvm import tirx

from studio.core.backends.library.cpu.graph.storage import Buffer
from studio.core.backends.library.cpu.kernels.arithmetic import VectorMath, convert, full_like
from studio.core.backends.library.cpu.kernels.builder import Builder, Index, Value, as_index, bitcast, const, min_index

DIGIT_BITS, DIGITS = 8, 4
MIN_SPARE = 256  # entries that are collected between two sorts
BLOCK_VECTORS = 2  # so many are passed over at once if none of them is good enough
LAST_KEY = 2**32 - 1


class Ranking:
    """Works in the scratch memory, which it takes from `start` to `end`, for two lists of keys and positions."""

    def __init__(self, builder: Builder, length: int, count: int, largest: bool = True, start: int = 0) -> None:
        self.builder, self.length, self.count, self.largest = builder, length, count, largest
        self.block = builder.lanes * BLOCK_VECTORS
        self.capacity = min(count + max(count, MIN_SPARE), length)
        self.lists = [start, start + 2 * (self.capacity + self.block)]
        self.end = start + 4 * (self.capacity + self.block)
        builder.scratch.size = max(builder.scratch.size, self.end)

    def position(self, rank: Index) -> Index:
        """Where in the row the element of that rank is."""
        return self.builder.let(convert(self._load(self.lists[0] + 2 * rank + 1), "int64"))

    def rank(self, buffer: Buffer, first: Index, stride: int, floor: Value | None = None) -> Index:
        """Rank a row, leaving out what does not beat `floor`. Gives how many have a rank."""
        builder = self.builder
        worst = builder.variable(const(LAST_KEY, "uint32") if floor is None else self._key(floor))
        size = builder.variable(as_index(0))

        def keys(index: Index, count: int) -> Value:
            return self._key(builder.load_vector(buffer, first + index * stride, count, count, stride))

        def collect(start: Index, count: Index) -> None:
            with builder.loop(count) as step:
                key = builder.let(keys(start + step, 1))
                self._store(self.lists[0] + 2 * size.get(), key, convert(as_index(start + step), "uint32"))
                size.set(size.get() + convert(tirx.LT(key, worst.get()), "int64"))

        blocks = -(-self.length // self.block)
        with builder.loop(blocks) as number:
            start = builder.let(as_index(number * self.block))
            with builder.if_then(self._may_beat(keys, start, worst.get())):
                collect(start, min_index(self.block, self.length - start))
            with builder.if_then(tirx.Or(size.get() > self.capacity, tirx.EQ(as_index(number), as_index(blocks - 1)))):
                self._sort(size.get())
                with builder.if_then(size.get() >= self.count):
                    size.set(as_index(self.count))
                    worst.set(self._load(self.lists[0] + 2 * (self.count - 1)))
        return builder.let(size.get())

    def _may_beat(self, keys: Callable[[Index, int], Value], start: Index, worst: Value) -> Value:
        if self.length < self.block:
            return True
        start, lanes = self.builder.let(min_index(start, self.length - self.block)), self.builder.lanes
        best = keys(start, lanes)
        for vector in range(1, BLOCK_VECTORS):
            best = tirx.Min(best, keys(start + vector * lanes, lanes))
        return tirx.LT(VectorMath(self.builder).reduce_lanes(tirx.Min, best), worst)

    def _key(self, value: Value) -> Value:
        """An unsigned integer that is the smaller the better the value is. A NaN comes last, and -0 is 0."""
        value = self.builder.let(value)
        bits = bitcast(value, "uint32")
        magnitude, middle = tirx.BitwiseAnd(bits, full_like(bits, 2**31 - 1)), full_like(bits, 2**31)
        is_good = (tirx.GT if self.largest else tirx.LT)(value, full_like(value, 0))
        key = tirx.Select(is_good, tirx.Sub(middle, magnitude), tirx.Add(middle, magnitude))
        return tirx.Min(key, full_like(bits, LAST_KEY - 1))

    def _sort(self, size: Index) -> None:
        """Least significant digit first, from one list to the other and back."""
        builder, one = self.builder, const(1, "int32")
        places = builder.array("int32", 1 << DIGIT_BITS)
        with builder.loop(DIGITS) as digit:
            shift = convert(digit * DIGIT_BITS, "uint32")
            step = tirx.BitwiseAnd(digit, as_index(1)) * (self.lists[1] - self.lists[0])
            source, target = builder.let(self.lists[0] + step), builder.let(self.lists[1] - step)

            def bucket_of(entry: Index) -> Index:
                shifted = tirx.RShift(self._load(source + 2 * entry), shift)
                return builder.let(convert(tirx.BitwiseAnd(shifted, const((1 << DIGIT_BITS) - 1, "uint32")), "int64"))

            with builder.loop(1 << DIGIT_BITS) as bucket:
                places.set(const(0, "int32"), bucket)
            with builder.loop(size) as entry:
                bucket = bucket_of(entry)
                places.set(places.get(bucket) + one, bucket)
            total = builder.variable(const(0, "int32"))
            with builder.loop(1 << DIGIT_BITS) as bucket:
                filled = builder.let(places.get(bucket))
                places.set(total.get(), bucket)
                total.set(total.get() + filled)
            with builder.loop(size) as entry:
                bucket = bucket_of(entry)
                place = builder.let(places.get(bucket))
                places.set(place + one, bucket)
                pair = builder.load(builder.scratch, source + 2 * entry, 2)
                builder.store(builder.scratch, target + 2 * convert(place, "int64"), pair, 2)

    def _load(self, offset: Index) -> Value:
        return bitcast(self.builder.load(self.builder.scratch, offset), "uint32")

    def _store(self, offset: Index, *words: Value) -> None:
        for step, word in enumerate(words):
            self.builder.store(self.builder.scratch, offset + step, bitcast(word, "float32"), 1)

"""Writes one kernel in OpenCL C: its arguments, its addresses, and the elementwise work that is fused into it."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from studio.core.backends.library.cpu.graph.expressions import Apply, Expression, Number, Read, Result, walk
from studio.core.backends.library.cpu.graph.operations import Store
from studio.core.backends.library.cpu.graph.storage import Axis, Buffer, View, merge_axes
from studio.core.backends.unsupported import CannotEmit

_SIGNED = {"int8": "char", "int16": "short", "int32": "int", "int64": "long"}
TYPES = {"float32": "float", **_SIGNED, **{f"u{name}": f"u{word}" for name, word in _SIGNED.items()}}
_FORMS = {
    **{name: f"{name}({{0}})" for name in ("sqrt", "floor", "ceil", "sin", "cos", "exp", "log", "tanh", "erf")},
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "divide": "{0} / {1}",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
    "multiply_add": "{0} * {1} + {2}",
    "maximum": "{1} > {0} ? {1} : {0}",  # a NaN in the first stays
    "minimum": "{1} < {0} ? {1} : {0}",
    "absolute": "fabs({0})",
    "round": "rint({0})",
    "power": "pow({0}, {1})",
    "sigmoid": "1.0f / (1.0f + exp(-{0}))",
    "bounded": "{0}",
}
_COMPARISONS = {"less": "<", "less_equal": "<=", "equal": "=="}

Place = tuple[str, int]
"""An offset as C, and the stride between a vector's elements, which is 0 or 1."""


def vector(dtype: str, width: int) -> str:
    if dtype not in TYPES:
        raise CannotEmit(f"it holds {dtype}")
    return TYPES[dtype] + (str(width) if width > 1 else "")


def literal(value: float, dtype: str, width: int = 1) -> str:
    if dtype != "float32":
        text = f"{int(value) % 2**64}UL"
    elif math.isfinite(value):
        text = f"{float(np.float32(value)).hex()}f"
    else:
        text = "NAN" if math.isnan(value) else f"{'-' * (value < 0)}INFINITY"
    return f"(({vector(dtype, width)})({vector(dtype, 1)})({text}))"


def offset(axes: Iterable[Axis], index: str, start: int = 0) -> str:
    """Convert a flat index to an offset."""
    terms, inner, axes = [str(start)], 1, merge_axes(axes)
    for position, (size, stride) in reversed(list(enumerate(axes))):
        if stride:
            terms.append(f"(int)((uint)({index}) / {inner}{f' % {size}' * bool(position)}) * {stride}")
        inner *= size
    return f"({' + '.join(terms)})"


def address(view: View, index: str) -> str:
    return offset(view.axes, index, view.offset)


class KernelSource:
    def __init__(self) -> None:
        self.buffers: dict[Buffer, str] = {}
        self._lines: list[str] = []
        self._written: set[Buffer] = set()

    def add(self, *lines: str) -> None:
        self._lines += lines

    def text(self, name: str) -> str:
        def parameter(buffer: Buffer) -> str:
            kind = "half" if buffer.dtype == "float16" else vector(buffer.dtype, 1)
            return f"__global {'const ' * (buffer not in self._written)}{kind} *restrict {self.buffers[buffer]}"

        lines, depth = [], 1
        for line in self._lines:
            depth -= line.startswith("}")
            lines.append("    " * depth + line)
            depth += line.endswith("{")
        return "\n".join([f"__kernel void {name}({', '.join(map(parameter, self.buffers))}) {{", *lines, "}\n"])

    def name_of(self, buffer: Buffer) -> str:
        if buffer.size >= 2**31 or (buffer.dtype == "float16" and buffer.kind != "constant"):
            raise CannotEmit("it is too large for 32-bit offsets, or is float16")
        return self.buffers.setdefault(buffer, f"data{len(self.buffers)}")

    def load(self, buffer: Buffer, at: str, width: int = 1, stride: int = 1) -> str:
        """Halves are loaded as floats, which every driver can."""
        name, is_half = self.name_of(buffer), buffer.dtype == "float16"
        if width > 1 and stride:
            return f"vload{'_half' * is_half}{width}(0, {name} + {at})"
        element = f"vload_half(0, {name} + {at})" if is_half else f"{name}[{at}]"
        return f"({vector('float32' if is_half else buffer.dtype, width)})({element})"

    def load_floats(self, buffer: Buffer, at: str, width: int = 1) -> str:
        loaded = self.load(buffer, at, width)
        return loaded if "float" in buffer.dtype else f"convert_{vector('float32', width)}({loaded})"

    def store(self, buffer: Buffer, at: str, value: str, width: int = 1) -> None:
        name = self.name_of(buffer)
        self._written.add(buffer)
        self.add(f"vstore{width}({value}, 0, {name} + {at});" if width > 1 else f"{name}[{at}] = {value};")

    def write_stores(self, stores: Sequence[Store], places: dict[View, Place], width: int, result: str = "") -> None:
        names: dict[Expression, str] = {}
        self.add("{")
        for each in walk(store.value for store in stores):
            if isinstance(each, Result):
                value = result
            elif isinstance(each, Number):
                value = literal(each.value, each.dtype, width)
            elif isinstance(each, Read):
                value = self.load(each.view.buffer, places[each.view][0], width, places[each.view][1])
            elif isinstance(each, Apply):
                value = _applied(each, [names[argument] for argument in each.arguments], width)
            else:
                raise CannotEmit("it has a table")
            names[each] = f"v{len(names)}"
            self.add(f"{vector(each.dtype, width)} {names[each]} = {value};")
        for store in stores:
            self.store(store.view.buffer, places[store.view][0], names[store.value], width)
        self.add("}")


def _applied(expression: Apply, arguments: list[str], width: int) -> str:
    function, kind = expression.function, vector(expression.dtype, width)
    if function in _COMPARISONS:  # which give 1 for scalars, and -1 for vectors
        return f"convert_{kind}({arguments[0]} {_COMPARISONS[function]} {arguments[1]}) & ({kind})1"
    if function == "select":
        mask = vector(f"int{8 * np.dtype(expression.dtype).itemsize}", width)
        return f"convert_{mask}({arguments[2]}) != ({mask})0 ? {arguments[0]} : {arguments[1]}"
    if function == "cast":
        is_narrowed = expression.arguments[0].dtype == "float32" and np.dtype(expression.dtype).itemsize < 4
        source = f"convert_{vector('int32', width)}({arguments[0]})" if is_narrowed else arguments[0]
        return f"convert_{kind}({source})"
    if function == "bit_cast":
        return f"as_{kind}({arguments[0]})"
    if function not in _FORMS or (function == "divide" and expression.dtype != "float32"):
        raise CannotEmit(f"it has {function}")
    return _FORMS[function].format(*arguments)

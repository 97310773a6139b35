"""Reads a pickle without running it.

A pickle is a program that imports names and calls them. Here nothing is imported: a few names that make plain data
are answered by functions below, and every other name by a stub that only records what it was given.
"""

from collections.abc import Callable
from typing import IO, Any

import numpy as np

from studio.core.formats.pytorch.tensors import SavedTensor
from studio.core.jobs.library_internals import PythonUnpickler

_MAX_ARRAY_SIZE = 1 << 16  # elements; larger NumPy arrays are logs or statistics, which nothing here reads


class Stub:
    """An object of a class that was never imported."""

    saved_as = ""  # "argparse.Namespace"
    arguments: tuple[Any, ...]
    state: Any
    entries: dict[Any, Any]
    elements: list[Any]

    def __new__(cls, *arguments: Any, **keywords: Any) -> "Stub":
        stub = super().__new__(cls)
        stub.arguments, stub.state, stub.entries, stub.elements = arguments, None, {}, []
        return stub

    def __call__(self, *arguments: Any) -> "Stub":
        return self

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.entries[key] = value

    def append(self, element: Any) -> None:
        self.elements.append(element)

    add = append

    @property
    def class_name(self) -> str:
        return self.saved_as.rpartition(".")[2]


class _Mapping(dict[Any, Any]):
    """A state dict carries attributes of its own, which a plain dict could not take."""

    def __setstate__(self, state: Any) -> None:
        pass


def unwrap(value: Any) -> Any:
    """Return the tensor, number or list that a stub stands for; anything else unchanged."""
    if not isinstance(value, Stub):
        return value
    parts = [*value.arguments, *(value.state if isinstance(value.state, tuple) else ())]
    if value.class_name in ("Parameter", "Variable"):
        return next((part for part in parts if isinstance(part, SavedTensor)), value)
    if value.saved_as.startswith("numpy") and value.class_name == "scalar":
        return _numpy_values(value, *parts[:2], shape=())
    if value.saved_as.startswith("numpy") and value.class_name == "_reconstruct" and len(parts) == 8:
        return _numpy_values(value, parts[5], parts[7], shape=parts[4])
    return value


def fields_of(value: Any) -> dict[Any, Any]:
    """Return the entries of a dictionary, or the attributes of an object."""
    if isinstance(value, dict):
        return value
    if not isinstance(value, Stub):
        return {}
    states = value.state if isinstance(value.state, tuple) else (value.state,)
    parts = [part for part in (*value.arguments[:1], *states, value.entries) if isinstance(part, dict)]
    return {key: item for part in parts for key, item in part.items()}


def _numpy_values(saved: Stub, dtype: Any = None, data: Any = None, *, shape: Any) -> Any:
    try:
        kind = np.dtype(dtype.arguments[0])
        if kind.kind not in "biufU" or len(data) > _MAX_ARRAY_SIZE * kind.itemsize:
            return saved
        raw = data.encode("latin-1") if isinstance(data, str) else data
        return np.frombuffer(raw, kind).reshape(shape).tolist()
    except (AttributeError, IndexError, TypeError, ValueError):
        return saved


def _tensor(storage: Any, offset: int, shape: Any, strides: Any, *rest: Any) -> SavedTensor:
    return SavedTensor(storage, storage.dtype, tuple(shape), offset, tuple(strides))


def _typed_tensor(storage: Any, offset: int, shape: Any, strides: Any, *rest: Any) -> SavedTensor:
    return SavedTensor(storage, rest[2].saved_as.removeprefix("torch."), tuple(shape), offset, tuple(strides))


def _first(value: Any, *rest: Any) -> Any:
    return value


_SAFE_GLOBALS: dict[str, Callable[..., Any]] = {
    "collections.OrderedDict": _Mapping,
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_qtensor": _tensor,
    "torch._utils._rebuild_tensor_v3": _typed_tensor,
    "torch._utils._rebuild_parameter": _first,
    "torch._utils._rebuild_parameter_with_state": _first,
    "torch._tensor._rebuild_from_type_v2": lambda rebuild, kind, arguments, state: rebuild(*arguments),
    "torch.Size": tuple,
    "_codecs.encode": lambda text, encoding: text.encode("latin-1"),
    "builtins.set": list,
    "__builtin__.set": list,
    "copyreg._reconstructor": lambda kind, base, content: kind(content),
    "copy_reg._reconstructor": lambda kind, base, content: kind(content),
}


class _SafeUnpickler(PythonUnpickler):
    def __init__(self, stream: IO[bytes], load_persistent: Callable[[Any], Any]) -> None:
        super().__init__(stream, encoding="latin-1")
        self._load_persistent = load_persistent
        self._names: dict[str, Any] = {}

    def persistent_load(self, identity: Any) -> Any:
        return self._load_persistent(identity)

    def find_class(self, module: str, name: str) -> Any:
        saved_as = f"{module}.{name}"
        # A pickle can set attributes on whatever it is handed, so each one gets functions and classes of its own.
        if saved_as not in self._names:
            factory = _SAFE_GLOBALS.get(saved_as)
            stub = type("Stub", (Stub,), {"saved_as": saved_as})
            self._names[saved_as] = _copy_of(factory) if factory else stub
        return self._names[saved_as]


def _copy_of(factory: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arguments: factory(*arguments)


def read_pickle(stream: IO[bytes], load_persistent: Callable[[Any], Any] = _first) -> Any:
    """Read the next pickle in `stream`. `load_persistent` resolves its persistent ids, such as storages."""
    return _SafeUnpickler(stream, load_persistent).load()

"""Messages between a process and its worker: one line of JSON, then the bytes of its arrays.

It needs only NumPy and Python 3.8, because a worker can be another Python that lacks this package.
"""

from __future__ import annotations

import dataclasses
import enum
import importlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import numpy as np

_CODECS: list[tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = []


def register(kind: type, pack: Callable[[Any], Any], unpack: Callable[[Any], Any]) -> None:
    """Register a codec that lets objects of `kind` be sent. `unpack` must be importable."""
    _CODECS.append((kind, pack, unpack))


def resolve(name: str) -> Any:
    """Import the object named "package.module:attribute"."""
    module, _, attributes = name.partition(":")
    found: Any = importlib.import_module(module)
    for attribute in attributes.split("."):
        found = getattr(found, attribute)
    return found


def import_path(target: Any) -> str:
    return f"{target.__module__}:{target.__qualname__}"


class Message:
    """A value ready to send. It is encoded first, so that an unsupported value leaves the stream intact."""

    def __init__(self, value: Any) -> None:
        self._blobs: list[Any] = []
        self.packed: list[Any] = []  # what the codecs made, which may own files that the other side reads
        body = self._encode(value)
        self._header = json.dumps({"body": body, "sizes": [len(blob) for blob in self._blobs]}).encode() + b"\n"

    def send(self, stream: IO[bytes]) -> None:
        for part in (self._header, *self._blobs):
            stream.write(part)
        stream.flush()

    def _encode(self, value: Any) -> Any:
        if isinstance(value, enum.Enum):
            return {"call": [import_path(type(value)), self._encode(value.value)]}
        if isinstance(value, np.generic):
            return value.item()
        if value is None or isinstance(value, (bool, int, float, str)):
            return value
        if isinstance(value, np.ndarray):
            return self._encode_array(value)
        if isinstance(value, (bytes, bytearray)):
            self._blobs.append(value)
            return {"bytes": len(self._blobs) - 1}
        if isinstance(value, Path):
            return {"path": str(value.absolute())}
        if isinstance(value, dict):
            return {"dict": [[self._encode(key), self._encode(item)] for key, item in value.items()]}
        if isinstance(value, list):
            return [self._encode(item) for item in value]
        if hasattr(value, "_asdict"):
            return {"record": [import_path(type(value)), self._encode(value._asdict())]}
        for collection in (tuple, set, frozenset):
            if isinstance(value, collection):
                return {"call": [import_path(collection), self._encode(list(value))]}
        for kind, pack, unpack in _CODECS:
            if isinstance(value, kind):
                self.packed.append(packed := pack(value))
                return {"call": [import_path(unpack), self._encode(packed)]}
        if dataclasses.is_dataclass(value):
            fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.init}
            return {"record": [import_path(type(value)), self._encode(fields)]}
        if hasattr(value, "model_fields_set"):  # pydantic
            fields = {**dict(value), "_fields_set": value.model_fields_set}
            return {"record": [f"{import_path(type(value))}.model_construct", self._encode(fields)]}
        raise TypeError(f"a {type(value).__name__} cannot cross to or from a worker")

    def _encode_array(self, array: np.ndarray) -> Any:
        if array.dtype.hasobject:
            return {"objects": [self._encode(array.ravel().tolist()), array.shape]}
        self._blobs.append(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        from_ml_dtypes = array.dtype.type.__module__ != "numpy"
        dtype = import_path(array.dtype.type) if from_ml_dtypes else array.dtype.str
        return {"array": [len(self._blobs) - 1, dtype, array.shape]}


class ReceivedMessage:
    """A whole message read from the stream. Raises EOFError if the other side has gone."""

    def __init__(self, stream: Any) -> None:
        line = stream.readline()
        if not line.endswith(b"\n"):
            raise EOFError
        header = json.loads(line, object_hook=lambda read: read)  # a hook lets other threads run during a long parse
        self._body = header["body"]
        self._blobs = [np.empty(size, np.uint8) for size in header["sizes"]]
        for blob in self._blobs:
            if stream.readinto(blob.data) != blob.size:
                raise EOFError

    def value(self) -> Any:
        return self._decode(self._body)

    def _decode(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self._decode(item) for item in node]
        if not isinstance(node, dict):
            return node
        ((tag, content),) = node.items()
        if tag == "dict":
            return {self._decode(key): self._decode(item) for key, item in content}
        if tag == "array":
            index, dtype, shape = content
            return self._blobs[index].view(resolve(dtype) if ":" in dtype else dtype).reshape(shape)
        if tag == "objects":
            return np.array(self._decode(content[0]), object).reshape(content[1])
        if tag == "bytes":
            return self._blobs[content].tobytes()
        if tag == "path":
            return Path(content)
        factory, argument = resolve(content[0]), self._decode(content[1])
        return factory(**argument) if tag == "record" else factory(argument)

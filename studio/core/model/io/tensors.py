"""Tensors whose values stay on disk."""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np
import onnx
import onnx_ir as ir

from studio.core.jobs import StudioError, check_cancelled, store_path
from studio.core.jobs.folders import store_folder
from studio.core.model.graphs import all_graphs
from studio.core.model.io.integrity import DamagedTensor
from studio.core.model.io.weight_files import WeightFile

LARGE_TENSOR_BYTES = 4096  # a tensor of this size or more is kept out of the skeleton
_MMAP_BYTES = 64 << 20  # larger tensors are memory-mapped, so that reading a part stays cheap
_COPY_BLOCK = 1 << 20


class StoredTensor(ir.ExternalTensor):
    """A range of bytes in a file. It is read anew on each `numpy()`, and holds neither memory nor a descriptor."""

    def __init__(
        self, file: WeightFile, offset: int, dtype: ir.DataType, shape: ir.Shape, name: str | None = None
    ) -> None:
        super().__init__(file.path, offset, None, dtype, shape=shape, name=name or "")
        self.file = file
        self._length = self.nbytes

    @property
    def location(self) -> str:
        return str(self.file.path)

    @property
    def path(self) -> str:
        return self.location

    def numpy(self) -> np.ndarray:
        if self.dtype.bitwidth < 8:
            packed = onnx.TensorProto(data_type=self.dtype, dims=self.shape.numpy(), raw_data=self.tobytes())
            return ir.serde.TensorProtoTensor(packed).numpy()
        with self._reading() as file:
            # Windows refuses to replace a file while any part of it is mapped.
            if self.nbytes >= _MMAP_BYTES and (os.name != "nt" or self.file.path.parent == store_folder()):
                return np.asarray(np.memmap(file, self.dtype.numpy(), "r", self.offset or 0, self.shape.numpy()))
            array = np.empty(self.shape.numpy(), self.dtype.numpy())
            file.readinto(array.reshape(-1).view(np.uint8).data)  # type: ignore[attr-defined]
            return array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.numpy(), dtype)

    def tobytes(self) -> bytes:
        return self.head(self.nbytes)

    def head(self, max_bytes: int) -> bytes:
        with self._reading() as file:
            return file.read(min(max_bytes, self.nbytes))

    def tofile(self, file: Any) -> None:
        with self._reading() as source:
            for start in range(0, self.nbytes, _COPY_BLOCK):
                check_cancelled()
                file.write(source.read(min(_COPY_BLOCK, self.nbytes - start)))

    @contextlib.contextmanager
    def _reading(self) -> Iterator[IO[bytes]]:
        with self.file.open() as file:
            if (self.offset or 0) + self.nbytes > os.fstat(file.fileno()).st_size:
                raise StudioError(
                    f"{self.file.path.name} is cut short: it ends before the weights {self.name!r} do.",
                    "Copy or download it again.",
                )
            file.seek(self.offset or 0)
            yield file


def store_array(array: np.ndarray, name: str | None = None) -> ir.TensorProtocol:
    """Make a tensor of `array`. A large one is written to the store and not kept in memory."""
    tensor = ir.tensor(np.asarray(array, order="C"), name=name)
    return _write_to_store([tensor])[0] if _is_large_in_memory(tensor) else tensor


def store_weights(model: ir.Model) -> None:
    """Moves the model's large tensors from memory into the store. What the model computes does not change."""
    large = list({id(tensor): tensor for tensor in all_tensors(model) if _is_large_in_memory(tensor)}.values())
    if large:
        stored = dict(zip(map(id, large), _write_to_store(large), strict=True))
        replace_tensors(model, lambda tensor: stored.get(id(tensor), tensor))


def _is_large_in_memory(tensor: ir.TensorProtocol) -> bool:
    is_plain = not isinstance(tensor, ir.ExternalTensor | DamagedTensor) and tensor.dtype != ir.DataType.STRING
    return is_plain and tensor.nbytes >= LARGE_TENSOR_BYTES


def _write_to_store(tensors: list[ir.TensorProtocol]) -> list[ir.TensorProtocol]:
    path, offsets = store_path(".weights"), []
    try:
        with path.open("wb") as file:
            for tensor in tensors:
                check_cancelled()
                file.write(bytes(-file.tell() % 64))
                offsets.append(file.tell())
                if isinstance(tensor, ir.Tensor):
                    tensor.tofile(file)
                else:
                    file.write(tensor.tobytes())
    except BaseException:
        path.unlink(missing_ok=True)
        raise
    stored = WeightFile.at(path)
    return [stored_like(stored, offset, tensor) for offset, tensor in zip(offsets, tensors, strict=True)]


def stored_like(file: WeightFile, offset: int, like: ir.TensorProtocol) -> ir.TensorProtocol:
    tensor = StoredTensor(file, offset, like.dtype, ir.Shape(like.shape.numpy()), like.name)
    tensor.doc_string = like.doc_string
    tensor.metadata_props.update(like.metadata_props)
    return tensor


def all_tensors(model: ir.Model) -> list[ir.TensorProtocol]:
    """Return the initializers and attribute tensors of every graph."""
    found: list[ir.TensorProtocol] = []

    def collect(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        found.append(tensor)
        return tensor

    replace_tensors(model, collect)
    return found


def stored_tensors(model: ir.Model) -> list[StoredTensor]:
    return [tensor for tensor in all_tensors(model) if isinstance(tensor, StoredTensor)]


def replace_tensors(model: ir.Model, replace: Callable[[ir.TensorProtocol], ir.TensorProtocol]) -> None:
    for graph in all_graphs(model):
        for value in graph.initializers.values():
            if value.const_value is not None:
                value.const_value = replace(value.const_value)
        for node in graph:
            for name, attribute in node.attributes.data.items():
                if attribute.type == ir.AttributeType.TENSOR and not attribute.is_ref():
                    if (tensor := replace(attribute.value)) is not attribute.value:
                        node.attributes[name] = ir.AttrTensor(name, tensor, doc_string=attribute.doc_string)
                elif attribute.type == ir.AttributeType.TENSORS and not attribute.is_ref():
                    tensors = [replace(tensor) for tensor in attribute.value]
                    if any(new is not old for new, old in zip(tensors, attribute.value, strict=True)):
                        node.attributes[name] = ir.AttrTensors(name, tensors, doc_string=attribute.doc_string)

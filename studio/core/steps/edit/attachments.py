"""Arrays and models that a step needs. The step keeps a snapshot, whatever happens to the file later."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import onnx_ir as ir
from pydantic_core import core_schema

from studio.core.jobs import atomic_write
from studio.core.model import WeightFile, open_model, save_model, store_array
from studio.core.steps.edit.arrays import read_array


class Attachment(ABC):
    suffix: ClassVar[str]
    holds: ClassVar[type[Any]]  # a script may give one of these in place of a file

    def __init__(self, title: str) -> None:
        self.title = title
        self._origin: WeightFile | None = None

    @classmethod
    def at(cls, path: Path | str) -> Self:
        origin = WeightFile.at(Path(path))
        attachment = cls._read(Path(path))
        attachment._origin = origin
        return attachment

    @property
    def unchanged_file(self) -> Path | None:
        """The file that it was read from, if that is still as it was."""
        origin = self._origin
        return origin.path if origin is not None and WeightFile.at(origin.path) is origin else None

    @classmethod
    @abstractmethod
    def _read(cls, path: Path) -> Self: ...

    @abstractmethod
    def write(self, path: Path) -> None: ...

    def __str__(self) -> str:
        return self.title

    @classmethod
    def _validate(cls, value: Any) -> Self:
        if isinstance(value, cls):
            return value
        if isinstance(value, cls.holds):
            return cls(value)
        if isinstance(value, str | Path):
            return cls.at(value)
        raise ValueError("it should be the name of a file")

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> core_schema.CoreSchema:
        as_text = core_schema.to_string_ser_schema(when_used="json")
        return core_schema.no_info_plain_validator_function(cls._validate, serialization=as_text)


class ArrayFile(Attachment):
    suffix, holds = ".npy", np.ndarray

    def __init__(self, array: np.ndarray, title: str = "array") -> None:
        super().__init__(title)
        self.tensor = store_array(np.array(array) if array.nbytes < 1 << 20 else array)

    @classmethod
    def _read(cls, path: Path) -> Self:
        return cls(read_array(path), path.name)

    def write(self, path: Path) -> None:
        with atomic_write(path) as partial:
            np.save(partial, self.tensor.numpy())


class ModelFile(Attachment):
    suffix, holds = ".onnx", ir.Model

    def __init__(self, model: ir.Model, title: str = "model") -> None:
        """`model` must not be changed afterwards."""
        super().__init__(title)
        self.model = model

    @classmethod
    def _read(cls, path: Path) -> Self:
        return cls(open_model(path), path.name)

    def write(self, path: Path) -> None:
        save_model(self.model, path)

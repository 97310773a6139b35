"""Options are declared once. The form, the flags, the recipe entry and the reference page come from the declaration.

class ResizeOptions(Options):
    out: Annotated[Path, Flag("-o"), FilePicker("save", "ONNX (*.onnx)")] = Field(title="Save as", description="...")
    limit: Annotated[int, Advanced()] = Field(8, ge=1, title="Limit", description="...")
"""

import os
import re
import types
import typing
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError
from pydantic.fields import FieldInfo

from studio.core.jobs.errors import StudioError

M = TypeVar("M")


class Options(BaseModel):
    """Base of every options class. Values that do not fit raise `StudioError`."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, protected_namespaces=())

    def __init__(self, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise _validation_error(type(self), error) from error
        _check_overwrites(self)

    def replace(self, **changes: Any) -> Self:
        return type(self)(**{**self.given(), **changes})

    def given(self) -> dict[str, Any]:
        """Return the values that were set explicitly, without the defaults."""
        return {name: value for name, value in self if name in self.model_fields_set}

    @classmethod
    def from_options(cls, other: "Options") -> Self:
        """Build these options from the values set in `other` for fields of the same names."""
        return cls(**{name: value for name, value in other.given().items() if name in cls.model_fields})


class Flag:
    """The field's flags, where `--field-name` is not wanted or not enough. A long one replaces the default."""

    def __init__(self, *names: str) -> None:
        self.names = names


class Positional:
    """Given on the command line without a flag."""


class Advanced:
    """Rarely needed, and so folded away in forms."""


class Hidden:
    """Left out of forms, because the window supplies it."""


class RunsCode:
    """Setting it runs a program or code of the user's choice, so a recipe that sets it asks first."""


@dataclass(frozen=True)
class FilePicker:
    """A path, chosen with a file dialog. "either" takes a file or a folder."""

    mode: Literal["open", "save", "folder", "either"] = "open"
    filter: str = ""


@dataclass(frozen=True)
class RefersTo:
    """The name of something in the model, which a form offers to choose from."""

    kind: Literal["node", "value", "input", "output", "initializer", "operator"]


class ChoiceLabels:
    """What a form shows for each of a field's choices."""

    def __init__(self, labels: dict[Any, str]) -> None:
        self.labels = labels


def _split_numbers(value: Any) -> Any:
    return [word for word in re.split(r"[\s,;()\[\]]+", value) if word] if isinstance(value, str) else value


# Typed as one piece of text, "0.5, 0.5, 0.5"; a `list` is a repeated flag instead.
Numbers = Annotated[tuple[float, ...], BeforeValidator(_split_numbers)]
Integers = Annotated[tuple[int, ...], BeforeValidator(_split_numbers)]


def find_marker(field: FieldInfo, kind: type[M]) -> M | None:
    return next((entry for entry in field.metadata if isinstance(entry, kind)), None)


def union_members(annotation: Any) -> list[Any]:
    """Return the members of a union annotation, without None and without `Annotated`."""
    origin = typing.get_origin(annotation)
    if origin is Annotated:
        return union_members(typing.get_args(annotation)[0])
    if origin in (typing.Union, types.UnionType):
        return [kind for member in typing.get_args(annotation) for kind in union_members(member)]
    return [] if annotation is type(None) else [annotation]


def choices(field: FieldInfo) -> tuple[Any, ...]:
    """Return the allowed values of a Literal field, or of a list of Literals."""
    kinds = union_members(field.annotation)
    if is_list(field):
        kinds = union_members(typing.get_args(kinds[0])[0])
    return typing.get_args(kinds[0]) if len(kinds) == 1 and typing.get_origin(kinds[0]) is Literal else ()


def is_list(field: FieldInfo) -> bool:
    return [typing.get_origin(kind) for kind in union_members(field.annotation)] == [list]


def own_fields_first(options: type[Options]) -> dict[str, FieldInfo]:
    """Return the class's own fields, then those of its bases."""
    names = [name for base in options.__mro__ for name in vars(base).get("__annotations__", {})]
    return {name: options.model_fields[name] for name in names if name in options.model_fields}


def _check_overwrites(options: Options) -> None:
    """Refuse an output that would overwrite an input or a file of another kind. Only ONNX is saved in place."""
    paths = [
        (name, path)
        for name, value in options
        for path in (value if isinstance(value, list) else [value])
        if isinstance(path, str | Path)
    ]
    for name, target in paths:
        picker = find_marker(type(options).model_fields[name], FilePicker) if isinstance(target, Path) else None
        if not (picker and picker.mode == "save" and os.path.isfile(target)):
            continue
        file, suffixes = Path(target), re.findall(r"\*(\.\w+)", picker.filter)
        is_input = any(other != name and os.path.isfile(path) and file.samefile(path) for other, path in paths)
        if is_input and file.suffix.lower() != ".onnx":
            raise StudioError(f"{file.name} is what this job reads, and would be lost.", "Save under another name.")
        if suffixes and file.suffix and file.suffix.lower() not in suffixes:
            raise StudioError(
                f"{file.name} is another kind of file, and would be lost.",
                f"Save under a name that ends in {suffixes[0]}.",
            )


def _validation_error(options: type[Options], error: ValidationError) -> StudioError:
    problem = error.errors()[0]
    reason = problem["msg"].removeprefix("Value error, ").rstrip(".")
    if not problem["loc"]:
        return StudioError(f"{reason}.")
    name = str(problem["loc"][0])
    if name not in options.model_fields:
        return StudioError(
            f"There is no option called {name!r}.", f"The options are: {', '.join(options.model_fields)}."
        )
    title = options.model_fields[name].title or name
    if problem["type"] == "missing":
        return StudioError(f"{title} ({name}) is needed.", options.model_fields[name].description or "")
    reason = reason.replace("Input should", "it should")
    return StudioError(f"{title} ({name}) cannot be {str(problem['input'])[:80]!r}: {reason}.")

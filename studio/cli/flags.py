"""Flags, generated from an options class."""

import argparse
from typing import Any, NoReturn

from pydantic.fields import FieldInfo

from studio.core.jobs import StudioError
from studio.core.jobs.options import (
    Advanced,
    Flag,
    Options,
    Positional,
    choices,
    find_marker,
    is_list,
    own_fields_first,
    union_members,
)

_FURTHER = "further options"


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise StudioError(f"{message[0].upper()}{message[1:]}.", f"See {self.prog} --help.")


def flag_names(name: str, field: FieldInfo) -> list[str]:
    named = list(flag.names) if (flag := find_marker(field, Flag)) else []
    return named if any(flag.startswith("--") for flag in named) else [*named, f"--{name.replace('_', '-')}"]


def sections(options: type[Options]) -> dict[str, str]:
    """The heading of each field that is declared by a class with a `section`."""
    bases = [vars(base) for base in options.__mro__ if "section" in vars(base)]
    return {name: base["section"] for base in bases for name in base["__annotations__"]}


def make_parser(command: str, summary: str, options: type[Options]) -> Parser:
    parser = Parser(
        prog=f"model-studio {command}", description=summary, argument_default=argparse.SUPPRESS, allow_abbrev=False
    )
    section_of = sections(options)
    groups = {title: parser.add_argument_group(title) for title in dict.fromkeys([_FURTHER, *section_of.values()])}
    fields = own_fields_first(options)
    for name, field in options.model_fields.items():
        if find_marker(field, Positional):
            count = ("+" if field.is_required() else "*") if is_list(field) else None if field.is_required() else "?"
            parser.add_argument(name, nargs=count, metavar=name.upper(), help=_help(field))
            del fields[name]
    for name, field in fields.items():
        section = section_of.get(name, _FURTHER if find_marker(field, Advanced) is not None else "")
        group = groups.get(section, parser)
        group.add_argument(*flag_names(name, field), dest=name, help=_help(field), **_kind(name, field))
    return parser


def parse(parser: Parser, options: type[Options], words: list[str]) -> Options:
    return options(**vars(parser.parse_intermixed_args([_with_hyphens(word) for word in words])))


def _with_hyphens(word: str) -> str:
    flag, equals, value = word.partition("=")
    return flag.replace("_", "-") + equals + value if word.startswith("--") else word


def _kind(name: str, field: FieldInfo) -> dict[str, Any]:
    if union_members(field.annotation) == [bool]:
        return {"action": "store_true" if field.default is False else argparse.BooleanOptionalAction}
    kind: dict[str, Any] = {"action": "append" if is_list(field) else "store", "required": field.is_required()}
    if allowed := {str(choice).lower(): choice for choice in choices(field)}:
        return {
            **kind,
            "type": lambda word: allowed.get(word.lower(), word),
            "metavar": "|".join(map(str, choices(field))),
        }
    return {**kind, "metavar": flag_names(name, field)[-1].lstrip("-").upper()}


def _help(field: FieldInfo) -> str:
    text = field.description or field.title or ""
    if not field.is_required() and field.default_factory is None and field.default not in (None, False, "", [], ()):
        text += f" Default: {field.default}."
    if is_list(field) and not find_marker(field, Positional):
        text += " Repeat it for each."
    return text.replace("%", "%%")

"""Writes docs/reference.md from the declarations of the formats, steps and commands."""

import re
from collections.abc import Collection, Iterator

from pydantic.fields import FieldInfo

from studio.cli.commands import COMMANDS
from studio.cli.flags import flag_names, sections
from studio.cli.running import command_module
from studio.core.backends.outcome import CheckOptions
from studio.core.data import SampleOptions
from studio.core.formats import all_formats
from studio.core.jobs.folders import MANUAL
from studio.core.jobs.options import Options, Positional, choices, find_marker, is_list, own_fields_first
from studio.core.steps import all_steps
from studio.core.workflows.convert import WRITERS
from studio.core.workflows.options import SourceOptions

PAGE = MANUAL / "reference.md"
_SHARED: dict[str, type[Options]] = {
    "Reading a model": SourceOptions,
    "Test data": SampleOptions,
    "The check": CheckOptions,
}
_EFFECTS = {
    "preserves": "Keeps the results.",
    "loses precision": "Loses precision.",
    "changes": "May change the results.",
}

_OPENING = """\
# Reference

[Formats](#formats), [steps](#steps) and [commands](#commands). `python -m installer.tools.make_reference` writes this
page from the code.
"""
_ON_STEPS = """\
## Steps

A step is written in a [recipe](recipes.md) as `{"step": "change-opset", "opset": 11}`, after `--step` as
`"change-opset opset=11"`, and in Python as `step_named("change-opset")(opset=11)`.
"""
_ON_COMMANDS = """\
## Commands

`model-studio [FILE...]` opens the window; with `--screenshot OUT.png` it saves a picture of it and quits.

Flags may be spelled with `-` or `_`. For a format of two files, name either one or both. The exit status is 0 when the
job is done, 1 when the verdict is `different`, and 2 when the input or the options cannot be used.
"""


def reference() -> str:
    return "\n".join([_OPENING, *_formats(), _ON_STEPS, *_steps(), _ON_COMMANDS, *_commands()])


def _formats() -> Iterator[str]:
    yield "## Formats\n"
    for known in all_formats():
        yield f"### {known.title}\n\nFiles: {_code(known.suffixes)}.\n"
        if operators := known.operators():
            yield f"Operators that are read: {_code(operators)}.\n"
        if known.name in WRITERS:
            yield from _written(WRITERS[known.name].operators())
    for name in sorted(WRITERS.keys() - {known.name for known in all_formats()}):
        yield f"### {WRITERS[name].title}\n"
        yield from _written(WRITERS[name].operators())


def _written(operators: list[str]) -> list[str]:
    return [f"ONNX operators that are written: {_code(operators)}.\n"] if operators else []


def _steps() -> Iterator[str]:
    for step in all_steps().values():
        yield f"### {step.id}\n\n{_text(step.description())} {_EFFECTS[step.effect]}\n"
        yield from _table({f"`{name}`": field for name, field in own_fields_first(step).items()})


def _commands() -> Iterator[str]:
    for command, summary in COMMANDS.items():
        options = command_module(command).Arguments
        shared = {title: base for title, base in _SHARED.items() if issubclass(options, base)}
        yield f"### model-studio {command}\n\n{summary}\n"
        section_of = sections(options)
        yield from _flags(options, {*section_of, *(name for base in shared.values() for name in _flagged(base))})
        for section in dict.fromkeys(section_of.values()):
            yield f"For {section}:\n"
            yield from _flags(options, [name for name in options.model_fields if section_of.get(name) != section])
        if shared:
            links = (f"[{title.lower()}](#{title.lower().replace(' ', '-')})" for title in shared)
            yield f"It also takes the flags for {', '.join(links)}.\n"
    for title, base in _SHARED.items():
        yield f"### {title}\n"
        yield from _flags(base, base.model_fields.keys() - _flagged(base))


def _flagged(options: type[Options]) -> set[str]:
    return {name for name, field in options.model_fields.items() if not find_marker(field, Positional)}


def _flags(options: type[Options], without: Collection[str]) -> Iterator[str]:
    return _table(
        {
            _code([name.upper()] if find_marker(field, Positional) else flag_names(name, field)): field
            for name, field in own_fields_first(options).items()
            if name not in without
        }
    )


def _table(fields: dict[str, FieldInfo]) -> Iterator[str]:
    if fields:
        rows = (f"| {name} | {_meaning(field)} |\n" for name, field in fields.items())
        yield "".join(["| Option | Meaning |\n| --- | --- |\n", *rows])


def _meaning(field: FieldInfo) -> str:
    sentences = [_text(field.description or f"{field.title}.")]
    if allowed := choices(field):
        sentences.append(f"{'Any' if is_list(field) else 'One'} of {_code(allowed)}.")
    elif is_list(field):
        sentences.append("There may be several.")
    if field.is_required():
        sentences.append("Required.")
    elif isinstance(field.default, str | int | float) and field.default:
        sentences.append(f"Default: `{field.default}`.")
    return " ".join(sentences)


def _code(words: Collection[object]) -> str:
    return ", ".join(f"`{word}`" for word in words)


def _text(plain: str) -> str:
    return re.sub(r"([|<*])", r"\\\1", plain)


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")

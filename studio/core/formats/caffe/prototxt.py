"""Protobuf's text format, read without a schema, since every fork of Caffe has fields of its own."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn, TypeVar

from studio.core.formats.caffe_mxnet.network import read_description
from studio.core.jobs import StudioError
from studio.core.model.builder import InvalidNode

T = TypeVar("T")

MAX_DEPTH = 32
_TOKEN = re.compile(
    r"""(?:\s|\ufeff|\#[^\n]*|//[^\n]*)*+
    (?: (?P<quoted>"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+') | (?P<word>[\w.+-]+) | (?P<mark>.) | (?P<end>\Z) )""",
    re.VERBOSE,
)
_ESCAPE = re.compile(rb"\\(?:([0-3][0-7]{2}|[0-7]{1,2})|x([0-9a-fA-F]{1,2})|(.))")
_CLOSERS = {"{": "}", "<": ">"}
_BOOLS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}


@dataclass
class Message:
    """A parsed message: each field is a list of strings or messages. It records which fields were read."""

    fields: "dict[str, list[str | Message]]" = field(default_factory=dict)
    read_keys: set[str] = field(default_factory=set, init=False, compare=False)

    def __contains__(self, key: str) -> bool:
        self.read_keys.add(key)
        return bool(self.fields.get(key))

    def texts(self, key: str) -> list[str]:
        return self._all(key, str, "a value")

    def children(self, key: str) -> "list[Message]":
        return self._all(key, Message, "a block in braces")

    def child(self, key: str) -> "Message":
        found = self.children(key)
        return found[-1] if found else Message()

    def text(self, key: str, default: str = "") -> str:
        return self.texts(key)[-1] if key in self else default

    def numbers(self, key: str) -> list[float]:
        try:
            return [float(text if "inf" in text.lower() else text.rstrip("fF")) for text in self.texts(key)]
        except ValueError:
            raise _invalid_setting(key, "a number", self.texts(key)) from None

    def integers(self, key: str) -> list[int]:
        numbers = self.numbers(key)
        if not all(number.is_integer() and abs(number) < 2**32 for number in numbers):
            raise _invalid_setting(key, "a whole number", self.texts(key))
        return [int(number) for number in numbers]

    def number(self, key: str, default: float | None = None) -> float:
        return _last(key, self.numbers(key), default)

    def integer(self, key: str, default: int | None = None) -> int:
        return _last(key, self.integers(key), default)

    def flag(self, key: str, default: bool = False) -> bool:
        text = self.text(key, str(default)).lower()
        if text not in _BOOLS:
            raise _invalid_setting(key, "true or false", [text])
        return _BOOLS[text]

    def choice(self, key: str, names: Sequence[str], default: str, first: int = 0) -> str:
        """Read an enum, given by its name or by its number."""
        text = self.text(key, default).upper()
        text = {str(number): name for number, name in enumerate(names, first)}.get(text, text)
        if text not in names:
            raise _invalid_setting(key, " or ".join(names), [text])
        return text

    def __str__(self) -> str:
        return " ".join(
            f"{key} {{ {value} }}" if isinstance(value, Message) else f"{key}: {value}"
            for key, values in self.fields.items()
            for value in values
        )

    def _all(self, key: str, kind: type[T], expected: str) -> list[T]:
        values = self.fields[key] if key in self else []
        found: list[T] = [value for value in values if isinstance(value, kind)]
        if len(found) != len(values):
            raise _invalid_setting(key, expected, [str(value) for value in values])
        return found


def _last(key: str, values: list[T], default: T | None) -> T:
    if values:
        return values[-1]
    if default is None:
        raise InvalidNode(f"Its setting {key} is missing.", "Add it to the prototxt.")
    return default


def _invalid_setting(key: str, expected: str, found: Sequence[str]) -> InvalidNode:
    return InvalidNode(f"The setting {key} should be {expected}, not {', '.join(found)[:60]}.", "Correct the prototxt.")


def read_prototxt(path: Path) -> Message:
    return parse(read_description(path), path.name)


def parse(text: str, title: str = "The text") -> Message:
    return _Parser(text, title).message("", 0)


class _Parser:
    def __init__(self, text: str, title: str) -> None:
        self._text, self._title = text, title
        self._tokens: Iterator[re.Match[str]] = _TOKEN.finditer(text)
        self._kind = self._token = ""
        self._advance()

    def message(self, closer: str, depth: int) -> Message:
        if depth > MAX_DEPTH:
            self._fail(f"no more than {MAX_DEPTH} levels of braces")
        message = Message()
        while not (self._take(closer) if closer else self._kind == "end"):
            if self._kind != "word":
                self._fail(f"a field's name or {closer}" if closer else "a field's name")
            key = self._advance()
            if not self._take(":") and self._token not in ("{", "<", "["):
                self._fail(f"a colon after {key[:40]}")
            message.fields.setdefault(key, []).extend(self._values(depth))
            if not self._take(","):
                self._take(";")
        return message

    def _values(self, depth: int) -> list[str | Message]:
        if not self._take("["):
            return [self._value(depth)]
        values = []
        while not self._take("]"):
            values.append(self._value(depth))
            self._take(",")
        return values

    def _value(self, depth: int) -> str | Message:
        if self._token in _CLOSERS:
            return self.message(_CLOSERS[self._advance()], depth + 1)
        if self._kind == "word":
            return self._advance()
        if self._kind != "quoted":
            self._fail("a value")
        parts = []
        while self._kind == "quoted":
            parts.append(self._advance()[1:-1])
        return _ESCAPE.sub(_unescaped, "".join(parts).encode()).decode(errors="replace")

    def _advance(self) -> str:
        previous, self._match = self._token, next(self._tokens)
        self._kind = self._match.lastgroup or "end"
        self._token = self._match[self._kind]
        return previous

    def _take(self, mark: str) -> bool:
        return self._token == mark and bool(self._advance())

    def _fail(self, expected: str) -> NoReturn:
        line = self._text.count("\n", 0, self._match.start(self._kind)) + 1
        found = "the end of the file" if self._kind == "end" else repr(self._token[:40])
        raise StudioError(
            f"{self._title} is not a valid prototxt: line {line} has {found} where {expected} should be.",
            "Correct that line, or copy or download the file again.",
        )


def _unescaped(match: re.Match[bytes]) -> bytes:
    octal, hexadecimal, letter = match.groups()
    if letter:
        return {b"n": b"\n", b"t": b"\t", b"r": b"\r"}.get(letter, letter)
    return bytes([int(octal, 8) if octal else int(hexadecimal, 16)])

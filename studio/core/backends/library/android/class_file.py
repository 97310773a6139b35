"""Writes a Java class file, as chapter 4 of the JVM specification has it. Its methods are native or have no branch."""

import struct
from collections.abc import Sequence

PUBLIC, PRIVATE, STATIC, FINAL, SYNCHRONIZED, NATIVE = 0x1, 0x2, 0x8, 0x10, 0x20, 0x100
_SUPER, _JAVA_8, _MAX_STACK = 0x20, 52, 2
_UTF8, _INTEGER, _CLASS, _STRING, _METHOD, _NAME_AND_TYPE = 1, 3, 7, 8, 10, 12

LOAD_THIS, LOAD_FIRST_INT, PUSH_ZERO, RETURN = b"\x2a", b"\x1b", b"\x03", b"\xb1"
_PUSH_CONSTANT, _INVOKE_SPECIAL, _INVOKE_STATIC = b"\x13", b"\xb7", b"\xb8"


def _shorts(*numbers: int) -> bytes:
    return struct.pack(f">{len(numbers)}H", *numbers)


def _table(entries: Sequence[bytes]) -> bytes:
    return _shorts(len(entries)) + b"".join(entries)


class ClassFile:
    """A public final class. Names are in ASCII, and in the JVM's own form, as in java/lang/Object."""

    def __init__(self, name: str, interfaces: Sequence[str] = ()) -> None:
        self.name, self._interfaces = name, interfaces
        self._pool: dict[bytes, int] = {}
        self._fields: list[bytes] = []
        self._methods: list[bytes] = []
        self._attributes: list[bytes] = []

    def add_field(self, flags: int, name: str, descriptor: str, constant: int | None = None) -> None:
        numbers = [] if constant is None else [self._constant(_INTEGER, struct.pack(">i", constant))]
        attributes = [self._attribute("ConstantValue", _shorts(number)) for number in numbers]
        self._fields.append(self._member(flags, name, descriptor, attributes))

    def add_method(self, flags: int, name: str, descriptor: str, parameters: Sequence[str], code: bytes = b"") -> None:
        named = b"".join(_shorts(self._text(parameter), 0) for parameter in parameters)
        attributes = [self._attribute("MethodParameters", bytes([len(parameters)]) + named)] * bool(parameters)
        if code:
            sizes = _shorts(_MAX_STACK, 1 + len(parameters)) + struct.pack(">I", len(code))
            attributes.append(self._attribute("Code", sizes + code + _table([]) + _table([])))
        self._methods.append(self._member(flags, name, descriptor, attributes))

    def declare_nested(self, name: str) -> None:
        """Both the outer class and the nested one must."""
        outer, _, simple = name.rpartition("$")
        entry = _shorts(self._class(name), self._class(outer), self._text(simple), PUBLIC | STATIC | FINAL)
        self._attributes.append(self._attribute("InnerClasses", _table([entry])))

    def push_string(self, text: str) -> bytes:
        return _PUSH_CONSTANT + _shorts(self._constant(_STRING, _shorts(self._text(text))))

    def call(self, owner: str, name: str, descriptor: str, is_static: bool = False) -> bytes:
        """Of a static method, a private one or a constructor."""
        signature = self._constant(_NAME_AND_TYPE, _shorts(self._text(name), self._text(descriptor)))
        method = self._constant(_METHOD, _shorts(self._class(owner), signature))
        return (_INVOKE_STATIC if is_static else _INVOKE_SPECIAL) + _shorts(method)

    def to_bytes(self) -> bytes:
        heading = _shorts(PUBLIC | FINAL | _SUPER, self._class(self.name), self._class("java/lang/Object"))
        interfaces = [_shorts(self._class(name)) for name in self._interfaces]
        tables = b"".join(map(_table, (interfaces, self._fields, self._methods, self._attributes)))
        pool = _shorts(len(self._pool) + 1) + b"".join(self._pool)
        return b"\xca\xfe\xba\xbe" + _shorts(0, _JAVA_8) + pool + heading + tables

    def _constant(self, tag: int, contents: bytes) -> int:
        return self._pool.setdefault(bytes([tag]) + contents, len(self._pool) + 1)

    def _text(self, text: str) -> int:
        return self._constant(_UTF8, _shorts(len(text)) + text.encode("ascii"))

    def _class(self, name: str) -> int:
        return self._constant(_CLASS, _shorts(self._text(name)))

    def _attribute(self, name: str, contents: bytes) -> bytes:
        return _shorts(self._text(name)) + struct.pack(">I", len(contents)) + contents

    def _member(self, flags: int, name: str, descriptor: str, attributes: Sequence[bytes]) -> bytes:
        return _shorts(flags, self._text(name), self._text(descriptor)) + _table(attributes)

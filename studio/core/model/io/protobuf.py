"""Just enough of the protobuf wire format to step over a large field without reading it."""

from collections.abc import Iterator
from typing import IO, NamedTuple

VARINT, FIXED64, BYTES, FIXED32 = 0, 1, 2, 5
_WINDOW = 1 << 14
_MAX_HEADER_BYTES = 20


class MalformedMessage(ValueError):
    """The bytes are not a protobuf message."""


class TruncatedMessage(MalformedMessage):
    """A field runs past the end of its message."""


class Field(NamedTuple):
    number: int
    wire_type: int
    start: int  # offset of the key
    body: int  # offset of the contents
    end: int


class Reader:
    """Reads through a small buffer. Unlike mmap, that holds no pages and survives the file shrinking."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def read(self, start: int, end: int) -> bytes:
        self._file.seek(start)
        return self._file.read(end - start)

    def fields(self, position: int, end: int) -> Iterator[Field]:
        window, origin = b"", position
        while position < end:
            if position + _MAX_HEADER_BYTES > origin + len(window):
                window, origin = self.read(position, position + _WINDOW), position
            key, at = read_varint(window, position - origin)
            wire_type = key & 7
            if wire_type == BYTES:
                length, at = read_varint(window, at)
            elif wire_type == VARINT:
                length = read_varint(window, at)[1] - at
            elif wire_type in (FIXED32, FIXED64):
                length = 4 if wire_type == FIXED32 else 8
            else:
                raise MalformedMessage(f"no field can start at byte {position}")
            body = origin + at
            if key < 8:
                raise MalformedMessage(f"no field can start at byte {position}")
            if body + length > end:
                raise TruncatedMessage(f"the field at byte {position} runs past the end")
            yield Field(key >> 3, wire_type, position, body, body + length)
            position = body + length


def read_varint(data: bytes, position: int) -> tuple[int, int]:
    """Return the number at `position`, and the position after it."""
    number = 0
    for shift in range(0, 70, 7):
        if position >= len(data):
            raise TruncatedMessage("it ends in the middle of a number")
        byte = data[position]
        position += 1
        number |= (byte & 0x7F) << shift
        if byte < 0x80:
            return number, position
    raise MalformedMessage("a number is too long")


def varint(number: int) -> bytes:
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def field_header(number: int, length: int) -> bytes:
    return varint(number << 3 | BYTES) + varint(length)

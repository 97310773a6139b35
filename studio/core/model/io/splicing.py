"""Rewrites the tensors inside a serialized ONNX model, and copies every other byte as it is."""

from collections.abc import Callable

from studio.core.model.io.protobuf import BYTES, Field, MalformedMessage, Reader, field_header
from studio.core.model.io.tensors import StoredTensor

MAX_NESTING = 100  # protobuf's own limit; about 30 levels of If and Loop

Piece = bytes | StoredTensor

# The fields of each kind of message through which a tensor can be reached.
_ROUTES: dict[str, dict[int, str]] = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph"},
}


def size_of(pieces: list[Piece]) -> int:
    return sum(len(piece) if isinstance(piece, bytes) else piece.nbytes for piece in pieces)


def splice(
    reader: Reader, size: int, should_visit: Callable[[Field], bool], rewrite: Callable[[Field], list[Piece]]
) -> list[Piece]:
    """Return the model's bytes, with `rewrite` applied to the tensors in the fields that pass `should_visit`."""

    def visit(kind: str, start: int, end: int, depth: int) -> list[Piece]:
        if depth > MAX_NESTING:
            raise MalformedMessage("its graphs are nested too deeply")
        pieces: list[Piece] = []
        routes, copied = _ROUTES[kind], start
        for field in reader.fields(start, end):
            if field.wire_type == BYTES and field.number in routes and should_visit(field):
                inner = routes[field.number]
                body = rewrite(field) if inner == "tensor" else visit(inner, field.body, field.end, depth + 1)
                pieces += [reader.read(copied, field.start), field_header(field.number, size_of(body)), *body]
                copied = field.end
        return [*pieces, reader.read(copied, end)]

    return visit("model", 0, size, 0)

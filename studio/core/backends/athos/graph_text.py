"""graphDef.mtdata and sizeInfo.mtdata.

Athos reads TensorFlow's text format with a parser of its own, which needs one field on each line, no blank line, and
every byte of a tensor as an octal escape.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from studio.core.backends.athos.program import Node, Shape

Fields = list[tuple[str, Any]]  # a value is the text of a scalar, or the fields of a message

_TYPES = {"float32": "DT_FLOAT", "int32": "DT_INT32", "int64": "DT_INT64"}
_SOURCES = ("Placeholder", "VariableV2", "Const")
_MAX_DEPTH = 8


def size_text(nodes: Sequence[Node]) -> str:
    return "".join(f"{node.name} {''.join(f'{size} ' for size in node.shape)}\n" for node in nodes)


def graph_text(nodes: Sequence[Node]) -> str:
    return "".join(_lines([*(("node", _node_fields(node)) for node in nodes), ("library", [])], ""))


def _lines(fields: Fields, indent: str) -> Iterator[str]:
    for name, value in fields:
        if isinstance(value, list):
            yield f"{indent}{name} {{\n"
            yield from _lines(value, f"{indent}  ")
            yield f"{indent}}}\n"
        else:
            yield f"{indent}{name}: {value}\n"


def _node_fields(node: Node) -> Fields:
    values = {name: _setting_field(setting) for name, setting in node.settings.items()}
    if node.op not in _SOURCES:
        values["T"] = "type", _TYPES[node.inputs[0].dtype]
    elif node.op == "Const":
        values |= {"dtype": ("type", _TYPES[node.dtype]), "value": ("tensor", _tensor_fields(node))}
    else:
        values |= {"dtype": ("type", _TYPES[node.dtype]), "shape": ("shape", _shape_fields(node.shape))}
    if node.op == "Slice":
        values["Index"] = "type", _TYPES["int32"]
    return [
        ("name", f'"{node.name}"'),
        ("op", f'"{node.op}"'),
        *(("input", f'"{source.name}"') for source in node.inputs),
        *(("attr", [("key", f'"{name}"'), ("value", [values[name]])]) for name in sorted(values)),
    ]


def _setting_field(setting: object) -> tuple[str, Any]:
    if isinstance(setting, tuple):
        return "list", [("i", number) for number in setting]
    if isinstance(setting, bool):
        return "b", str(setting).lower()
    if isinstance(setting, str):
        return "s", f'"{setting}"'
    return "f" if isinstance(setting, float) else "i", setting


def _shape_fields(shape: Shape) -> Fields:
    return [("dim", [("size", size)]) for size in shape]


def _tensor_fields(node: Node) -> Fields:
    if node.shape:
        content = "tensor_content", '"' + "".join(f"\\{byte:03o}" for byte in node.array.astype("<i4").tobytes()) + '"'
    else:
        content = "float_val" if node.dtype == "float32" else "int_val", node.array.item()
    return [("dtype", _TYPES[node.dtype]), ("tensor_shape", _shape_fields(node.shape)), content]


def read_nodes(graph: str, sizes: str) -> list[Node]:
    """The reverse of `graph_text` and `size_text`. Other text raises ValueError, LookupError or TypeError."""
    shapes = {name: tuple(map(int, shape)) for name, *shape in filter(None, map(str.split, sizes.splitlines()))}
    nodes: dict[str, Node] = {}
    for fields in (fields for kind, fields in _parsed(graph) if kind == "node"):
        name, op = (dict(fields)[key].strip('"') for key in ("name", "op"))
        inputs = tuple(nodes[source.strip('"')] for key, source in fields if key == "input")
        node = nodes[name] = Node(name, op, inputs, shapes[name])
        node.dtype = "int64" if op == "ArgMax" else inputs[0].dtype if inputs else "float32"
        for attribute in (dict(attribute) for key, attribute in fields if key == "attr"):
            _read_attribute(node, attribute["key"].strip('"'), *attribute["value"][0])
    return list(nodes.values())


def _parsed(text: str) -> Fields:
    open_messages: list[Fields] = [[]]
    for line in filter(None, map(str.strip, text.splitlines())):
        if line == "}":
            open_messages.pop()
        elif line.endswith("{") and len(open_messages) < _MAX_DEPTH:
            fields: Fields = []
            open_messages[-1].append((line[:-1].strip(), fields))
            open_messages.append(fields)
        else:
            name, value = line.split(":", 1)
            open_messages[-1].append((name, value.strip()))
    (whole,) = open_messages
    return whole


def _read_attribute(node: Node, name: str, kind: str, value: Any) -> None:
    if kind == "list":
        node.settings[name] = tuple(int(number) for _, number in value)
    elif kind in ("s", "b", "i", "f"):
        readers = {"s": lambda text: text.strip('"'), "b": "true".__eq__, "i": int, "f": float}
        node.settings[name] = readers[kind](value)  # type: ignore[operator]
    elif kind == "tensor":
        form, content = value[-1]
        node.dtype = "float32" if form == "float_val" else "int32"
        if form == "tensor_content":
            data = bytes(int(byte, 8) for byte in re.findall(r"\\(\d{3})", content))
            node.value = np.frombuffer(data, "<i4").reshape(node.shape)
        else:
            node.value = np.array(content).astype(node.dtype)

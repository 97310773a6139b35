"""Parses a -symbol.json file, whose attributes are strings under "param" (0.8), "attr" (0.9) or "attrs" (1.x)."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from studio.core.formats.caffe_mxnet.network import read_description
from studio.core.jobs import StudioError
from studio.core.model.builder import InvalidNode

# Our metadata, stored on an input. MXNet keeps, and ignores, a setting that is named like this.
METADATA_KEY = "__model_studio__"

Entry = tuple[int, int]  # a node's index, and which of its outputs

_STRING_OR_COMMENT = re.compile(r'("(?:[^"\\\n]|\\.)*+")|(?://|#)[^\n]*|/\*(?:.*?\*/|.*)', re.DOTALL)
_STRING_OR_LAST_COMMA = re.compile(r'("(?:[^"\\\n]|\\.)*+")|,(?=\s*+[\]}])')


@dataclass
class SymbolNode:
    op: str  # "null" for an input or a weight
    name: str
    inputs: list[Entry]
    settings: dict[str, str]

    def __contains__(self, key: str) -> bool:
        return self.settings.get(key, "None").strip() not in ("None", "")

    def text(self, key: str, default: str | None = None) -> str:
        if key in self:
            return self.settings[key].strip()
        if default is None:
            raise InvalidNode(f"Its setting {key} is missing.", "Check that node in the file.")
        return default

    def number(self, key: str, default: float | None = None) -> float:
        return float(self.text(key, None if default is None else str(default)))

    def integer(self, key: str, default: int | None = None) -> int:
        return _parse_int(self.text(key, None if default is None else str(default)))

    def flag(self, key: str, default: bool = False) -> bool:
        if (text := self.text(key, str(default))).lower() not in ("true", "1", "false", "0"):
            raise _invalid_setting(key, "True or False", text)
        return text.lower() in ("true", "1")

    def choice(self, key: str, *words: str) -> str:
        """Read one of `words`; the first is the default."""
        if (text := self.text(key, words[0])) not in words:
            raise _invalid_setting(key, " or ".join(words), text)
        return text

    def dtype(self) -> np.dtype:
        """Read the dtype. Every floating-point type is computed as float32."""
        dtype = np.dtype(self.text("dtype", "float32"))
        return np.dtype(np.float32) if dtype.kind == "f" else dtype

    @property
    def output_count(self) -> int | None:
        """None for a node with a single output, whose name then has no number."""
        if self.op == "topk" and self.text("ret_typ", "") == "both":
            return 2
        return self.integer("num_outputs") if "num_outputs" in self and self.op != "null" else None

    def numbers(self, key: str) -> list[float]:
        return [float(word) for word in self._words(key)]

    def optional_integers(self, key: str) -> list[int | None]:
        return [None if word == "None" else _parse_int(word) for word in self._words(key)]

    def integers(self, key: str) -> list[int]:
        return [number for number in self.optional_integers(key) if number is not None]

    def _words(self, key: str) -> list[str]:
        return re.findall(r"[^\s,()\[\]]+", self.text(key, ""))


def _invalid_setting(key: str, expected: str, found: str) -> InvalidNode:
    return InvalidNode(f"Its setting {key} should be {expected}, not {found[:60]!r}.", "Correct that node in the file.")


def _parse_int(word: str) -> int:
    """Parse an integer. Python 2 wrote 3L, and arithmetic leaves 3.0."""
    number = int(word.rstrip("L").removesuffix(".0"))
    if abs(number) >= 1 << 63:
        raise ValueError(f"{word} is too large")
    return number


@dataclass
class Symbol:
    nodes: list[SymbolNode]
    heads: list[Entry]
    document: dict[str, Any]  # the file as it is, for MXNet itself


def read_symbol(path: Path) -> Symbol:
    text = _STRING_OR_COMMENT.sub(lambda match: match[1] or "\n" * match[0].count("\n"), read_description(path))
    advice = "Choose the -symbol.json that was saved with the weights, or copy or download it again."
    try:
        document = json.loads(_STRING_OR_LAST_COMMA.sub(r"\1", text))
        nodes = [_node(entry, index) for index, entry in enumerate(document["nodes"])]
        symbol = Symbol(nodes, _entries(document["heads"], len(nodes)), document)
    except json.JSONDecodeError as error:
        raise StudioError(f"{path.name} is not valid JSON: {error.msg} (line {error.lineno}).", advice) from error
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError) as error:
        raise StudioError(f"{path.name} is not an MXNet symbol, or is damaged.", advice, repr(error)) from error
    _add_batch_norm_statistics(symbol)
    return symbol


def _node(entry: dict[str, Any], index: int) -> SymbolNode:
    settings = {key: str(value) for block in ("attr", "param", "attrs") for key, value in entry.get(block, {}).items()}
    return SymbolNode(
        str(entry["op"]), str(entry["name"]) or f"node{index}", _entries(entry["inputs"], index), settings
    )


def _entries(written: list[list[int]], limit: int) -> list[Entry]:
    entries = [(int(entry[0]), int(entry[1])) for entry in written]
    if not all(0 <= index < limit and output >= 0 for index, output in entries):
        raise ValueError("a node reads one that does not come before it")
    return entries


def _add_batch_norm_statistics(symbol: Symbol) -> None:
    """Add the moving mean and variance, which before MXNet 0.9 were not listed among a BatchNorm's inputs."""
    for node in [node for node in symbol.nodes if "BatchNorm" in node.op and len(node.inputs) == 3]:
        for suffix in ("moving_mean", "moving_var"):
            node.inputs.append((len(symbol.nodes), 0))
            symbol.nodes.append(SymbolNode("null", f"{node.name}_{suffix}", [], {}))

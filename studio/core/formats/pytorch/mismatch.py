"""Explains why a checkpoint does not load into a network."""

import re
from collections import Counter
from typing import Literal, NamedTuple

from studio.core.formats.pytorch.checkpoint import Shapes
from studio.core.jobs import StudioError
from studio.core.model.specs import format_shape

HEADERS = ("Weight", "Problem", "In the file", "In the network", "Likely cause")
_PRINTED_ROWS = 12

Problem = Literal["missing", "unexpected", "wrong shape"]


class Mismatch(NamedTuple):
    key: str
    problem: Problem
    saved: str
    wanted: str
    cause: str


class WeightsMismatch(StudioError):
    """Its text ends with the first rows of the table; the window shows `rows` itself."""

    def __init__(self, title: str, network: str, rows: list[Mismatch]) -> None:
        counts = ", ".join(f"{count} {problem}" for problem, count in Counter(row.problem for row in rows).items())
        super().__init__(
            f"The weights in {title} do not fit {network} ({counts}).",
            "Choose the architecture and the arguments that they were trained with.",
            _as_table(rows),
        )
        self.rows = rows

    def __str__(self) -> str:
        more = f"\n… and {len(self.rows) - _PRINTED_ROWS} more" if len(self.rows) > _PRINTED_ROWS else ""
        return f"{super().__str__()}\n{_as_table(self.rows[:_PRINTED_ROWS])}{more}"


def explain_mismatch(saved: Shapes, wanted: Shapes, missing: list[str], unexpected: list[str]) -> list[Mismatch]:
    wrong = [key for key in wanted if key in saved and saved[key] != wanted[key]]
    renamed = _renamed({key: saved.get(key) for key in unexpected}, {key: wanted.get(key) for key in missing})
    unrelated = len(wanted) - len(missing) - len(wrong) < len(wanted) / 4
    weights = [key for key, shape in wanted.items() if len(shape) > 1 and key.endswith("weight")] or [""]
    first, last = _module(weights[0]), _module(weights[-1])

    def row(key: str, problem: Problem, cause: str) -> Mismatch:
        shapes = (format_shape(side[key]) if key in side else "" for side in (saved, wanted))
        return Mismatch(key, problem, next(shapes), next(shapes), cause)

    def shape_cause(key: str) -> str:
        axes = [axis for axis, (a, b) in enumerate(zip(saved[key], wanted[key], strict=False)) if a != b]
        if re.search(r"pos_|position", key):
            return "trained on inputs of another size; give that size as the input's shape"
        if _module(key) == last and axes == [0]:
            return f"trained for another number of classes; try num_classes={saved[key][0]}"
        if _module(key) == first and axes == [1]:
            return f"trained on {saved[key][1]} input channels"
        return "another architecture" if unrelated else "a wider or narrower variant"

    def unmatched_cause(key: str, side: str, default: str) -> str:
        if key in renamed:
            return f"renamed; {side} calls it {renamed[key]}"
        if key.endswith((".zero_point", ".scale")) and any(name.endswith(".zero_point") for name in unexpected):
            return "saved after quantizing; convert the float checkpoint"
        if "aux" in key.lower():
            return "an extra head for training; look for an argument such as aux_logits"
        return "another architecture" if unrelated else default

    def missing_cause(key: str) -> str:
        return "saved without its head" if _module(key) == last else "a layer that the file lacks"

    return [
        *(row(key, "wrong shape", shape_cause(key)) for key in wrong),
        *(row(key, "missing", unmatched_cause(key, "the file", missing_cause(key))) for key in missing),
        *(
            row(key, "unexpected", unmatched_cause(key, "the network", "a layer that the network lacks"))
            for key in unexpected
        ),
    ]


def _module(key: str) -> str:
    return key.rpartition(".")[0]


def _renamed(saved: dict[str, object], wanted: dict[str, object]) -> dict[str, str]:
    """Map renamed keys in both directions, if all the leftover keys pair off in order by shape and role."""
    roles = [[(key.rpartition(".")[2], shape) for key, shape in side.items()] for side in (saved, wanted)]
    pairs = dict(zip(saved, wanted, strict=True)) if roles[0] == roles[1] else {}
    return pairs | {new: old for old, new in pairs.items()}


def _as_table(rows: list[Mismatch]) -> str:
    lines = [HEADERS, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)

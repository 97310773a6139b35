"""The columns of a comparison's table, for the window, the terminal and the reports."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from studio.core.compare.metrics import DiffStats
from studio.core.compare.result import STATUS_WORDS, Row
from studio.core.model.specs import format_shape

Cell = str | float | None


@dataclass(frozen=True)
class Column:
    key: str
    title: str
    value: Callable[[Any], Cell]
    form: str = ""  # of a number
    tip: str = ""

    def text(self, row: Any) -> str:
        value = self.value(row)
        if value is None or isinstance(value, str):
            return value or ""
        return format(value, self.form).replace("e-0", "e-") if math.isfinite(value) else "∞" if value > 0 else "-∞"


def _stat(read: Callable[[DiffStats], Cell]) -> Callable[[Row], Cell]:
    return lambda row: read(row.stats) if row.stats else None


def _shapes(row: Row) -> str:
    shapes = [format_shape(shape) for shape in (row.shape_a, row.shape_b) if shape is not None]
    return " / ".join(dict.fromkeys(shapes))


def _counts(in_a: int, in_b: int) -> str:
    return f"{in_a:,} / {in_b:,}" if in_a or in_b else ""


COLUMNS = [
    Column(
        "depth", "#", lambda row: row.depth + 1 if row.kind != "output" else None, "d", "The place in A's running order"
    ),
    Column("status", "Result", lambda row: STATUS_WORDS[row.status]),
    Column("a", "In A", lambda row: row.a),
    Column("relative", "Relative error", _stat(lambda f: f.relative), ".2g", "The length of B − A over that of A"),
    Column(
        "own",
        "Own error",
        lambda row: row.own and row.own.relative,
        ".2g",
        "When both get the same input to this layer",
    ),
    Column("operator", "Kind", lambda row: row.operator),
    Column("mean", "Mean difference", _stat(lambda f: f.mean), ".2g"),
    Column("largest", "Largest difference", _stat(lambda f: f.largest), ".2g"),
    Column("cosine", "Cosine", _stat(lambda f: f.cosine), ".6f"),
    Column("snr", "SNR (dB)", _stat(lambda f: f.snr), ".1f", "Signal-to-noise ratio"),
    Column("nans", "NaN", _stat(lambda f: _counts(f.nans_a, f.nans_b)), tip="In A / in B"),
    Column("infinities", "Infinite", _stat(lambda f: _counts(f.infinities_a, f.infinities_b)), tip="In A / in B"),
    Column("shape", "Shape", _shapes),
    Column("b", "In B", lambda row: row.b),
    Column("paired_by", "Paired by", lambda row: row.paired_by),
    Column("reason", "Why", lambda row: row.reason),
]


def columns(*keys: str) -> list[Column]:
    return [next(column for column in COLUMNS if column.key == key) for key in keys]

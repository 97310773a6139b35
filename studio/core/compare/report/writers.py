"""A comparison as JSON, CSV and one self-contained web page."""

import csv
import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from studio.core.compare.report.columns import COLUMNS
from studio.core.compare.result import Comparison, Row
from studio.core.jobs import RESOURCES, StudioError, atomic_write
from studio.core.model.formatting import plural

SMALLEST_PLOTTED, LARGEST_PLOTTED = 1e-8, 10.0
PLOT_TICKS = [(0, "0"), (1e-6, "1e-6"), (1e-4, "1e-4"), (1e-2, "1%"), (1, "100%")]
_STAT_FIELDS = {
    "mean_difference": "mean",
    "largest_difference": "largest",
    "relative_error": "relative",
    "cosine": "cosine",
    "snr_db": "snr",
    **{name: name for name in ("nans_a", "nans_b", "infinities_a", "infinities_b")},
}


def as_data(comparison: Comparison) -> dict[str, Any]:
    """The comparison as JSON data. A statistic that is infinite or missing is None."""
    first, agreement = comparison.first_difference, comparison.agreement
    return {
        "verdict": comparison.verdict.kind,
        "sentence": comparison.verdict.sentence,
        "a": comparison.titles[0],
        "b": comparison.titles[1],
        "first_difference": first and _row_data(first),
        "samples": comparison.sample_count,
        "made_up": comparison.synthetic,
        "layers_compared_on": comparison.sample_key.name,
        "agreement": {what: agreement.share(what) for what in agreement.counts},
        "outputs": [_row_data(row) for row in comparison.outputs],
        "rows": [_row_data(row) for row in comparison.rows],
        "unpaired": {"a": comparison.unpaired_a, "b": comparison.unpaired_b},
        "differences": comparison.differences,
        "notes": comparison.notes,
    }


def as_json(comparison: Comparison) -> str:
    return json.dumps(as_data(comparison), indent=1, allow_nan=False)


def summary_lines(comparison: Comparison) -> list[str]:
    """The lines that follow the verdict."""
    lines = []
    if comparison.sample_count:
        data = "made-up values" if comparison.synthetic else plural(comparison.sample_count, "sample")
        lines.append(f"The outputs were compared on {data}.")
    if comparison.rows:
        counts = f"{plural(len(comparison.layers), 'layer')} and {plural(len(comparison.parameters), 'parameter')}"
        worst = (
            f", on {comparison.sample_key.name}, where the outputs differ most" if comparison.sample_count > 1 else ""
        )
        lines.append(f"{counts} were compared{worst}.")
    lines += comparison.differences
    if comparison.unpaired_a or comparison.unpaired_b:
        lines.append(f"Unpaired: {len(comparison.unpaired_a):,} in A, {len(comparison.unpaired_b):,} in B.")
    return [
        *lines,
        *([] if comparison.synthetic else [*comparison.agreement.sentences(), *_score_lines(comparison)]),
        *comparison.notes,
    ]


def _score_lines(comparison: Comparison) -> list[str]:
    if not comparison.scores or comparison.agreement.accuracy_a is not None:
        return []
    before, after = (
        f"{each.value:.2f} {each.unit}" if each.unit else f"{each.value:.1%}" for each in comparison.scores
    )
    return [f"On the labels, {comparison.scores[0].metric} goes from {before} to {after}."]


def refuse_unknown_kind(path: Path) -> None:
    if path.suffix.lower() not in _WRITERS:
        raise StudioError(f"A report cannot be written as {path.name}.", "End its name in .html, .csv or .json.")


def write_report(comparison: Comparison, path: Path) -> None:
    refuse_unknown_kind(path)
    with atomic_write(path) as partial:
        _WRITERS[path.suffix.lower()](comparison, partial)


def _row_data(row: Row) -> dict[str, Any]:
    stats = {key: getattr(row.stats, name, None) for key, name in _STAT_FIELDS.items()}
    stats["own_relative_error"] = row.own and row.own.relative
    return {
        "kind": row.kind,
        "tensor": row.a,
        "tensor_b": row.b,
        "node": row.node,
        "operator": row.operator,
        "status": row.status,
        "reason": row.reason,
        "paired_by": row.paired_by,
        "shape": row.shape_a,
        "shape_b": row.shape_b,
        **{key: value if value is not None and math.isfinite(value) else None for key, value in stats.items()},
    }


def _write_json(comparison: Comparison, path: Path) -> None:
    path.write_text(as_json(comparison), encoding="utf-8")


def _write_csv(comparison: Comparison, path: Path) -> None:
    rows = [*comparison.outputs, *comparison.rows]
    rows += [Row("layer", name, "") for name in comparison.unpaired_a]
    rows += [Row("layer", "", name) for name in comparison.unpaired_b]
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.DictWriter(file, list(_row_data(Row("layer", "", ""))))
        writer.writeheader()
        for row in rows:
            data = _row_data(row) | ({} if row.a and row.b else {"status": "unpaired"})
            writer.writerow({key: _csv_cell(cell) for key, cell in data.items()})


def _csv_cell(cell: object) -> object:
    if isinstance(cell, tuple):
        return "x".join(map(str, cell))
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell


def plotted(error: float) -> float:
    """The power of ten at which an error is drawn; those of zero and infinity lie on the plot's edges."""
    return math.log10(min(max(error, SMALLEST_PLOTTED), LARGEST_PLOTTED))


@dataclass(frozen=True)
class _Plot:
    rows: list[Row]
    left, right, top, bottom = 56, 985, 10, 210

    def x(self, row: Row) -> float:
        return round(self.left + 8 + (self.right - self.left - 16) * row.depth / max(self.rows[-1].depth, 1), 1)

    def y(self, error: float) -> float:
        lowest, highest = plotted(0), plotted(math.inf)
        return round(self.bottom - (self.bottom - self.top) * (plotted(error) - lowest) / (highest - lowest), 1)


def _write_html(comparison: Comparison, path: Path) -> None:
    import jinja2

    templates = jinja2.Environment(loader=jinja2.FileSystemLoader(RESOURCES / "templates"), autoescape=True)
    page = templates.get_template("comparison.html.j2").render(
        comparison=comparison, summary=summary_lines(comparison), columns=COLUMNS, plot_of=_Plot, ticks=PLOT_TICKS
    )
    path.write_text(page, encoding="utf-8")


_WRITERS = {".html": _write_html, ".htm": _write_html, ".csv": _write_csv, ".json": _write_json}

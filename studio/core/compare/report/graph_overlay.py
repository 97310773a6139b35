"""A comparison's findings by the names of one graph's tensors, for a canvas."""

import math
from typing import Literal

import onnx_ir as ir

from studio.core.compare.report.messages import percent_text
from studio.core.compare.result import Comparison
from studio.core.model.origins import origin_of

Side = Literal["a", "b"]
_PALEST = 1e-6


def tensor_names(model: ir.Model) -> dict[str, str]:
    """Map a layer's name in any engine (the model's own, or its source framework's) to the model's tensor name."""
    values = [value for node in model.graph for value in node.outputs if value.name]
    origins = {origin.name: value.name or "" for value in values if (origin := origin_of(value))}
    return origins | {value.name or "": value.name or "" for value in values}


def error_tints(
    comparison: Comparison, side: Side, names: dict[str, str]
) -> tuple[dict[str, float], tuple[str, str, str]]:
    """Each tensor's error on a log scale from 0 to 1, and the legend. Rounding error always stays pale."""
    errors = {names[name]: error for name, error in comparison.errors_by_tensor(side).items() if name in names}
    worst = min(max([1e-2, *errors.values()]), 1.0)
    tints = {name: math.log(max(error, _PALEST) / _PALEST, worst / _PALEST) for name, error in errors.items()}
    return tints, ("Relative error", percent_text(_PALEST), percent_text(worst))


def change_marks(comparison: Comparison, side: Side, names: dict[str, str], other: dict[str, str]) -> dict[str, str]:
    """Mark nodes as changed, added or removed. One in both graphs is never added or removed, even if unpaired."""
    lone, mark = (comparison.unpaired_a, "removed") if side == "a" else (comparison.unpaired_b, "added")
    lone = [name for name in lone if names.get(name) not in other]
    changed = [getattr(row, side) for row in comparison.layers if row.changed or row.status in ("causes", "differs")]
    marks = dict.fromkeys(changed, "changed") | dict.fromkeys(lone, mark)
    return {names[name]: marks[name] for name in names if name in marks}

"""A comparison's evidence, in figures."""

import math

from studio.core.compare.outputs import worst_error
from studio.core.compare.report.messages import percent_text
from studio.core.compare.result import Comparison
from studio.core.model.formatting import plural
from studio.core.tasks.metrics.base import Difference, figure_text

_LEAST_ERROR = 1e-4


def check_figures(comparison: Comparison) -> dict[str, str]:
    """By their captions."""
    figures: dict[str, str] = {}
    if not comparison.outputs:
        return figures
    if comparison.scores:
        before, after = comparison.scores
        figures[f"{before.metric}, from {figure_text(before.value, before.unit)}"] = figure_text(
            after.value, after.unit
        )
        if (ends := Difference.between(before, after).interval) and not before.unit:
            figures["Change, 95% sure"] = " to ".join(f"{100 * end:+.1f}" for end in ends)
    elif shares := comparison.agreement.shares_kept():
        figures["Answers kept"] = f"{math.floor(1000 * min(shares.values())) / 10:g}%"
    if math.isfinite(error := worst_error(comparison.outputs)):
        figures["Error of the outputs"] = percent_text(error) if error >= _LEAST_ERROR else f"< {_LEAST_ERROR:.2%}"
    data = "made-up values" if comparison.synthetic else plural(comparison.sample_count, "sample")
    return figures | {"Checked on": data}

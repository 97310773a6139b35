"""The figure of each class, as a table for the window, the terminal and the report."""

from typing import NamedTuple

from studio.core.compare.report.columns import Column
from studio.core.workflows.evaluate.result import Evaluation

_PER_CLASS = {"top-1": "Right", "recall at 1": "Right", "mean IoU": "IoU"}  # for every other metric: AP


class ClassRow(NamedTuple):
    name: str
    total: int
    values: list[float | None]  # of each model
    mistaken_for: str  # by the last model

    @property
    def change(self) -> float | None:
        first, last = self.values[0], self.values[-1]
        return None if first is None or last is None else last - first


def class_rows(evaluation: Evaluation) -> list[ClassRow]:
    """The worst class first; for two models, the one that lost most."""
    scores = [model.score for model in evaluation.models]
    values = [{each.name: each.value for each in score.classes} for score in scores]
    totals = {each.name: each.count for score in reversed(scores) for each in score.classes}
    rising = sorted(scores[-1].confusion, key=scores[-1].confusion.__getitem__)
    mistaken = {truth: answer for truth, answer in rising if truth != answer}
    rows = [
        ClassRow(name, n, [each.get(name) for each in values], mistaken.get(name, "")) for name, n in totals.items()
    ]
    return sorted(rows, key=lambda row: (row.change or 0, row.values[-1] or 0, -row.total))


def class_columns(evaluation: Evaluation) -> list[Column]:
    score = evaluation.score
    figure = _PER_CLASS.get(score.metric, "AP")
    columns = [
        Column("class", "Class", lambda row: row.name),
        Column("count", score.counted.capitalize(), lambda row: row.total, ",", "How many the data set has"),
    ]
    if evaluation.difference is None:
        columns.append(Column("value", figure, lambda row: row.values[0], ".1%"))
    else:
        columns += [
            Column("a", f"{figure}, A", lambda row: row.values[0], ".1%"),
            Column("b", f"{figure}, B", lambda row: row.values[1], ".1%"),
            Column("change", "Change", lambda row: row.change and 100 * row.change, "+.1f", "B minus A, in points"),
        ]
    if score.confusion and evaluation.difference is None:
        columns.append(Column("mistaken", "Most often taken for", lambda row: row.mistaken_for))
    return columns

"""An evaluation's figures as text and as JSON, for the command, the window and the report alike."""

import json
from typing import Any

from studio.core.model.formatting import plural
from studio.core.tasks.metrics.base import Difference, Score
from studio.core.workflows.evaluate.result import Evaluation, ModelScore

_NAMED_SAMPLES = 5
_FULL_SCALE = 100  # in a figure's own unit, so that one decibel is one point


def figure_text(value: float, unit: str = "") -> str:
    return f"{value:.2f} {unit}" if unit else f"{value:.1%}"


def interval_text(score: Score) -> str:
    if score.interval is None:
        return "too few samples to tell how sure that is"
    return "likely between {} and {}".format(*(figure_text(end, score.unit) for end in score.interval))


def change_text(value: float, unit: str = "") -> str:
    return (f"{value:+.2f} {unit}" if unit else f"{100 * value:+.1f} points").replace("-", "−")


def difference_interval_text(difference: Difference, unit: str) -> str:
    if difference.interval is None:
        return "too few samples to tell how sure that is"
    low, high = (change_text(end, unit) for end in difference.interval)
    return f"likely between {low.split()[0]} and {high}"


def difference_sentence(evaluation: Evaluation) -> str:
    difference, score = evaluation.difference, evaluation.score
    assert difference
    is_better = (difference.value > 0) != score.lower_is_better
    changed = f"{evaluation.changed:,} of {plural(score.samples, 'answer')} changed."
    if difference.is_clear:
        return f"B is {'better' if is_better else 'worse'} than A. {changed}"
    return f"This data shows no clear difference between A and B. {changed}"


def all_notes(evaluation: Evaluation) -> list[str]:
    """What is true of only one of two models starts with its letter."""
    own = [[*model.notes, *model.score.notes] for model in evaluation.models]
    notes = [
        note if all(note in each for each in own) else f"{letter}: {note}"
        for letter, each in zip("AB", own, strict=False)
        for note in each
    ]
    if reasons := evaluation.left_out:
        more = f" And {len(reasons) - _NAMED_SAMPLES:,} more." if len(reasons) > _NAMED_SAMPLES else ""
        notes.append(f"Left out, {plural(len(reasons), 'sample')}: {' '.join(reasons[:_NAMED_SAMPLES])}{more}")
    return list(dict.fromkeys([*notes, *evaluation.notes]))


def as_json(evaluation: Evaluation) -> str:
    """`value` and `interval` run from 0 to 1. `figure` is the same in the metric's own `unit`, as for PSNR."""
    data = _model_data(evaluation.models[0]) | {"dataset": evaluation.dataset}
    shown = [item.name for item in evaluation.gallery]
    if difference := evaluation.difference:
        scale = _FULL_SCALE if evaluation.score.unit else 1
        data["against"] = _model_data(evaluation.models[1])
        data["difference"] = {
            "value": difference.value / scale,
            "interval": difference.interval and [end / scale for end in difference.interval],
            "is_clear": difference.is_clear,
            "changed": evaluation.changed,
            "most_changed": shown,
        }
    else:
        data["worst"] = shown
    return json.dumps(data | {"left_out": evaluation.left_out, "notes": all_notes(evaluation)}, indent=1)


def _model_data(model: ModelScore) -> dict[str, Any]:
    score, found = model.score, model.found_preprocessing

    def share(figure: float) -> float:
        return min(max(figure / (_FULL_SCALE if score.unit else 1), 0.0), 1.0)

    return {
        "model": model.title,
        "task": model.task.kind,
        "metric": score.metric,
        "samples": score.samples,
        "value": share(score.value),
        "interval": score.interval and list(map(share, score.interval)),
        "figure": score.value,
        "unit": score.unit,
        "lower_is_better": score.lower_is_better,
        "others": score.others,
        "found_preprocessing": found and found.given(),
        "classes": [{"name": each.name, "value": each.value, "count": each.count} for each in score.classes],
        "confusion": [{"truth": truth, "answer": answer, "count": n} for (truth, answer), n in score.confusion.items()],
    }

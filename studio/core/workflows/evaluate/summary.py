"""An evaluation's figures as text and as JSON, for the command, the window and the report alike."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from studio.core.model.formatting import plural
from studio.core.tasks.metrics.base import Score, figure_text
from studio.core.workflows.evaluate.result import Evaluation, ModelScore

_NAMED_SAMPLES = 5
_TOO_FEW = "too few samples to tell how sure that is"
_TITLES = {"top-1": "Accuracy (top-1)", "top-5": "Among the best five (top-5)", "mAP": "Mean average precision (mAP)"}
_MEANINGS = {
    "top-1": "Top-1 is how often the model's first answer is the right one.",
    "mAP": "Average precision (AP) is high when the model finds what is there, and little else.",
    "mean IoU": "Mean IoU is how well the model's areas overlap the true ones, on average over the classes.",
    "PSNR": "PSNR is how near the model's picture is to the target; higher is better.",
    "word error rate": "The word error rate is the share of words that are wrong, missing or added; lower is better.",
    "recall at 1": "Recall at 1 is how often the most similar other sample is of the same class.",
    "next-token accuracy": "That is how often the likeliest token is the one that really follows.",
}
_FULL_SCALE = 100  # in a figure's own unit, so that one decibel is one point


class Figure(NamedTuple):
    title: str
    value: str
    details: list[str]


def heading(evaluation: Evaluation) -> str:
    return f"{' and '.join(model.title for model in evaluation.models)} on {Path(evaluation.dataset).name}"


def figures(evaluation: Evaluation) -> list[Figure]:
    """Those of one model; or the main one of each of two, and their difference."""
    score, difference = evaluation.score, evaluation.difference
    if difference is None:
        title = _TITLES.get(score.metric, score.metric)
        others = [Figure(_TITLES.get(name, name), figure_text(value), []) for name, value in score.others.items()]
        return [Figure(title, figure_text(score.value, score.unit), [_interval_text(score)]), *others]
    sides = [_side_figure(letter, model) for letter, model in zip("AB", evaluation.models, strict=True)]
    unit, sureness = score.unit or "points", _TOO_FEW
    if difference.interval:
        sureness = "likely between {} and {}".format(*(_change_text(end, score.unit) for end in difference.interval))
    return [*sides, Figure("B minus A", f"{_change_text(difference.value, score.unit)} {unit}", [sureness])]


def sentence(evaluation: Evaluation) -> str:
    difference, score = evaluation.difference, evaluation.score
    if difference is None:
        meaning = _MEANINGS.get(score.metric, _MEANINGS["mAP"] if "AP" in score.metric else "")
        return f"Scored on {plural(score.samples, 'sample')}. {meaning}".strip()
    changed = f"The answer changed for {evaluation.changed:,} of {plural(score.samples, 'sample')}."
    if not difference.is_clear:
        return f"This data shows no clear difference between A and B. {changed}"
    return f"B is {'better' if (difference.value > 0) != score.lower_is_better else 'worse'} than A. {changed}"


def gallery_title(evaluation: Evaluation) -> str:
    return "Changed answers" if evaluation.difference else "Worst samples"


def gallery_caption(evaluation: Evaluation) -> str:
    if evaluation.difference:
        part = f" Shown are {len(evaluation.gallery)} of them." * (len(evaluation.gallery) < evaluation.changed)
        return f"The samples whose answers changed, the largest change first.{part}"
    return "The samples on which the model did worst, or was least sure. A wrong label shows up here too."


def _side_figure(letter: str, model: ModelScore) -> Figure:
    score = model.score
    others = ", ".join(f"{name}: {figure_text(value)}" for name, value in score.others.items())
    details = [f"{score.metric}, {_interval_text(score)}", *filter(None, [others])]
    return Figure(f"{letter}: {model.title}", figure_text(score.value, score.unit), details)


def _interval_text(score: Score) -> str:
    if score.interval is None:
        return _TOO_FEW
    return "likely between {} and {}".format(*(figure_text(end, score.unit) for end in score.interval))


def _change_text(value: float, unit: str) -> str:
    return (f"{value:+.2f}" if unit else f"{100 * value:+.1f}").replace("-", "−")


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
    score = model.score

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
        "found_preprocessing": model.found_preprocessing or None,
        "classes": [{"name": each.name, "value": each.value, "count": each.count} for each in score.classes],
        "confusion": [{"truth": truth, "answer": answer, "count": n} for (truth, answer), n in score.confusion.items()],
    }

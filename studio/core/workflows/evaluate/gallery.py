"""Draws the truth about a few samples beside each model's answer."""

from __future__ import annotations

from typing import TYPE_CHECKING

from studio.core.compare.scoring.runner import Runner
from studio.core.compare.scoring.tally import Tally
from studio.core.data import Sample
from studio.core.data.thumbnails import as_jpeg, thumbnail
from studio.core.jobs import StudioError
from studio.core.tasks import Prediction
from studio.core.tasks.classes import LabelMap
from studio.core.tasks.classification import Classes
from studio.core.tasks.truth import show_truth
from studio.core.workflows.evaluate.result import GalleryItem, Panel

if TYPE_CHECKING:
    from PIL.Image import Image

_LINES = 3
_FAINTEST = 0.005  # a class with less is no part of the answer


class Gallery:
    """Its samples are run again, so that scoring need not keep any picture or answer."""

    def __init__(self, runners: list[Runner], tallies: list[Tally]) -> None:
        self._runners = runners
        self._remarks = [tally.late_answers() for tally in tallies]
        self._labels = [
            tally.metric.label_map() or LabelMap(each.task.names, each.samples.label_names, each.task.spec.class_count)
            for each, tally in zip(runners, tallies, strict=True)
        ]

    def item(self, index: int) -> GalleryItem:
        panels: list[Panel] = []
        titles = ["Answer"] if len(self._runners) == 1 else ["A", "B"]
        for title, runner, labels, remarks in zip(titles, self._runners, self._labels, self._remarks, strict=True):
            if isinstance(answer := runner.answer(index), StudioError):
                raise answer
            sample, prediction = answer
            if not panels:
                image = _image_of(runner, sample)
                lines, drawn = show_truth(runner.task, labels, sample, image)
                panels.append(Panel("Truth", _text(lines), as_jpeg(drawn) if drawn else None))
            remark = remarks.get(index, (0, ""))[1]
            drawn = prediction.draw(image, labels.names)
            lines = [remark] if remark else _answer_lines(prediction, labels)
            if isinstance(prediction, Classes) and not prediction.multi_label:
                title += " ✓" if prediction.best(1)[0] in map(labels, sample.annotation.labels or ()) else " ✗"
            panels.append(Panel(title, _text(lines), None if drawn is None or drawn is image else as_jpeg(drawn)))
        return GalleryItem(sample.name, panels)


def _answer_lines(prediction: Prediction, labels: LabelMap) -> list[str]:
    ranking = prediction.ranking(labels.names)
    if isinstance(prediction, Classes) and not prediction.multi_label:
        ranking = ranking[:1] + [(name, share) for name, share in ranking[1:_LINES] if share >= _FAINTEST]
    if prediction.has_scores and not ranking:
        return ["Nothing found"]
    return [f"{share:.0%}  {name}" for name, share in ranking] or prediction.lines(labels.names)


def _image_of(runner: Runner, sample: Sample) -> Image | None:
    if sample.picture:
        return thumbnail(sample.picture)
    form = runner.task.image
    return form.to_image(sample.feeds[form.spec.name]) if form else None


def _text(lines: list[str]) -> str:
    shown = [line.strip()[:300] for line in lines[: _LINES + (len(lines) == _LINES + 1)]]
    return "\n".join(shown) + (f"\nand {len(lines) - len(shown)} more" if len(lines) > len(shown) else "")

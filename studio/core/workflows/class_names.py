"""Names the classes of a model that has no names for them after a data set's, where its answers bear that out."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import onnx_ir as ir

from studio.core.compare.preprocessing import settle_preprocessing
from studio.core.compare.scoring.options import DatasetOptions
from studio.core.compare.scoring.runner import Answer, Runner
from studio.core.data import FeedOptions, SampleOptions, set_class_names
from studio.core.data.annotations import Annotation
from studio.core.data.datasets import open_dataset
from studio.core.data.task_spec import TaskSpec, set_task, stored_task
from studio.core.jobs import StudioError, report
from studio.core.model.formatting import at_most, plural
from studio.core.runtime import OnnxEngine
from studio.core.tasks import ClassNames
from studio.core.tasks.classification import Classification
from studio.core.tasks.facts import ModelFacts
from studio.core.tasks.from_labels import FROM_LABELS
from studio.core.tasks.metrics.base import Score
from studio.core.tasks.recognition import resolve_task

_SCORED_SAMPLES = 40


class Naming(NamedTuple):
    names: list[str]  # none if the data set's are not the model's
    notes: list[str]


def naming_by(data: SampleOptions, model: ir.Model) -> Naming:
    """Training numbers classes in the data set's order. In that order, the model must do clearly better than chance."""
    facts = ModelFacts.of(model)
    spec = _classifier(model, facts)
    if not (spec and data.inputs and os.path.exists(data.inputs)) or ClassNames(facts.class_names).are_real:
        return Naming([], [])
    with suppress(StudioError):  # whoever runs the samples says so
        dataset = open_dataset(Path(data.inputs))
        names = list(dataset.class_names)
        has_labels = any(isinstance(each.truth, Annotation) and each.truth.labels for each in dataset.examples)
        if has_labels and len(names) == spec.class_count:
            return _judged(names, _score(model, data))
    return Naming([], [])


def record_classes(model: ir.Model, data: SampleOptions) -> list[str]:
    """Write the names into the model, with the task that they show. Returns notes."""
    names, notes = naming_by(data, model)
    if names:
        set_task(model, _classifier(model, ModelFacts.of(model)))
        set_class_names(model, names)
    return notes


def _classifier(model: ir.Model, facts: ModelFacts) -> TaskSpec | None:
    """None if the model shows another task, or its user has set one."""
    spec = resolve_task(stored_task(model), facts)
    if spec.kind == "classification":
        return spec
    return None if spec.is_known else Classification.if_told(FROM_LABELS, facts)


def _score(model: ir.Model, data: SampleOptions) -> Score:
    report("Trying the data set's class names")
    with OnnxEngine(model, "The model") as engine:
        settled = settle_preprocessing(engine, data)
        feeding = FeedOptions.from_options(data).given() | (settled.settings if settled else {})
        runner = Runner(engine, DatasetOptions(dataset=data.inputs, max_samples=_SCORED_SAMPLES, **feeding))
        metric = runner.metric()
        for answer in map(runner.answer, range(len(runner.samples))):
            if isinstance(answer, Answer):
                metric.add(answer.prediction, answer.sample)
        return metric.score()


def _judged(names: list[str], score: Score) -> Naming:
    evidence = f"its {score.metric} is {score.value:.0%} on {plural(score.samples, 'sample')}"
    chance = 1 / len(names) if score.hits is not None else 0.5  # for several labels, it depends on how common they are
    if score.interval and score.interval[0] > chance:
        listed = ", ".join(at_most(5, names))
        return Naming(names, [f"The data set's class names were taken in their order: {listed}. With them {evidence}."])
    doubt = f"The data set's class names were not taken, since in their order {evidence}."
    return Naming([], [f"The model has no class names. {doubt} Give its own with Correct… (the step set-task)."])

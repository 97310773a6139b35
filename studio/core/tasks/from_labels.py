"""What a data set's kind of labels says about a model whose task is not known."""

import os
from contextlib import suppress
from pathlib import Path

import onnx_ir as ir

from studio.core.data import Sample, set_class_names
from studio.core.data.annotations import Annotation
from studio.core.data.datasets import open_dataset
from studio.core.data.task_spec import TaskKind, TaskSpec, set_task, stored_task
from studio.core.jobs import StudioError
from studio.core.model.formatting import at_most
from studio.core.tasks.classes import ClassNames
from studio.core.tasks.classification import Classification
from studio.core.tasks.facts import ModelFacts
from studio.core.tasks.recognition import resolve_task

FROM_LABELS = "the data set's labels"


def classifier_by_labels(sample: Sample, facts: ModelFacts) -> TaskSpec | None:
    """The task of a model with one output for each class of the sample's data set.

    Test data may lie in folders for any reason, so the counts must agree. Class numbers may lack the highest ones.
    """
    spec = Classification.if_told(FROM_LABELS, facts)
    if spec is None or spec.class_count is None or sample.label is None:
        return None
    if isinstance(sample.label, str):
        return spec if sample.class_count == spec.class_count else None
    return spec if spec.class_count / 2 < sample.class_count <= spec.class_count + 1 else None


def class_names_from(data: str | Path | None, model: ir.Model) -> list[str]:
    """The data set's class names, in the order of training, if the model has none and one output for each."""
    facts = ModelFacts.of(model)
    spec = _classifier(model, facts)
    if not (spec and data and os.path.exists(data)) or ClassNames(facts.class_names).are_real:
        return []
    with suppress(StudioError):  # whoever runs the samples says so
        dataset = open_dataset(Path(data))
        has_labels = any(isinstance(each.truth, Annotation) and each.truth.labels for each in dataset.examples)
        if has_labels and len(dataset.class_names) == spec.class_count:
            return list(dataset.class_names)
    return []


def record_classes(model: ir.Model, data: str | Path | None) -> list[str]:
    """Write `class_names_from` into the model, with the task that they show. Returns notes."""
    if not (names := class_names_from(data, model)):
        return []
    set_task(model, _classifier(model, ModelFacts.of(model)))
    set_class_names(model, names)
    return [
        f"The model has no class names, so the data set's were taken in their order: {', '.join(at_most(5, names))}. "
        "If it was trained in another order, set its own with Correct… (the step set-task)."
    ]


def _classifier(model: ir.Model, facts: ModelFacts) -> TaskSpec | None:
    """None if the model shows another task, or its user has set one."""
    spec = resolve_task(stored_task(model), facts)
    if spec.kind == "classification":
        return spec
    return None if spec.is_known else Classification.if_told(FROM_LABELS, facts)


def tasks_for_labels(annotation: Annotation, ground_truth: str, output_count: int) -> list[TaskSpec]:
    """The tasks that such labels are made for, the likeliest first. The outputs have yet to be fitted to them.

    `ground_truth` is the data set's own word for its labels, which tells masks from target pictures.
    """
    kinds: list[TaskKind] = []
    if objects := annotation.objects:
        kinds += ["keypoints"] * (objects.keypoints is not None)
        kinds += ["instance-segmentation"] * (objects.segments is not None)
        kinds += ["detection"]
    if output_count == 1:  # of several, nothing says which holds the answer
        has_outlines = objects is not None and objects.segments is not None
        is_mask = annotation.target is not None and "mask" in ground_truth.lower()
        kinds += ["semantic-segmentation"] * (is_mask or has_outlines)
        kinds += ["image-to-image"] * (annotation.target is not None and not is_mask)
        kinds += ["transcription"] * (annotation.text is not None)
        kinds += ["classification"] * (annotation.labels is not None)
    return [TaskSpec(kind=kind, evidence=FROM_LABELS) for kind in kinds]

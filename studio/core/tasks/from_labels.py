"""What a data set's kind of labels says about a model whose task is not known."""

from studio.core.data import Sample
from studio.core.data.annotations import Annotation
from studio.core.data.task_spec import TaskKind, TaskSpec
from studio.core.tasks.classification import Classification
from studio.core.tasks.facts import ModelFacts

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

"""What a data set's kind of labels says about a model whose task is not known."""

from studio.core.data.annotations import Annotation
from studio.core.data.task_spec import TaskKind, TaskSpec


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
    return [TaskSpec(kind=kind, evidence="the data set's labels") for kind in kinds]

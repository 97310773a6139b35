"""What a data set's kind of labels says about a model whose task is not known."""

from collections.abc import Sequence

from studio.core.data.annotations import Annotation
from studio.core.data.task_spec import TaskKind, TaskSpec
from studio.core.runtime import Arrays


def tasks_for_labels(annotation: Annotation, data_classes: Sequence[str], outputs: Arrays) -> list[TaskSpec]:
    """The tasks that such labels are made for, the likeliest first. The outputs have yet to be fitted to them."""
    kinds: list[TaskKind] = []
    if objects := annotation.objects:
        kinds += ["keypoints"] * (objects.keypoints is not None)
        kinds += ["instance-segmentation"] * (objects.segments is not None)
        kinds += ["detection"]
    if len(outputs) == 1:  # of several, nothing says which holds the answer
        kinds += ["semantic-segmentation"] * (annotation.target is not None)
        kinds += ["transcription"] * (annotation.text is not None)
        kinds += ["classification"] * (annotation.labels is not None)
    return [TaskSpec(kind=kind, evidence="the data set's labels") for kind in kinds]

"""Works out a model's task, and keeps it in the model's metadata."""

import onnx_ir as ir

from studio.core.data import PreprocessingOptions, class_names_of, set_class_names, set_preprocessing
from studio.core.data.metadata import own_records
from studio.core.data.task_spec import NO_EVIDENCE, TASK_KEY, TaskKind, TaskSpec, set_task, stored_task
from studio.core.jobs import StudioError
from studio.core.model import TensorSpec
from studio.core.model.specs import format_shape
from studio.core.tasks.base import Task
from studio.core.tasks.classification import Classification
from studio.core.tasks.detection import Detection
from studio.core.tasks.detectors import FORMATS
from studio.core.tasks.embedding import Embedding
from studio.core.tasks.facts import ModelFacts
from studio.core.tasks.image_to_image import ImageToImage
from studio.core.tasks.instance_segmentation import InstanceSegmentation
from studio.core.tasks.keypoints import Keypoints
from studio.core.tasks.next_token import NextToken
from studio.core.tasks.numbers import PlainNumbers
from studio.core.tasks.semantic_segmentation import SemanticSegmentation
from studio.core.tasks.speech import SpeechSynthesis
from studio.core.tasks.transcription import Transcription

# Asked in this order: those with the most telling structure first.
_IN_ORDER: list[type[Task]] = [
    Detection,
    InstanceSegmentation,
    Keypoints,
    SpeechSynthesis,
    NextToken,
    Transcription,
    Embedding,
    Classification,
    SemanticSegmentation,
    ImageToImage,
    PlainNumbers,
]
TASKS: dict[TaskKind, type[Task]] = {task.kind: task for task in _IN_ORDER}


def task_of(model: ir.Model) -> TaskSpec:
    """The recorded task while the model's outputs still fit it, and otherwise the one that the model shows."""
    return resolve_task(stored_task(model), ModelFacts.of(model))


def resolve_task(stated: TaskSpec | None, facts: ModelFacts) -> TaskSpec:
    if stated and (fitted := TASKS[stated.kind].fit(stated, facts)):
        return fitted
    return next(filter(None, (task.recognise(facts) for task in _IN_ORDER)), TaskSpec())


def fit_task(spec: TaskSpec, facts: ModelFacts) -> TaskSpec:
    """Complete a task that the user has stated. Raises if the model's outputs cannot be of that kind."""
    task = TASKS[spec.kind]
    if spec.decoder and spec.decoder not in FORMATS:
        raise StudioError(f"There is no output format called {spec.decoder!r}.", f"They are: {', '.join(FORMATS)}.")
    fitted = task.fit(spec, facts)
    if fitted and spec.decoder in (None, fitted.decoder):
        return fitted
    if not (fitted or spec.decoder) and issubclass(task, Detection):
        possible = [each for name in FORMATS if (each := task.fit(spec.replace(decoder=name), facts))]
        if len(possible) == 1 and FORMATS[possible[0].decoder or ""].is_final:
            return possible[0]
        if possible:
            raise StudioError(
                "The model does not show which kind of detector it is.",
                f"Choose its output format (decoder): {', '.join(each.decoder or '' for each in possible)}.",
            )
    if fitted:
        raise StudioError(
            f"The model's outputs are not {FORMATS[spec.decoder or ''].title}, or not with these settings.",
            f"They fit the format {fitted.decoder}.",
        )
    outputs = ", ".join(f"{output.name} ({format_shape(output.shape or None)})" for output in facts.outputs[:6])
    raise StudioError(
        f"The task “{task.title}” does not fit this model. It needs {task.needs}, and the model gives {outputs}.",
        "Choose another task.",
    )


def record_task(model: ir.Model, given: PreprocessingOptions | None = None) -> TaskSpec:
    """Write the task into the model, with the class names of its metadata and its family's preprocessing.

    What was `given` wins over the family's preprocessing. A model whose task is unknown is left as it is.
    """
    facts, stored = ModelFacts.of(model), stored_task(model)
    spec = resolve_task(stored, facts)
    set_task(model, spec if spec.evidence else None)
    if spec.evidence and not class_names_of(model):
        set_class_names(model, list(facts.class_names) or _family_class_names(spec))
    known = facts.preprocessing if facts.preprocessing and not facts.preprocessing.is_guess else None
    if not (facts.preprocessing and stored) and (usual := TASKS[spec.kind].conventional_preprocessing(spec, facts)):
        # A reader may know how pixels are scaled, as from a quantized input, but not how the image is resized.
        record = usual if known is None else known if known.crop else known.resized_as(usual)
        set_preprocessing(model, (given or PreprocessingOptions()).merged_over(record))
    return spec


def records_for_artifact(model: ir.Model) -> dict[str, str]:
    """The model's own records, for something that has no graph to recognise a task from.

    If the graph shows no task, they say so: by their shapes alone, a backbone's features would pass for a mask.
    """
    records = own_records(model)
    if TASK_KEY not in records and all(TensorSpec.of(value).is_static for value in model.graph.outputs):
        spec = task_of(model)
        records[TASK_KEY] = spec.replace(evidence=spec.evidence or NO_EVIDENCE).model_dump_json(exclude_defaults=True)
    return records


def _family_class_names(spec: TaskSpec) -> list[str]:
    return list(FORMATS[spec.decoder].class_names) if spec.decoder in FORMATS else []

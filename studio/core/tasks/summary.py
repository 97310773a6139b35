"""A model's task, classes and preprocessing, put into words."""

from dataclasses import dataclass

import onnx_ir as ir

from studio.core.data import Preprocessing
from studio.core.data.metadata import readable_metadata
from studio.core.data.task_spec import TaskSpec
from studio.core.tasks.classes import ClassNames
from studio.core.tasks.detectors import FORMATS
from studio.core.tasks.facts import ModelFacts
from studio.core.tasks.recognition import TASKS, task_of


@dataclass(frozen=True)
class TaskSummary:
    spec: TaskSpec
    class_names: list[str]
    preprocessing: Preprocessing | None
    facts: dict[str, str]  # by their captions


def summarize_task(model: ir.Model) -> TaskSummary:
    """The types of the model's outputs must be declared."""
    spec, known = task_of(model), ModelFacts.of(model)
    names = list(ClassNames.own(known.class_names, spec.class_count).names)
    facts = {"Task": TASKS[spec.kind].title if spec.evidence else "Not known, so its outputs are plain numbers"}
    if spec.evidence:
        facts["Known from"] = spec.evidence
    form = FORMATS.get(spec.decoder or "")
    if form and form.title not in spec.evidence:
        facts["Output format"] = form.title
    if spec.class_count and spec.kind != "next-token":
        facts["Classes"] = f"{spec.class_count:,}, without names"
    if form and form.class_names:
        facts["Classes"] = ", ".join(form.class_names)
    if known.image:
        facts["Pictures"] = "The model does not say how to prepare them"
    facts |= {
        caption: text for caption, text in readable_metadata(model).items() if caption not in model.metadata_props
    }
    if known.class_names and not names:
        facts["Classes"] = f"{spec.class_count:,}; its list of {len(known.class_names):,} names does not fit"
    return TaskSummary(spec, names, known.preprocessing, facts)


def other_metadata(model: ir.Model) -> dict[str, str]:
    """The entries that a summary does not put into words."""
    return {key: text for key, text in readable_metadata(model).items() if key in model.metadata_props}

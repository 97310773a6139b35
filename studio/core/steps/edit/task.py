"""Correcting what a model says of itself: its task, class names, tokenizer and preprocessing. The graph stays."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import onnx_ir as ir
from pydantic import Field

from studio.core.data import (
    PreprocessingOptions,
    expected_preprocessing,
    preprocessing_of,
    read_class_names,
    set_class_names,
    set_preprocessing,
)
from studio.core.data.audio.record import SoundOptions, set_sound_features, sound_features_in
from studio.core.data.images import image_input_of
from studio.core.data.task_spec import TaskKind, TaskSpec, set_task
from studio.core.data.tokenizer import set_tokenizer
from studio.core.jobs import StudioError
from studio.core.jobs.options import ChoiceLabels, FilePicker, Hidden, Integers, Numbers, RefersTo
from studio.core.model.formatting import plural
from studio.core.steps.base import Change, Step
from studio.core.tasks import TASKS, fit_task, record_task, task_of
from studio.core.tasks.classes import fitted_names
from studio.core.tasks.classification import Classification
from studio.core.tasks.detectors import FORMATS
from studio.core.tasks.detectors.table import without_format
from studio.core.tasks.facts import ModelFacts

CLASS_LIST = FilePicker("open", "Class names (*.txt *.names *.csv *.json *.yaml *.yml);;All files (*)")
_TITLES = ChoiceLabels({None: "As it is", **{kind: task.title for kind, task in TASKS.items()}})
_POOLINGS = ChoiceLabels({"mean": "The mean of all tokens", "first": "The first token"})
_FORMAT_TITLES = ChoiceLabels({name: each.title[0].upper() + each.title[1:] for name, each in FORMATS.items()})

if TYPE_CHECKING:
    FormatName = str
else:
    FormatName = Literal[tuple(FORMATS)]


def starting_point(present: TaskSpec, kind: TaskKind) -> TaskSpec:
    """What is kept of the present task when the model is said to be of `kind`. Detectors share their format."""
    if kind == present.kind:
        return present
    is_detector = present.decoder and "decoder" in TASKS[kind].settings
    return present.replace(kind=kind, evidence="") if is_detector else TaskSpec(kind=kind)


class SetTask(Step):
    """Says what the model does, and so how its outputs are read, drawn and scored. It also sets the class names."""

    id = "set-task"
    title = "Set the task"
    effect = "preserves"

    task: Annotated[TaskKind | None, _TITLES] = Field(None, title="Task", description="What the model does.")
    output: Annotated[str | None, RefersTo("output")] = Field(
        None, title="Output", description="The output that holds the answer."
    )
    multi_label: bool = Field(
        False, title="Several classes at once", description="Each class has a score of its own (multi-label)."
    )
    decoder: Annotated[FormatName | None, _FORMAT_TITLES] = Field(
        None, title="Output format", description="Whose outputs these are. Choose it if they are not recognised."
    )
    anchors: Numbers | None = Field(
        None, title="Anchors", description="Widths and heights in pixels, from the finest grid to the coarsest."
    )
    keypoint_shape: Integers | None = Field(
        None, title="Keypoints", description="How many there are, and the numbers for each, as in 17, 3."
    )
    iou_threshold: float | None = Field(
        None, gt=0, le=1, title="Overlap (IoU)", description="Boxes that overlap by more are one object (NMS)."
    )
    output_range: Numbers | None = Field(
        None, title="Output range", description="The values of black and of white, as in -1, 1."
    )
    pooling: Annotated[Literal["mean", "first"] | None, _POOLINGS] = Field(
        None, title="Pooling", description="How the vectors of the tokens become one."
    )
    masked: bool = Field(
        False, title="Fills in masked words", description="As BERT does, instead of continuing the text."
    )
    blank: int | None = Field(None, ge=0, title="Blank", description="The number of CTC's blank class.")
    labels: Annotated[Path | None, CLASS_LIST] = Field(
        None, title="Class names", description="A file with the name of each class."
    )
    class_names: Annotated[list[str] | None, Hidden()] = Field(
        None, title="Class names", description="The names themselves, in order. An empty list removes them."
    )
    tokenizer: Annotated[Path | None, FilePicker("open", "Tokenizer (*.json *.txt)")] = Field(
        None, title="Tokenizer", description="A text model's tokenizer.json or vocab.txt, to keep in the model."
    )

    def apply(self, model: ir.Model) -> Change:
        spec, said = task_of(model), []
        settings = {name: value for name, value in self.given().items() if name in TaskSpec.model_fields}
        if self.task or settings:
            set_task(model, spec := self._fitted(spec, settings, ModelFacts.of(model)))
            said.append(f"the task to “{TASKS[spec.kind].title}”")
        elif not spec.is_known and (self.labels or self.class_names):  # so that their number is checked
            spec = Classification.if_told("its class names", ModelFacts.of(model)) or spec
        if (names := self._names(spec)) is not None:
            set_class_names(model, names)
            said.append(plural(len(names), "class name"))
        if self.tokenizer:
            set_tokenizer(model, self.tokenizer)
            said.append("the tokenizer")
        if not said:
            raise StudioError("Nothing was given to set.", "Give the task, as in task=classification, or class names.")
        record_task(model)
        return Change(f"Set {' and '.join(said)}")

    def _fitted(self, present: TaskSpec, settings: dict[str, Any], facts: ModelFacts) -> TaskSpec:
        task = TASKS[self.task or present.kind]
        if foreign := [name for name in settings if name not in task.settings]:
            raise StudioError(
                f"{foreign[0]} is no setting of the task “{task.title}”.",
                f"Its settings are: {', '.join(task.settings)}." if task.settings else "Leave it out.",
            )
        if self.output and self.output not in (outputs := [output.name for output in facts.outputs]):
            raise StudioError(
                f"The model has no output called {self.output!r}.", f"Its outputs are: {', '.join(outputs[:20])}."
            )
        spec = starting_point(present, task.kind)
        changed = {name for name, new in settings.items() if getattr(spec, name) != new}
        if "decoder" in changed:
            spec = without_format(spec).replace(iou_threshold=None)
        if changed & {"output", "anchors", "keypoint_shape"}:
            spec = spec.replace(class_count=None)
        if changed:
            spec = spec.replace(**settings, evidence="")
        return fit_task(spec.replace(evidence=spec.evidence or "your setting"), facts)

    def _names(self, spec: TaskSpec) -> list[str] | None:
        if self.labels and self.class_names:
            raise StudioError("The class names are given twice.", "Give either labels or class_names.")
        if self.labels:
            return fitted_names(read_class_names(self.labels), spec.class_count, self.labels.name)
        return self.class_names and fitted_names(self.class_names, spec.class_count, "The list of classes")


class SetPreprocessing(Step, PreprocessingOptions, SoundOptions):
    """Records how a picture or a sound becomes the model's input, so that whatever runs the model does it that way."""

    id = "set-preprocessing"
    title = "Set the preprocessing"
    effect = "changes"  # its answer to a picture, though not to a tensor

    def apply(self, model: ir.Model) -> Change:
        said, before = [], preprocessing_of(model)
        if self.merged_over(None):
            said.append(self._record_pictures(model))
        if self.sound_over(None) and (features := self.sound_over(sound_features_in(model.metadata_props))):
            set_sound_features(model, features)
            said.append(features.sentence())
        if not said:
            raise StudioError("No preprocessing was given.", "Give at least the pixel scaling, or the sound features.")
        # Where it only fills a gap, the steps beside it are still checked against the source.
        fills_gap = not self.sound_over(None) and (
            before is None or (before.is_guess and before.channel_order == self.channel_order)
        )
        return Change(f"Set the preprocessing: {'. '.join(said)}", effect="preserves" if fills_gap else None)

    def _record_pictures(self, model: ir.Model) -> str:
        record, image = self.merged_over(expected_preprocessing(model)), image_input_of(model)
        if image is None and not self.picture_layout:
            raise StudioError("The model takes no picture.", "If it does, give its layout as well (--picture_layout).")
        assert record
        set_preprocessing(model, record)
        return record.sentence() + (" (the scaling is still a guess)" if record.is_guess else "")

"""Runs a model or a built library on the user's data."""

import zipfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import AfterValidator, Field

from studio.core.compare import samples_for
from studio.core.compare.checking import place_on_gpu
from studio.core.data import (
    Sample,
    SampleOptions,
    Samples,
    find_image_input,
    open_image,
)
from studio.core.data.arrays import write_arrays
from studio.core.data.task_spec import TaskKind, TaskSpec
from studio.core.devices.options import DeviceOptions
from studio.core.jobs import StudioError, atomic_write, report
from studio.core.jobs.options import Advanced, ChoiceLabels, FilePicker, Flag, Hidden
from studio.core.runtime import Arrays, Engine
from studio.core.steps.edit.task import CLASS_LIST
from studio.core.tasks import SCORE_THRESHOLD, ClassNames, Prediction, Predictor
from studio.core.tasks.classification import Classification
from studio.core.tasks.numbers import Tensors
from studio.core.workflows.compare import GpuOptions
from studio.core.workflows.on_device import on_device
from studio.core.workflows.options import SourceOptions
from studio.core.workflows.runnables import runnable

if TYPE_CHECKING:
    from PIL.Image import Image

_LEAST_DRAWN_SIDE = 900  # pixels; a smaller picture is enlarged, so that labels can be read on it
NO_TASK = "The model's task is not known, so its outputs are shown as plain numbers."
_SHOWN_AS: dict[str, TaskKind] = {
    "classes": "classification",
    "boxes": "detection",
    "mask": "semantic-segmentation",
    "picture": "image-to-image",
}
_KIND_LABELS = {"classes": "Classes", "boxes": "Boxes", "mask": "A mask", "picture": "A picture"}


def _ending_in(*endings: str) -> AfterValidator:
    def checked(path: Path | None) -> Path | None:
        if path and path.suffix.lower() not in endings:
            raise ValueError(f"its name should end in {' or '.join(endings)}")
        return path

    return AfterValidator(checked)


class TryOptions(SampleOptions, GpuOptions, DeviceOptions):
    labels: Annotated[Path | None, CLASS_LIST] = Field(
        None, title="Class names", description="A file with the name of each class, if the model does not hold them."
    )
    show_as: Annotated[Literal["classes", "boxes", "mask", "picture"] | None, ChoiceLabels(_KIND_LABELS)] = Field(
        None, title="Show as", description="What the outputs mean. If empty, the model's task says."
    )


class RunOptions(TryOptions, SourceOptions):
    out: Annotated[Path | None, Flag("-o"), FilePicker("save", "NumPy arrays (*.npz)"), _ending_in(".npz")] = Field(
        None,
        title="Save the outputs as",
        description="A .npz with an array for each output. With several samples, their names are SAMPLE/OUTPUT.",
    )
    draw: Annotated[
        Path | None, FilePicker("save", "Picture (*.png *.jpg *.jpeg)"), _ending_in(".png", ".jpg", ".jpeg")
    ] = Field(None, title="Save a picture as", description="A .png of the first sample, with its boxes or its mask.")
    min_score: float = Field(
        SCORE_THRESHOLD, ge=0, le=1, title="Lowest score", description="Objects with a lower confidence are left out."
    )
    layers: Annotated[list[str], Flag("--layer"), Advanced(), Hidden()] = Field(
        [], title="Layers", description="An inner tensor to give beside the outputs."
    )


@dataclass(frozen=True)
class RunResult:
    sample: Sample
    outputs: Arrays
    answer: Prediction
    names: ClassNames
    lines: list[str]  # the answer, or else the outputs, in words
    guesses: list[str]  # what had to be guessed to prepare the sample
    task_hint: str = ""  # how to tell the task, if it is not known


@dataclass(frozen=True)
class Ran:
    first: RunResult
    count: int
    notes: list[str] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)

    @property
    def outputs(self) -> Arrays:
        return self.first.outputs


class InferenceSession:
    """An open engine, ready to answer samples. `options` say how they are prepared and how outputs are read."""

    def __init__(self, engine: Engine, options: TryOptions) -> None:
        self.engine, self.options = engine, options
        stated = options.show_as and TaskSpec(kind=_SHOWN_AS[options.show_as], evidence="your setting")
        record = options.merged_over(engine.preprocessing)
        self.predictor = Predictor(engine, stated, options.labels, record)
        self.form = find_image_input(engine.inputs, record)
        self._placed = "" if options.gpu is None else place_on_gpu(engine, options.gpu)

    @property
    def has_no_task(self) -> bool:
        """Known once a sample has been run."""
        return not self.predictor.task.spec.is_known

    @property
    def may_classify(self) -> bool:
        """Whether a model of no known task gives a list of numbers that could be its classes' scores."""
        return self.has_no_task and Classification.if_told("your setting", self.predictor.facts) is not None

    def load(self, inputs: str | None, text: str | None) -> Samples:
        options = SampleOptions.from_options(self.options).replace(inputs=inputs, text=text)
        return self.engine.recorded or samples_for(self.engine, options)

    def notes(self, samples: Samples) -> list[str]:
        notes = [*samples.notes, *filter(None, (self.engine.remark, self._placed))]
        if samples.synthetic and self.engine.inputs:
            notes.append("No test data was given, so made-up values were used.")
        return notes

    def run(self, sample: Sample, layers: Sequence[str] = (), min_score: float = SCORE_THRESHOLD) -> RunResult:
        outputs = self.engine.run(sample.feeds)
        answer, names = self.predictor.predict(outputs, sample), self.predictor.task.names
        inner = self.activations(sample, [name for name in layers if name not in outputs])
        lines = answer.lines(names, min_score) + Tensors(inner).lines(names)
        guesses = self.options.guess_notes(self.engine.preprocessing, sample)
        return RunResult(sample, outputs | inner, answer, names, lines, guesses, self._task_hint())

    def _task_hint(self) -> str:
        example = " (for a classifier, --show_as classes)" * self.may_classify
        advice = f"Say what it does with --show_as{example}, or for good with the step set-task."
        return f"{NO_TASK} {advice}" if self.has_no_task else ""

    def activations(self, sample: Sample, names: Sequence[str]) -> Arrays:
        known = {layer.name for layer in self.engine.layers()} if names else set()
        if unknown := [name for name in names if name not in known and name not in sample.feeds]:
            raise StudioError(
                f"{self.engine.title} computes no tensor called {unknown[0]!r} from its input.",
                "Choose a node of the main graph that leads to an output.",
            )
        found = {name: sample.feeds[name] for name in names if name in sample.feeds}
        inner = [name for name in names if name not in found]
        return found | (dict(self.engine.trace(sample.feeds, inner)) if inner else {})

    def image_of(self, sample: Sample, least_side: int | None = None) -> "Image | None":
        """The picture that the sample was made from, or else its feed. `least_side` lets a photo decode smaller."""
        if sample.picture:
            return open_image(sample.picture, least_side=least_side)
        return self.form.to_image(sample.feeds[self.form.spec.name]) if self.form else None


def run(options: RunOptions, on_result: Callable[[RunResult], object] = lambda result: None) -> Ran:
    """Each sample's result goes to `on_result` and into the file `out`. Only the first is kept."""
    with on_device(runnable(options.source, options), options.device).open() as engine, ExitStack() as writing:
        session = InferenceSession(engine, options)
        samples = session.load(options.inputs, options.text)
        archive = options.out and writing.enter_context(
            zipfile.ZipFile(writing.enter_context(atomic_write(options.out)), "w")
        )
        first = None
        for index, sample in enumerate(samples):
            report(f"Running {engine.title}", index / len(samples))
            result = session.run(sample, options.layers, options.min_score)
            first = first or result
            on_result(result)
            if archive:
                write_arrays(archive, f"{sample.name}/" if len(samples) > 1 else "", result.outputs)
        assert first
        if options.draw:
            image = _large_enough(session.image_of(first.sample))
            _save_picture(first.answer.draw(image, first.names, options.min_score), options.draw)
        notes = session.notes(samples)
    return Ran(first, len(samples), notes, [path for path in (options.out, options.draw) if path])


def _large_enough(image: "Image | None") -> "Image | None":
    if image is None or (scale := _LEAST_DRAWN_SIDE / max(image.size)) <= 1:
        return image
    return image.resize((round(image.width * scale), round(image.height * scale)))


def _save_picture(picture: "Image | None", path: Path) -> None:
    if picture is None:
        raise StudioError(
            "This model neither takes nor gives a picture, so there is nothing to draw.", "Leave out --draw."
        )
    with atomic_write(path) as partial:
        picture.save(partial, "JPEG" if path.suffix.lower() in (".jpg", ".jpeg") else "PNG")

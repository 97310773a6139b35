"""Runs a model or a built library on the user's data."""

import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import numpy as np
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
from studio.core.data.task_spec import TaskKind, TaskSpec
from studio.core.jobs import StudioError, atomic_write, report
from studio.core.jobs.options import Advanced, ChoiceLabels, FilePicker, Flag, Hidden
from studio.core.runtime import Arrays, Engine
from studio.core.tasks import ClassNames, Prediction, Predictor
from studio.core.tasks.numbers import Tensors
from studio.core.workflows.compare import GpuOptions
from studio.core.workflows.options import SourceOptions
from studio.core.workflows.runnables import runnable

if TYPE_CHECKING:
    from PIL.Image import Image

_SHOWN_SIDE = 900  # pixels
_RAW = (
    "The outputs are shown as numbers, since no classes, boxes or mask could be read from them. "
    "Many detectors leave working out the boxes to the program around them."
)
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


class TryOptions(SampleOptions, GpuOptions):
    labels: Annotated[Path | None, FilePicker("open", "Class names (*.txt *.names *.csv *.json);;All files (*)")] = (
        Field(
            None,
            title="Class names",
            description="A file with the name of each class, if the model does not hold them.",
        )
    )
    show_as: Annotated[Literal["classes", "boxes", "mask", "picture"] | None, ChoiceLabels(_KIND_LABELS)] = Field(
        None, title="Show as", description="What the outputs mean. If empty, it is told from their shapes and values."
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
    layers: Annotated[list[str], Flag("--layer"), Advanced(), Hidden()] = Field(
        [], title="Layers", description="An inner tensor to give beside the outputs."
    )


@dataclass(frozen=True)
class RunResult:
    sample: Sample
    outputs: Arrays
    answer: Prediction
    lines: list[str]  # the answer, or else the outputs, in words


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
    """An open engine with its test data."""

    def __init__(self, engine: Engine, options: TryOptions) -> None:
        self.engine, self.options = engine, options
        stated = options.show_as and TaskSpec(kind=_SHOWN_AS[options.show_as], evidence="your setting")
        self.predictor = Predictor(engine, stated, options.labels, options.merged_over(engine.preprocessing))
        placed = "" if options.gpu is None else place_on_gpu(engine, options.gpu)
        self.samples: Samples = engine.recorded or samples_for(engine, SampleOptions.from_options(options))
        self.form = find_image_input(engine.inputs, options.merged_over(engine.preprocessing))
        self.notes = [*self.samples.notes, *filter(None, (engine.remark, placed))]
        self.notes += options.guess_notes(engine.preprocessing, self.samples[0])
        if self.samples.synthetic and engine.inputs:
            self.notes.append("No test data was given, so made-up values were used.")

    def run(self, index: int, layers: Sequence[str] = ()) -> RunResult:
        sample = self.samples[index]
        outputs = self.engine.run(sample.feeds)
        answer = self.predictor.predict(outputs, sample)
        inner = self.activations(sample, [name for name in layers if name not in outputs])
        lines = answer.lines(self.predictor.task.names) + Tensors(inner).lines(ClassNames())
        if isinstance(answer, Tensors) and sample.picture and _RAW not in self.notes:
            self.notes.insert(0, _RAW)
        return RunResult(sample, outputs | inner, answer, lines)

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

    def picture(self, result: RunResult) -> "Image | None":
        """What the model saw, with its answer drawn on it."""
        return result.answer.draw(self._seen(result.sample), self.predictor.task.names)

    def _seen(self, sample: Sample) -> "Image | None":
        form = self.form
        if form is None:
            return None
        feed = sample.feeds[form.spec.name]
        if sample.picture is None:
            return form.to_image(feed)
        picture = open_image(sample.picture)
        scale = _SHOWN_SIDE / max(picture.size)
        return picture.resize((max(round(picture.width * scale), 1), max(round(picture.height * scale), 1)))


def run(options: RunOptions, on_result: Callable[[RunResult], object] = lambda result: None) -> Ran:
    """Each sample's result goes to `on_result` and into the file `out`. Only the first is kept."""
    with runnable(options.source, options).open() as engine, ExitStack() as writing:
        session = InferenceSession(engine, options)
        count = len(session.samples)
        archive = options.out and writing.enter_context(
            zipfile.ZipFile(writing.enter_context(atomic_write(options.out)), "w")
        )
        first = None
        for result in _results(session, options.layers):
            first = first or result
            on_result(result)
            if archive:
                _store(archive, f"{result.sample.name}/" if count > 1 else "", result.outputs)
        assert first
        if options.draw:
            _save_picture(session.picture(first), options.draw)
    return Ran(first, count, session.notes, [path for path in (options.out, options.draw) if path])


def _results(session: InferenceSession, layers: Sequence[str]) -> Iterator[RunResult]:
    for index in range(len(session.samples)):
        report(f"Running {session.engine.title}", index / len(session.samples))
        yield session.run(index, layers)


def _store(archive: zipfile.ZipFile, prefix: str, outputs: Arrays) -> None:
    for name, array in outputs.items():
        is_foreign_float = array.dtype.type.__module__ != "numpy"
        plain = array.astype(str) if array.dtype.hasobject else array.astype(np.float32) if is_foreign_float else array
        with archive.open(f"{prefix}{name}.npy", "w", force_zip64=True) as entry:
            np.lib.format.write_array(entry, plain, allow_pickle=False)


def _save_picture(picture: "Image | None", path: Path) -> None:
    if picture is None:
        raise StudioError(
            "This model neither takes nor gives a picture, so there is nothing to draw.", "Leave out --draw."
        )
    with atomic_write(path) as partial:
        picture.save(partial, "JPEG" if path.suffix.lower() in (".jpg", ".jpeg") else "PNG")

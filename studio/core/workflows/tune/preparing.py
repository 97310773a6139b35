"""Before the search: the two halves of the data, and the model that everything is held against."""

from pathlib import Path

from studio.core.backends.static_shapes import suggested_shapes
from studio.core.compare.preprocessing import settle_preprocessing
from studio.core.data import PreprocessingOptions, SampleOptions
from studio.core.data.datasets import open_dataset
from studio.core.data.datasets.parts import SUFFIX, Part, is_part_file
from studio.core.jobs import StudioError, report
from studio.core.model.formatting import plural
from studio.core.project.project_file import Project
from studio.core.project.recipe_entries import relative_to
from studio.core.project.variants import Variant, digest
from studio.core.steps import Step
from studio.core.steps.edit import SetInputShapes
from studio.core.steps.edit.task import SetPreprocessing, SetTask
from studio.core.tasks import task_of
from studio.core.workflows.class_names import naming_by
from studio.core.workflows.evaluate import ScoringOptions, evaluate_runnables
from studio.core.workflows.project.making import Maker

MIN_SAMPLES = 20
_MAX_SEARCHED, _MAX_HELD_OUT = 500, 2000


def split(project: Project, dataset: Path) -> tuple[Path, Path]:
    """The part to calibrate and search on, and the part that only confirms."""
    if is_part_file(dataset):
        raise StudioError(f"{dataset.name} is a part of a data set already.", "Choose the whole data set.")
    if (count := len(open_dataset(dataset).examples)) < MIN_SAMPLES:
        raise StudioError(
            f"{dataset.name} has {plural(count, 'sample')}, too few to search on some and confirm on others.",
            f"Give at least {MIN_SAMPLES} files. With 500 or more, a loss of one point can be told from chance.",
        )
    whole, parts = relative_to(dataset, project.files_folder), []
    ranges = {"search": (0, min(0.5, _MAX_SEARCHED / count)), "held-out": (0.5, 0.5 + min(0.5, _MAX_HELD_OUT / count))}
    for name, (start, end) in ranges.items():
        parts.append(project.files_folder / f"{dataset.resolve().name[:40]}-{digest([whole, end])[:6]}.{name}{SUFFIX}")
        Part(whole, start, end).write(parts[-1])
    return parts[0], parts[1]


def prepared(maker: Maker, start: Variant, samples: Path, given: PreprocessingOptions) -> Variant:
    """`start` with its preprocessing, its task and its sizes settled, as far as it leaves them open."""
    if wrong := maker.project.contents.first_different(start):
        raise StudioError(f"{wrong.title} differs from its source. {wrong.evidence}", "Put that right first.")
    report("Looking at the model and the data")
    subject, steps = maker.runnable(start), list[Step]()
    assert subject.model
    with subject.open() as engine:
        settled = settle_preprocessing(engine, SampleOptions(**given.given(), inputs=samples))
    if settings := given.given() | (settled.settings if settled else {}):
        steps.append(SetPreprocessing(**settings))
    if names := naming_by(SampleOptions(**settings, inputs=samples), subject.model).names:
        steps.append(SetTask(task="classification", class_names=names))
    elif task_of(subject.model).kind == "numbers" and open_dataset(samples).ground_truth:
        options = ScoringOptions(dataset=samples, max_samples=MIN_SAMPLES, gallery=0, **settings)
        if (found := evaluate_runnables([subject], options, draw=False).models[0]).found_task:
            steps.append(SetTask(task=found.task.kind))
    start = maker.add_steps(start, steps, SampleOptions()) if steps else start
    if shapes := suggested_shapes(maker.version(start)[1].model):
        return maker.add_steps(start, [SetInputShapes(inputs=shapes)], SampleOptions())
    return start

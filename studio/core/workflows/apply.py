"""Applies steps or a recipe to a model, or to every model in a folder."""

import dataclasses
import functools
import itertools
import json
import shlex
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from pydantic import Field

from studio.core.backends.onnx import OnnxBackend
from studio.core.backends.outcome import CheckOptions, Outcome
from studio.core.compare import Comparison, Effect, Verdict, check
from studio.core.compare.verdict import combined_effect
from studio.core.data import SampleOptions, expected_preprocessing, set_preprocessing
from studio.core.data.candidates import is_unknown_in
from studio.core.formats import all_formats, identify
from studio.core.formats.loading import load
from studio.core.jobs import StudioError, as_studio_error, report
from studio.core.jobs.locks import locked
from studio.core.jobs.options import Advanced, FilePicker
from studio.core.model.analysis.validate import find_problems
from studio.core.project.document import Document, Version, with_declared_types
from studio.core.project.export_jobs import ExportJob, ExportResult
from studio.core.project.recipe import Recipe
from studio.core.project.recipe_entries import Entry, EntryReader
from studio.core.runtime import OnnxEngine
from studio.core.steps import Step
from studio.core.steps.edit import Edit
from studio.core.steps.optimize.image_input import with_known_preprocessing
from studio.core.steps.optimize.narrowing import with_test_data
from studio.core.workflows.options import OnnxOut, SourceOptions


class ApplyOptions(SampleOptions, CheckOptions, SourceOptions):
    out: OnnxOut = Field(
        None, title="Save as", description="The ONNX file to write. For a folder of models, the folder to write into."
    )
    recipe: Annotated[Path | None, FilePicker("open", "Recipes (*.json)")] = Field(
        None, title="Recipe", description="A recipe to replay. Options given here win over those in it."
    )
    step: list[str] = Field(
        [],
        title="Steps",
        description='A step, with any options, as in simplify or "set-batch size=4". They follow the recipe\'s steps.',
    )
    allow_code: bool = Field(
        False,
        title="Allow the recipe's code",
        description="Run the Python files and programs that the recipe names, and use its devices.",
    )
    deliver: Annotated[list[str], Advanced()] = Field(
        [],
        title="Builds and exports",
        description='Adds one, or changes those of its kind in the recipe, as in "build host=aarch64".',
    )
    no_deliver: Annotated[bool, Advanced()] = Field(
        False, title="Skip builds and exports", description="Leave out the builds and exports of the recipe."
    )


@dataclass(frozen=True)
class Applied(Outcome):
    """The notes say what each step did."""

    document: Document | None = field(default=None, repr=False)
    delivered: list[tuple[ExportJob, ExportResult | StudioError]] = field(default_factory=list)

    @property
    def failures(self) -> list[StudioError]:
        return [made for _, made in self.delivered if isinstance(made, StudioError)]

    @property
    def differs(self) -> bool:
        made = [made.verdict for _, made in self.delivered if not isinstance(made, StudioError)]
        return any(verdict.kind == "different" for verdict in (self.verdict, *made))


@dataclass(frozen=True)
class Replayed:
    """The result for one file of a folder. It keeps no model, so that memory does not grow with the folder."""

    source: Path
    verdict: Verdict | None = None
    files: list[Path] = field(default_factory=list)
    error: StudioError | None = None
    delivered: list[str] = field(default_factory=list)  # the verdict of each build or export


def apply(options: ApplyOptions, recipe: Recipe | None = None) -> Applied:
    """With no `out`, applies and checks without writing or delivering. `recipe` stands in for `options.recipe`."""
    return _apply(options, _plan(options, recipe))


def is_folder_of_models(paths: list[Path]) -> bool:
    """A folder may also be one model, as a SavedModel is."""
    return len(paths) == 1 and paths[0].is_dir() and not any(known.recognise(paths) for known in all_formats())


def apply_to_folder(options: ApplyOptions, recipe: Recipe | None = None) -> Iterator[Replayed]:
    """Gives each model's result as soon as it has one. A model that fails does not stop the rest."""
    plan, folder, out = _plan(options, recipe), options.source[0], options.out
    if out is None or out.is_file() or out.suffix.lower() == ".onnx":
        raise StudioError(f"{folder} is a folder of models.", "Name a folder to write the results into.")
    if out.resolve() == folder.resolve():
        raise StudioError("The results would replace the models that they are made from.", "Choose another folder.")
    models = _models_in(folder)
    if not models:
        raise StudioError(f"{folder} holds no model.", "Choose the folder that the models lie in, not one above it.")
    stems = [_stem(path).lower() for path in models]
    for number, path in enumerate(models):
        report(f"{path.name} ({number + 1} of {len(models)})", number / len(models))
        name = _stem(path) if stems.count(stems[number]) == 1 else path.name
        try:
            applied = _apply(options.replace(source=[path], out=out / f"{name}.onnx"), plan)
        except Exception as error:
            yield Replayed(path, error=as_studio_error(error))
            continue
        made = [made for _, made in applied.delivered if not isinstance(made, StudioError)]
        verdict = next((each.verdict for each in made if each.verdict.kind == "different"), applied.verdict)
        files = [*applied.files, *(file for each in made for file in each.files)]
        summaries = [
            f"{what.title}: {each.verdict}" for what, each in applied.delivered if not isinstance(each, StudioError)
        ]
        yield Replayed(path, verdict, files, next(iter(applied.failures), None), summaries)


def _stem(path: Path) -> str:
    return path.name if path.is_dir() else Path(path.name.removesuffix(".tar")).stem


def _models_in(folder: Path) -> list[Path]:
    """One file for each model. A damaged file is listed too, to be reported."""
    models, taken = [], set[Path]()
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or path.resolve() in taken:
            continue
        try:
            source = identify(path)
        except Exception:
            # Any JSON or text file could be part of some format, so only a failure to read says that it is not.
            is_model = any(known.has_suffix(path) for known in all_formats())
            models += [path] if is_model and path.suffix.lower() not in (".json", ".txt", ".py") else []
            continue
        if not all(part.resolve() in taken for part in source.paths):
            models.append(path if path.is_dir() else source.path if source.path not in models else path)
        taken.update(part.resolve() for part in source.paths)
    return models


def _plan(options: ApplyOptions, recipe: Recipe | None) -> Recipe:
    """The recipe, with what the options add to it and override in it."""
    recipe = recipe or (Recipe.read(options.recipe) if options.recipe else None)
    if recipe is None and not options.step and not options.deliver:
        raise StudioError("There is nothing to apply.", "Add --step and a step's name, or --recipe and a file.")
    recipe = recipe or Recipe()
    source = {name: value for name, value in recipe.source.items() if name not in options.model_fields_set}
    recipe = dataclasses.replace(recipe, source=source, deliver=[] if options.no_deliver else recipe.deliver)
    if not options.allow_code and (code := recipe.code()):
        raise StudioError(
            f"The recipe runs code that is not part of Model Studio, or uses a device: {'; '.join(code)}.",
            "If you trust it, add --allow-code.",
        )
    deliver = recipe.deliver
    for text in options.deliver:
        asked = typed_job(text)
        if all(other.kind != asked.kind for other in recipe.deliver):
            deliver = [*deliver, asked]
        else:
            deliver = [ExportJob(d.kind, {**d.values, **asked.values}) if d.kind == asked.kind else d for d in deliver]
    steps = [*recipe.steps, *map(typed_step, options.step)]
    source |= {name: value for job in deliver for name, value in job.reading.items()}
    return dataclasses.replace(recipe, source=source, steps=steps, deliver=deliver)


def typed_step(text: str) -> Step:
    return EntryReader(Path()).step(_typed_entry("step", text))


def typed_job(text: str) -> ExportJob:
    return EntryReader(Path()).export_job(_typed_entry("kind", text))


def _typed_entry(key: str, text: str) -> Entry:
    """`NAME option=value ...`, or an entry in JSON as a recipe has it."""
    try:
        if text.lstrip().startswith("{"):
            return dict(json.loads(text))
        name, *settings = shlex.split(text.replace("\\", "\\\\"))
        pairs = [setting.split("=", 1) for setting in settings]
        return {key: name, **{option: _typed_value(value) for option, value in pairs}}
    except ValueError:
        raise StudioError(f"“{text}” cannot be understood.", 'Write it as "NAME option=value option=value".') from None


def _typed_value(text: str) -> object:
    if text.startswith("[") and text.endswith("]") and "[" not in text[1:] and "{" not in text:
        return [word.strip() for word in text[1:-1].split(",") if word.strip()]
    return None if text == "null" else text


def _apply(options: ApplyOptions, plan: Recipe) -> Applied:
    """Another job that writes the same file waits, and then starts from what this one has written."""
    with locked(options.out) if options.out else nullcontext():
        return _apply_alone(options, plan)


def _apply_alone(options: ApplyOptions, plan: Recipe) -> Applied:
    options = options.replace(**plan.source)
    document = Document(load(options.source, options))
    if options.gives_scaling and is_unknown_in(document.model):  # the answer to a step or a build that asks
        set_preprocessing(document.model, options.merged_over(expected_preprocessing(document.model)))
    for number, step in enumerate(plan.steps, 1):
        report(f"Step {number} of {len(plan.steps)}: {step.title}", (number - 1) / len(plan.steps))
        # The test data suits the final model, whose inputs a later edit may change.
        takes_data = all(later.effect != "changes" for later in plan.steps[number:])
        try:
            step = with_known_preprocessing(step, document.model, SampleOptions.from_options(options))
            document.apply(with_test_data(step, SampleOptions.from_options(options)) if takes_data else step)
        except StudioError as error:
            raise _step_error(number, step, error) from error
    loaded = document.loaded
    notes = [*loaded.reading.notes, *(f"{n}. {v.change.summary}" for n, v in enumerate(document.versions) if v.change)]
    if any(isinstance(step, Edit) for step in plan.steps):
        _refuse_invalid(document)
    model = document.finished_model()
    if rejected := next(filter(options.rejects, _check_around_edits(document, options)), None):
        return Applied(model, rejected, [], notes, document)
    outcome = OnnxBackend(model, options, options.out).check_and_write(loaded.source_engine, document.effect, notes)
    document.version.comparison, document.export_jobs = outcome.comparison, list(plan.deliver)
    delivered = []
    if outcome.files:
        document.mark_saved(document.version, outcome.files[0])
        delivered = [(job, _deliver(job, outcome.files[0])) for job in plan.deliver]
    return Applied(model, outcome.comparison, outcome.files, notes, document, delivered)


def _step_error(number: int, step: Step, error: StudioError) -> StudioError:
    return StudioError(
        f"Step {number} ({step.id}) does not fit this model. {error.message}",
        f"{error.advice} Nothing was written.".strip(),
        error.details,
    )


def _errors(version: Version) -> list[str]:
    return [str(problem) for problem in find_problems(version.model) if problem.severity == "error"]


def _refuse_invalid(document: Document) -> None:
    """Edits may pass through broken states. The step at fault is the first after which the model stays broken."""
    if not (errors := _errors(document.version)):
        return
    allowed = len(_errors(document.versions[0]))
    if len(errors) <= allowed:
        return
    number = document.position
    while number > 1 and len(_errors(document.versions[number - 1])) > allowed:
        number -= 1
    broken = StudioError(f"It leaves the model invalid. {errors[0]}", "Change the step, or add one that mends this.")
    raise _step_error(number, document.steps[number - 1], broken)


def _check_around_edits(document: Document, options: ApplyOptions) -> Iterator[Comparison]:
    """One edit on purpose would excuse any difference, so a conversion or rewrite beside it is checked on its own."""
    if document.effect != "changes" or options.no_check:
        return
    loaded, versions = document.loaded, document.versions
    effects: list[Effect] = [loaded.reading.effect, *(step.effect for step in document.steps)]
    was_converted = not loaded.source.format.is_native or options.opset is not None
    needs_check = [was_converted, *(not isinstance(step, Edit) for step in document.steps)]
    for changes, group in itertools.groupby(range(len(effects)), lambda index: effects[index] == "changes"):
        span = list(group)
        if changes or not any(needs_check[index] for index in span):
            continue
        first, last = span[0], span[-1]
        before = functools.partial(_engine, versions[first - 1], f"the model before step {first}")
        after = functools.partial(_engine, versions[last], f"the model after step {last}")
        effect = combined_effect(effects[index] for index in span)
        if not (first and _errors(versions[first - 1])):
            # The test data suits the final model, whose inputs an edit may have changed.
            samples = SampleOptions.from_options(options).replace(inputs=None)
            yield check(before if first else loaded.source_engine, after, effect, samples, max_drop=options.max_drop)


def _engine(version: Version, title: str) -> OnnxEngine:
    return OnnxEngine(with_declared_types(version.model), title)


def _deliver(job: ExportJob, model: Path) -> ExportResult | StudioError:
    report(job.title)
    try:
        return job.make(model)
    except StudioError as error:
        return StudioError(f"{job.title} failed. {error.message}", error.advice, error.details)

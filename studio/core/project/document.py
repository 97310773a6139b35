"""An open model, with its history."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

import onnx_ir as ir
from psygnal import Signal

from studio.core.compare import Comparison, Effect, check
from studio.core.compare.verdict import combined_effect
from studio.core.data import SampleOptions
from studio.core.formats.loading import LoadedModel, load
from studio.core.jobs import StudioError, check_cancelled
from studio.core.jobs.locks import locked
from studio.core.jobs.options import Options
from studio.core.model import copy_model, save_model
from studio.core.model.analysis.validate import reporting_invalid_model
from studio.core.model.io.weight_files import Stamp, file_stamp
from studio.core.project.export_jobs import ExportJob, ExportResult
from studio.core.project.versions import Version
from studio.core.runtime import OnnxEngine
from studio.core.steps import Step
from studio.core.steps.edit import Edit
from studio.core.steps.edit.value_types import declare_types, has_declared_types

if TYPE_CHECKING:
    from studio.core.project.recipe import Recipe

NEARBY_NODES = 12_000  # how many nodes, summed over versions, stay in memory on each side of the present one


class Export(NamedTuple):
    version: Version
    job: ExportJob
    result: ExportResult


class Document:
    """Signals are sent on the thread that makes the change. `prepare`, `check` and `write` suit any thread."""

    changed = Signal()  # `model` is another one
    status_changed = Signal()  # it was saved or checked, or something was built from it

    def __init__(self, loaded: LoadedModel, path: Path | None = None, comparison: Comparison | None = None) -> None:
        """`path` is the ONNX file that holds `loaded.model`, if one does."""
        self.loaded, self.path = loaded, path
        self.versions = [Version(loaded.model, comparison=comparison)]
        self.position = 0
        self.export_jobs: list[ExportJob] = []
        self.exports: list[Export] = []  # those that were made since it was opened
        self.project_path: Path | None = None  # if its project is not the one that is kept for its source
        self.source_stamps = [file_stamp(each) for each in loaded.source.paths]
        has_nothing_to_save = path or loaded.source.format.is_view_only(loaded.source)
        self._saved = self.version if has_nothing_to_save else None
        self._stamp = self._written_stamp = file_stamp(path) if path else None

    @classmethod
    def open(cls, path: Path | str) -> "Document":
        loaded = load(path)
        return cls(loaded, loaded.source.path if loaded.source.format.is_native else None)

    @property
    def version(self) -> Version:
        return self.versions[self.position]

    @property
    def model(self) -> ir.Model:
        """After an edit, the types of its outputs may be left open. `finished_model` has them."""
        return self.version.model

    def finished_model(self) -> ir.Model:
        """The model as it would be saved. After an edit this infers shapes, so call it off the window's thread."""
        return with_declared_types(self.model)

    @property
    def title(self) -> str:
        return self.path.name if self.path else self.loaded.source.title

    @property
    def steps(self) -> list[Step]:
        return [version.step for version in self.version.lineage() if version.step]

    @property
    def effect(self) -> Effect:
        """The intended effect on the results of the conversion and all steps together."""
        lineage = self.version.lineage()
        effects = [(each.change and each.change.effect) or each.step.effect for each in lineage if each.step]
        return combined_effect([self.loaded.reading.effect, *effects])

    @property
    def modified(self) -> bool:
        return self.version is not self._saved

    @property
    def unsaved_steps(self) -> list[Step]:
        saved = self._saved.lineage() if self._saved else []
        return [version.step for version in self.version.lineage() if version.step and version not in saved]

    @property
    def file_state(self) -> Literal["unchanged", "changed", "gone"]:
        """The state of its file since it was last opened or saved."""
        now = self.path and file_stamp(self.path)
        return "unchanged" if now == self._stamp else "changed" if now else "gone"

    @property
    def has_source_changed(self) -> bool:
        return self.source_stamps != [file_stamp(each) for each in self.loaded.source.paths]

    @property
    def is_outdated(self) -> bool:
        """Whether the file that it was read from now holds something else, such as a newer checkpoint."""
        source = self.loaded.source
        if source.format.is_native and self.path:
            return self.file_state == "changed"
        return bool(self.source_stamps) and self.has_source_changed and source.path.exists()

    @property
    def saved_state(self) -> tuple[Version | None, Stamp | None]:
        """The version that its file holds, and the stamp which that file had."""
        return self._saved, self._stamp

    @property
    def can_undo(self) -> bool:
        return self.position > 0

    @property
    def can_redo(self) -> bool:
        return self.position < len(self.versions) - 1

    def apply(self, step: Step) -> Version:
        return self.commit(self.prepare(step))

    def prepare(self, step: Step, base: Version | None = None) -> Version:
        """Apply `step` to a copy of `base` (by default the current version), without adding it to the history."""
        base = base or self.version
        with reporting_invalid_model(base.model):
            model = copy_model(base.model)
            if not isinstance(step, Edit):
                declare_types(model)
            change = step.apply(model)
            if change.model is not None:
                model, change = change.model, dataclasses.replace(change, model=None)
            version = Version(model, step, change, base=base)
            if not version.is_redoable:
                version.skeleton()  # now, on this thread, so that evicting it later takes no time
        check_cancelled()
        return version

    def commit(self, version: Version, replacing: bool = False) -> Version:
        """Add a version to the history. With `replacing`, its base may be older, and it replaces the steps since."""
        if version.base is None:
            version.skeleton()
            version.base = self.version
        if version.base not in (self.version.lineage() if replacing else [self.version]):
            raise StudioError("The model was changed while this step was being worked out.", "Apply the step again.")
        self.versions[self.position + 1 :] = [version]
        self.go_to(self.position + 1)
        return version

    def commit_checked(self, versions: list[Version], comparison: Comparison, replacing: bool = False) -> None:
        """Commit versions. `comparison` counts for the whole history if their base is the same as the original."""
        base = versions[0].base or self.version
        is_original = base is self.versions[0] and self.loaded.source.format.is_native
        if is_original or (base.comparison and base.comparison.verdict.kind == "same"):
            versions[-1].comparison = comparison
        for version in versions:
            self.commit(version, replacing)

    def branch(self, version: Version) -> "Document":
        """Another, unsaved document, whose history is the one that leads to a prepared `version`."""
        other = Document(self.loaded)
        other.project_path, other.source_stamps = self.project_path, self.source_stamps
        other.show(version)
        return other

    def show(self, version: Version) -> None:
        """Go to a version of any branch. Unless it is in the history, the history becomes the one that leads to it."""
        if version not in self.versions:
            self.versions = version.lineage()
            self.position = 0
        self.go_to(self.versions.index(version))

    def undo(self) -> None:
        if self.can_undo:
            self.go_to(self.position - 1)

    def redo(self) -> None:
        if self.can_redo:
            self.go_to(self.position + 1)

    def go_to(self, position: int) -> None:
        if not 0 <= position < len(self.versions):
            raise IndexError(f"the history has no position {position}")
        checkpoints = _checkpoints(position)
        nearby = min(max(NEARBY_NODES // max(len(self.model.graph), 1), 1), 16)
        _load_version(self.versions, position)
        self.position = position
        for index, version in enumerate(self.versions):
            if abs(index - position) > nearby and index not in checkpoints:
                version.evict()
        self.changed.emit()

    def preload_neighbours(self) -> None:
        """Load the versions that undo and redo lead to. Safe on any thread."""
        for neighbour in (self.position - 1, self.position + 1):
            self.preload(neighbour)

    def preload(self, position: int) -> None:
        """Load the version at `position` into memory. Safe on any thread."""
        if 0 <= position < len(versions := list(self.versions)):
            _load_version(versions, position)

    def check(self, samples: SampleOptions | None = None) -> Comparison:
        """Runs the present version beside the original, and remembers the result in it."""
        version, effect = self.version, self.effect
        original = self.loaded.model_engine if self.loaded.source.format.is_native else self.loaded.source_engine
        version.comparison = check(
            original,
            lambda: OnnxEngine(with_declared_types(version.model), self.title),
            effect,
            samples or SampleOptions(),
        )
        return version.comparison

    def save(self, path: Path | str | None = None) -> None:
        path = path or self.path
        if path is None:
            raise ValueError("this model has no file yet; give a path")
        self.mark_saved(self.write(Path(path)), Path(path))

    def write(self, path: Path) -> Version:
        version, seen = self.version, file_stamp(path)
        with locked(path):
            if file_stamp(path) not in (seen, self._written_stamp):
                raise StudioError(f"Another job has just saved {path.name}.", "Save under another name, or again.")
            save_model(with_declared_types(version.model), path)
            self._written_stamp = file_stamp(path)
        return version

    def mark_saved(self, version: Version | None, path: Path | None, stamp: Stamp | None = None) -> None:
        self._saved, self.path, self._stamp = version, path, stamp or (file_stamp(path) if path else None)
        self.status_changed.emit()

    def record_export(self, kind: str, options: Options, result: ExportResult | None = None) -> None:
        """Record a build or an export for the recipe and, with its result, as a variant.

        `kind` is a key of `export_jobs.KINDS`.
        """
        if (job := ExportJob.of(kind, options)) not in self.export_jobs:
            self.export_jobs.append(job)
        self.exports += [Export(self.version, job, result)] if result else []
        self.status_changed.emit()

    def recipe(self) -> "Recipe":
        from studio.core.project.recipe import Recipe  # it imports every format's options

        source = {name: value for name, value in self.loaded.reading.options.given().items() if value not in (None, [])}
        return Recipe(self.steps, source, list(self.export_jobs))


def _checkpoints(position: int) -> list[int]:
    """Positions to keep in memory, at doubling distances, so that any version is a few edits from one."""
    return sorted({position >> bits << bits for bits in range(position.bit_length() + 1)})


def _load_version(versions: list[Version], position: int) -> None:
    if not versions[position].is_in_memory:
        for index in _checkpoints(position):
            check_cancelled()
            versions[index].load_model()


def with_declared_types(model: ir.Model) -> ir.Model:
    """The model with the types of all its inputs and outputs declared; a copy if any were missing."""
    if has_declared_types(model):
        return model
    model = copy_model(model)
    declare_types(model)
    return model

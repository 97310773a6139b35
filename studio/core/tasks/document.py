"""An open model, with its history."""

from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir
from psygnal import Signal

from studio.core.compare import Comparison, OnnxEngine, check
from studio.core.compare.verdict import combined_effect
from studio.core.model import copy_model, save_model, store_weights
from studio.core.samples import SampleOptions
from studio.core.steps import Change, Step
from studio.core.tasks.sources import Loaded, load


@dataclass(eq=False)
class Version:
    """The model after a step. Its `model` is never changed, so any thread may read it."""

    model: ir.Model
    step: Step | None = None
    change: Change | None = None
    comparison: Comparison | None = None  # with the original; None until this version has been checked


class Document:
    """Signals are sent on the thread that makes the change. `prepare`, `check` and `write` suit any thread."""

    changed = Signal()  # `model` is another one
    status_changed = Signal()  # it was saved or checked

    def __init__(self, loaded: Loaded, path: Path | None = None, comparison: Comparison | None = None) -> None:
        """`path` is the ONNX file that holds `loaded.model`, if one does."""
        self.loaded, self.path = loaded, path
        self.versions = [Version(loaded.model, comparison=comparison)]
        self.position = 0
        self._saved = self.version if path else None

    @classmethod
    def open(cls, path: Path | str) -> "Document":
        loaded = load(path)
        return cls(loaded, loaded.source.path if loaded.source.format.name == "onnx" else None)

    @property
    def version(self) -> Version:
        return self.versions[self.position]

    @property
    def model(self) -> ir.Model:
        return self.version.model

    @property
    def title(self) -> str:
        return self.path.name if self.path else self.loaded.source.title

    @property
    def steps(self) -> list[Step]:
        return [version.step for version in self.versions[: self.position + 1] if version.step]

    @property
    def modified(self) -> bool:
        return self.version is not self._saved

    @property
    def can_undo(self) -> bool:
        return self.position > 0

    @property
    def can_redo(self) -> bool:
        return self.position < len(self.versions) - 1

    def apply(self, step: Step) -> Version:
        return self.commit(self.prepare(step))

    def prepare(self, step: Step) -> Version:
        """The version that `step` would lead to. The document does not change."""
        model = copy_model(self.model)
        change = step.apply(model)
        model = change.model or model
        store_weights(model)
        return Version(model, step, change)

    def commit(self, version: Version) -> Version:
        self.versions[self.position + 1 :] = [version]
        self.go_to(self.position + 1)
        return version

    def undo(self) -> None:
        if self.can_undo:
            self.go_to(self.position - 1)

    def redo(self) -> None:
        if self.can_redo:
            self.go_to(self.position + 1)

    def go_to(self, position: int) -> None:
        self.position = position
        self.changed.emit()

    def check(self, samples: SampleOptions | None = None) -> Comparison:
        """Runs the present version beside the original, and remembers the result in it."""
        version, effect = self.version, combined_effect([self.loaded.reading.effect, *(s.effect for s in self.steps)])
        original = self.loaded.model_engine if self.loaded.source.format.name == "onnx" else self.loaded.source_engine
        version.comparison = check(
            original, lambda: OnnxEngine(version.model, self.title), effect, samples or SampleOptions()
        )
        return version.comparison

    def save(self, path: Path | None = None) -> None:
        path = path or self.path
        if path is None:
            raise ValueError("this model has no file yet; give a path")
        self.mark_saved(self.write(path), path)

    def write(self, path: Path) -> Version:
        version = self.version
        save_model(version.model, path)
        return version

    def mark_saved(self, version: Version, path: Path) -> None:
        self._saved, self.path = version, path
        self.status_changed.emit()

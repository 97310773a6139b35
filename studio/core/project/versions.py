"""One state of a document. Most hold no model: a quick edit is replayed from the previous state."""

import threading

import onnx_ir as ir

from studio.core.compare import Comparison
from studio.core.model import Skeleton, copy_model, pack, unpack
from studio.core.steps import Change, Step
from studio.core.steps.edit.workspace import Redoable

_lock = threading.RLock()


class Version:
    """The model after a step. Its `model` is never changed, so any thread may read it."""

    def __init__(
        self,
        model: ir.Model | Skeleton | None,
        step: Step | None = None,
        change: Change | None = None,
        comparison: Comparison | None = None,
        base: "Version | None" = None,
    ) -> None:
        """`base` is the version that `step` was applied to. With it, a quick edit needs no `model`."""
        self.step, self.change, self.base = step, change, base
        self.comparison = comparison  # with the original; None until this version has been checked
        self.variant_id: str | None = None  # once its project has recorded it
        self._model = model if isinstance(model, ir.Model) else None
        self._skeleton = model if isinstance(model, Skeleton) else None

    @property
    def model(self) -> ir.Model:
        return self._model or self.load_model()

    def load_model(self) -> ir.Model:
        with _lock:
            model = self._model = self._model or self._rebuild()
            return model

    @property
    def summary(self) -> str:
        return self.change.summary if self.change else ""

    @property
    def is_redoable(self) -> bool:
        return self.base is not None and isinstance(self.change, Redoable)

    @property
    def is_in_memory(self) -> bool:
        return self._model is not None

    def skeleton(self) -> Skeleton:
        if self._skeleton is None:
            self._skeleton = pack(self.model)
        return self._skeleton

    def lineage(self) -> list["Version"]:
        """The versions that lead to this one, from the original on."""
        line = [self]
        while line[-1].base is not None:
            line.append(line[-1].base)
        return line[::-1]

    def evict(self) -> None:
        if self._model is not None and not self.is_redoable:
            self.skeleton()
        self._model = None

    def _rebuild(self) -> ir.Model:
        start, steps = self, []
        while (known := start._model) is None and start._skeleton is None:
            assert start.base is not None and start.step is not None
            steps.append(start.step)
            start = start.base
        model = unpack(start.skeleton()) if known is None else copy_model(known)
        for step in reversed(steps):
            step.apply(model)
        return model

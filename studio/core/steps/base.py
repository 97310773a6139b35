"""A step is one change to a model. It is undoable, and it is one entry of a recipe."""

import difflib
from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import onnx_ir as ir

from studio.core.compare.verdict import Effect
from studio.core.jobs import StudioError
from studio.core.jobs.options import Options


@dataclass(frozen=True)
class Change:
    """What a step did."""

    summary: str  # for the History panel: "Set strides of conv1 to 2, 2"
    touched: tuple[str, ...] = ()  # the values that it added or changed, to highlight on the canvas
    model: ir.Model | None = None  # set by a step that builds a new model instead of changing the given one
    effect: Effect | None = None  # set where it is less, on this model, than the step's own


class Step(Options):
    """The fields are the step's options, and the docstring is its description for users."""

    id: ClassVar[str]  # in recipes and after --step
    title: ClassVar[str]
    effect: ClassVar[Effect]

    @classmethod
    def description(cls) -> str:
        return " ".join((cls.__doc__ or "").split())

    @abstractmethod
    def apply(self, model: ir.Model) -> Change:
        """Changes `model`, which is a private copy. Raises `StudioError` if the step does not fit it.

        Tensors are shared with earlier versions: give a value a new one, and never write into one.
        """


def find_step(name: str, steps: dict[str, type[Step]], noun: str = "step") -> type[Step]:
    if step := steps.get(name.strip().lower().replace("_", "-")):
        return step
    close_matches = difflib.get_close_matches(name, steps, n=1)
    raise StudioError(
        f"There is no {noun} called {name!r}.",
        f"Did you mean {close_matches[0]}?" if close_matches else f"The {noun}s are: {', '.join(steps)}.",
    )

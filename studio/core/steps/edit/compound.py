"""Edits that are applied and undone as one."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, SerializeAsAny

from studio.core.jobs.errors import error_prefix
from studio.core.steps.base import Step, find_step
from studio.core.steps.edit.workspace import Edit, Workspace


def _steps_under(base: type[Step]) -> dict[str, type[Step]]:
    """Return the concrete subclasses by id. The package's list of edits cannot be imported here: it includes these."""
    own = {base.id: base} if hasattr(base, "id") else {}
    return own | {name: step for child in base.__subclasses__() for name, step in _steps_under(child).items()}


def _as_edit(given: Any) -> Any:
    if isinstance(given, dict) and isinstance(given.get("step"), str):
        edit_class = find_step(given["step"], _steps_under(Edit), "edit")  # type: ignore[type-abstract]
        given = edit_class(**{name: value for name, value in given.items() if name != "step"})
    if not isinstance(given, Edit):
        raise ValueError("it takes only edits by hand")
    return given


Edits = list[Annotated[SerializeAsAny[Edit], BeforeValidator(_as_edit)]]


class Several(Edit):
    """Makes several edits as one step of the history."""

    id = "several"
    title = "Several edits"

    steps: Edits = Field(min_length=1, title="Edits", description="The edits, in order.")
    summary: str = Field("", title="Summary", description="What the history calls them.")

    def parts(self) -> list[Edit]:
        return [part for step in self.steps for part in step.parts()]

    def edit(self, work: Workspace) -> str:
        summaries = []
        for number, step in enumerate(self.steps, 1):
            with error_prefix("" if self.summary else f"Edit {number} ({step.id}): "):
                summaries.append(step.edit(work))
        return self.summary or "; ".join(summaries)

"""Edits that are made, and undone, as one."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, SerializeAsAny

from studio.core.jobs import StudioError
from studio.core.steps.edit.workspace import Edit, Workspace


def _as_edit(given: Any) -> Any:
    from studio.core.steps import step_named

    if isinstance(given, dict) and isinstance(given.get("step"), str):
        given = step_named(given["step"])(**{name: value for name, value in given.items() if name != "step"})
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
            try:
                summaries.append(step.edit(work))
            except StudioError as error:
                where = "" if self.summary else f"Edit {number} ({step.id}): "
                raise StudioError(f"{where}{error.message}", error.advice, error.details) from error
        return self.summary or "; ".join(summaries)

"""The options of the check, and the result of a workflow that makes a model."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import onnx_ir as ir
from pydantic import Field

from studio.core.compare import Comparison, Verdict
from studio.core.compare.options import MaxDropOptions
from studio.core.jobs import StudioError
from studio.core.jobs.options import Advanced

_WORST_FIRST = ("different", "not checked", "edited", "close", "same")
NOT_CHECKED = Verdict("not checked", "Not checked, as asked.")


def worst_of(verdicts: Iterable[Verdict]) -> Verdict:
    return min(verdicts, key=lambda verdict: _WORST_FIRST.index(verdict.kind))


def refuse_if_broken(comparison: Comparison | None) -> None:
    if comparison and comparison.result_fails:
        raise StudioError(comparison.verdict.sentence, "Nothing was written.")


class CheckOptions(MaxDropOptions):
    no_check: Annotated[bool, Advanced()] = Field(
        False, title="Skip the check", description="Do not run the result beside its source."
    )
    keep: Annotated[bool, Advanced()] = Field(
        False, title="Keep a result that differs", description="Write the result even if its answers are different."
    )

    def rejects(self, comparison: Comparison | None) -> bool:
        """Whether the result must not be written. One that does not run is an error, even if it is to be kept."""
        refuse_if_broken(comparison)
        return comparison is not None and comparison.verdict.kind == "different" and not self.keep


@dataclass(frozen=True)
class Outcome:
    model: ir.Model
    comparison: Comparison | None  # None if the check was skipped
    files: list[Path] = field(default_factory=list)  # empty if the result differs and was not kept
    notes: list[str] = field(default_factory=list)

    @property
    def verdict(self) -> Verdict:
        return self.comparison.verdict if self.comparison else NOT_CHECKED

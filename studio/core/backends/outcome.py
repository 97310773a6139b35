"""The options of the check, and the result of a workflow that makes a model."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import onnx_ir as ir
from pydantic import Field

from studio.core.compare import Comparison, Verdict
from studio.core.jobs.options import Advanced, Options

NOT_CHECKED = Verdict("not checked", "Not checked, as asked.")


class CheckOptions(Options):
    no_check: Annotated[bool, Advanced()] = Field(
        False, title="Skip the check", description="Do not run the result beside its source."
    )
    keep: Annotated[bool, Advanced()] = Field(
        False, title="Keep a result that differs", description="Write the result even if its answers are different."
    )

    def rejects(self, comparison: Comparison | None) -> bool:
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

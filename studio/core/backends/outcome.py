"""The result of a task that makes a model, and the last stage that all such tasks share: check, then write."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Annotated

import onnx_ir as ir
from pydantic import Field

from studio.core.compare import Comparison, Effect, Verdict, check
from studio.core.data import SampleOptions
from studio.core.jobs.options import Advanced, Options
from studio.core.model import open_model, save_model
from studio.core.runtime import Engine, OnnxEngine

Checker = Callable[[Callable[[], Engine], Callable[[], Engine], Effect], Comparison]


class CheckOptions(Options):
    no_check: Annotated[bool, Advanced()] = Field(
        False, title="Skip the check", description="Do not run the result beside its source."
    )
    keep: Annotated[bool, Advanced()] = Field(
        False, title="Keep a result that differs", description="Write the result even if its answers are different."
    )


@dataclass(frozen=True)
class Outcome:
    model: ir.Model
    comparison: Comparison | None  # None if the check was skipped
    files: list[Path] = field(default_factory=list)  # empty if the result differs and was not kept
    notes: list[str] = field(default_factory=list)

    @property
    def verdict(self) -> Verdict:
        return self.comparison.verdict if self.comparison else Verdict("not checked", "Not checked, as asked.")


class Withheld(Exception):
    """Stops the writing of a result that differs from its source."""

    def __init__(self, comparison: Comparison) -> None:
        self.comparison = comparison


def check_result(
    open_source: Callable[[], Engine],
    open_result: Callable[[], Engine],
    effect: Effect,
    options: Options,
    checker: Checker | None = None,
) -> Comparison | None:
    """The check that `options` ask for, by `checker` if given. Raises `Withheld` for a result not to be written."""
    asked = CheckOptions.taken_from(options)
    if asked.no_check:
        return None
    checker = checker or partial(check, samples=SampleOptions.taken_from(options))
    comparison = checker(open_source, open_result, effect)
    if comparison.verdict.kind == "different" and not asked.keep:
        raise Withheld(comparison)
    return comparison


def check_and_save(
    model: ir.Model,
    out: Path | None,
    open_source: Callable[[], Engine],
    effect: Effect,
    options: Options,
    notes: list[str],
    checker: Checker | None = None,
) -> Outcome:
    """Checks the file as it was written, and only then gives it its name. With no `out`, checks the model alone."""
    comparison = None

    def verify(written: Path | None) -> None:
        nonlocal comparison

        def open_result() -> Engine:
            # The comparison may be run again later, when the temporary name has gone.
            checked = open_model(written) if written and written.exists() else model
            return OnnxEngine(checked, out.name if out else "the result")

        comparison = check_result(open_source, open_result, effect, options, checker)

    try:
        if out is None:
            verify(None)
        files = save_model(model, out, verify) if out else []
    except Withheld as withheld:
        return Outcome(model, withheld.comparison, [], notes)
    return Outcome(model, comparison, files, notes)

"""A value that Python took out of a tensor during tracing, which the trace then holds as a constant."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path


class Dependence(IntEnum):
    """What a value can change with."""

    NOTHING = 0
    OPEN_SIZES = 1
    DATA = 2


@dataclass
class FrozenValue:
    """One place in the code, with what was frozen each time that it ran."""

    file: str
    line: int
    instruction: int  # tells apart the conversions on one line
    code: str
    is_branch: bool
    is_suspect: bool  # the user's own code computes with it; libraries are written with tracing in mind
    depends_on: Dependence = Dependence.NOTHING
    modules: list[str] = field(default_factory=list)  # the paths of those that ran it
    values: list[str] = field(default_factory=list)
    margins: list[float] = field(default_factory=list)  # left side minus right side, of the comparisons behind it

    @property
    def site(self) -> tuple[str, int, int]:
        return self.file, self.line, self.instruction

    @property
    def place(self) -> str:
        return f"{Path(self.file).name}, line {self.line}"


def changed_values(before: Iterable[FrozenValue], after: Iterable[FrozenValue]) -> list[FrozenValue]:
    """Those of one trace that came out otherwise in another."""
    values = {frozen.site: frozen.values for frozen in after}
    return [frozen for frozen in before if values.get(frozen.site, frozen.values) != frozen.values]

"""What is said of a result after running it beside its source."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

# What a step or a conversion means to do to the results.
Effect = Literal["preserves", "loses precision", "changes"]
VerdictKind = Literal["same", "close", "edited", "different", "not checked"]


@dataclass(frozen=True)
class Verdict:
    kind: VerdictKind
    sentence: str  # "Same results as model.pth (largest difference 3e-06)."

    def __str__(self) -> str:
        return self.sentence


def combined_effect(effects: Iterable[Effect]) -> Effect:
    order: list[Effect] = ["preserves", "loses precision", "changes"]
    return max(effects, key=order.index, default="preserves")

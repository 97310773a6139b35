"""How a backend refuses a model."""

from collections.abc import Sequence
from dataclasses import dataclass

from studio.core.jobs import StudioError


class CannotEmit(Exception):
    """Raised for one node, with the reason. The loop over the nodes collects these."""


@dataclass(frozen=True)
class UnsupportedNode:
    node: str
    op_type: str
    output: str  # its first, by which the window finds it
    reason: str
    deciding_inputs: tuple[str, ...] = ()  # small model inputs that alone give one of its sizes or conditions


class UnsupportedModel(StudioError):
    """Lists every node that a backend cannot take. With `cut_points` as its outputs, the model has none of them."""

    def __init__(
        self, message: str, advice: str, nodes: Sequence[UnsupportedNode], cut_points: Sequence[str] = ()
    ) -> None:
        super().__init__(message, advice)
        self.nodes, self.cut_points = list(nodes), list(cut_points)

"""A comparison with the two models that it is of."""

import dataclasses
from functools import cached_property
from typing import Literal

import onnx_ir as ir

from studio.core.compare import Comparison
from studio.core.compare.report.graph_overlay import tensor_names
from studio.core.project.document import Document
from studio.gui.canvas import Canvas


@dataclasses.dataclass(frozen=True, eq=False)
class ComparedModels:
    comparison: Comparison
    model_a: ir.Model | None = None
    model_b: ir.Model | None = None

    @classmethod
    def of_document(cls, document: Document) -> "ComparedModels":
        assert document.version.comparison
        return cls(document.version.comparison, document.loaded.model, document.model)

    def side_on(self, canvas: Canvas | None) -> Literal["a", "b"] | None:
        shown = canvas.model if canvas else None
        if shown is None or (shown is not self.model_a and shown is not self.model_b):
            return None
        return self._side_with_known_names if self.model_a is self.model_b else "a" if shown is self.model_a else "b"

    @cached_property
    def _side_with_known_names(self) -> Literal["a", "b"]:
        """The side whose tensor names match the graph better, when one graph stands for both sides."""
        assert self.model_a
        names, layers = tensor_names(self.model_a), self.comparison.layers
        return "a" if sum(row.a in names for row in layers) > sum(row.b in names for row in layers) else "b"

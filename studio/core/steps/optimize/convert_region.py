"""Converts a region of the graph to another dtype or shape, with conversion nodes only at its borders."""

from collections.abc import Callable, Collection
from typing import Any

import onnx_ir as ir

from studio.core.passes.matching import attributes
from studio.core.passes.rewriter import Rewriter, inherit_metadata


class RegionConverter:
    """`into(value)` converts a value that enters the region, and `back(new, old)` restores one that leaves it."""

    def __init__(
        self, rewriter: Rewriter, into: Callable[[ir.Value], ir.Value], back: Callable[[ir.Value, ir.Value], ir.Value]
    ) -> None:
        self._rewriter, self._into, self._back = rewriter, into, back
        self._converted: dict[ir.Value, ir.Value] = {}
        self._restored: list[ir.Value] = []

    def convert(self, node: ir.Node, inputs: Collection[int], outputs: Collection[int], **changes: Any) -> None:
        """Call it for nodes of the main graph, in topological order. `inputs` and `outputs` take the new form."""
        rewriter = self._rewriter
        rewriter.insert_at(node)
        operands = [self._enter(value) if at in inputs and value else value for at, value in enumerate(node.inputs)]
        results = rewriter.ops(node.op_type, len(node.outputs), *operands, **attributes(node) | changes)
        rewriter.keep_name_of(node, results[0])
        for new, old in zip(results, node.outputs, strict=True):
            new.name = old.name and new.name  # what was left out stays so
        for at in (at for at in outputs if results[at].name):
            new, results[at] = results[at], self._back(results[at], node.outputs[at])
            self._converted[results[at]] = new
            self._restored.append(results[at])
        rewriter.replace(node, results)

    def finish(self) -> None:
        """Where nothing needs the old form any more, the new one takes over its name."""
        for old in self._restored:
            new, border = self._converted[old], old.producer()
            if border and border.graph is None and new.producer():
                new.name, old.name = old.name, None
                inherit_metadata(new, old)
                self._rewriter.touched.append(new)

    def _enter(self, value: ir.Value) -> ir.Value:
        if value not in self._converted or self._converted[value].graph is None:
            self._converted[value] = self._into(value)
        return self._converted[value]

"""Makes a stretch of the graph work on another form of its tensors, converting only at its borders."""

from collections.abc import Callable, Collection
from typing import Any

import onnx_ir as ir

from studio.core.passes.matching import attributes
from studio.core.passes.rewriter import Rewriter


class Reformer:
    """`into(value)` makes the new form of a value, and `back(new, old)` makes the old form again."""

    def __init__(
        self, editor: Rewriter, into: Callable[[ir.Value], ir.Value], back: Callable[[ir.Value, ir.Value], ir.Value]
    ) -> None:
        self._editor, self._into, self._back = editor, into, back
        self._forms: dict[ir.Value, ir.Value] = {}
        self._returned: list[ir.Value] = []

    def convert(self, node: ir.Node, inputs: Collection[int], outputs: Collection[int], **changes: Any) -> None:
        """Call it for nodes of the main graph, in running order. `inputs` and `outputs` take the new form."""
        editor = self._editor
        editor.stand_before(node)
        given = [self._form_of(value) if at in inputs and value else value for at, value in enumerate(node.inputs)]
        made = editor.ops(node.op_type, len(node.outputs), *given, **attributes(node) | changes)
        editor.keep_name_of(node, made[0])
        for new, old in zip(made, node.outputs, strict=True):
            new.name = old.name and new.name  # what was left out stays so
        for at in (at for at in outputs if made[at].name):
            new, made[at] = made[at], self._back(made[at], node.outputs[at])
            self._forms[made[at]] = new
            self._returned.append(made[at])
        editor.replace(node, made)

    def finish(self) -> None:
        """Where nothing needs the old form any more, the new one takes over its name."""
        for old in self._returned:
            new, border = self._forms[old], old.producer()
            if border and border.graph is None and (node := new.producer()):
                new.name, old.name = old.name, None
                node.metadata_props.update(border.metadata_props)
                self._editor.touched.append(new)

    def _form_of(self, value: ir.Value) -> ir.Value:
        if value not in self._forms or self._forms[value].graph is None:
            self._forms[value] = self._into(value)
        return self._forms[value]

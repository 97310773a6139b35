"""Finds nodes and tensors by name, operator or attribute."""

import re
from dataclasses import dataclass

import onnx_ir as ir

from studio.core.model.formatting import attribute_text
from studio.core.model.graphs import all_graphs
from studio.core.model.subgraphs import first_output_name, node_label


@dataclass(frozen=True)
class SearchHit:
    subject: ir.Node | ir.Value
    kind: str  # the operator, or "Input", "Output" or "Weights"
    name: str

    @property
    def tensor(self) -> str:
        return first_output_name(self.subject) if isinstance(self.subject, ir.Node) else self.name


class SearchIndex:
    def __init__(self, model: ir.Model) -> None:
        self._entries: list[tuple[str, SearchHit]] = []
        for graph in all_graphs(model):
            self._add_values([value for value in graph.inputs if not value.is_initializer()], "Input")
            self._entries += [(_text_of(node), SearchHit(node, node.op_type, node_label(node))) for node in graph]
            self._add_values(list(graph.outputs), "Output")
            self._add_values(list(graph.initializers.values()), "Weights")

    def _add_values(self, values: list[ir.Value], kind: str) -> None:
        self._entries += [((value.name or "").casefold(), SearchHit(value, kind, value.name or "")) for value in values]

    def find(self, query: str) -> list[SearchHit]:
        """Return the hits that contain every word, ignoring case. Exact names come first, then exact operators."""
        wanted = query.strip().casefold()
        words = re.sub(r"\s*([=,])\s*", r"\1", wanted).replace("=[", "=").removesuffix("]").split()
        entries = self._entries if words else []
        for word in words:
            entries = [entry for entry in entries if word in entry[0]]

        def rank(hit: SearchHit) -> int:
            is_named = wanted in (hit.name.casefold(), hit.tensor.casefold())
            return 0 if is_named else 1 if hit.kind.casefold() in words else 2

        return sorted((hit for _, hit in entries), key=rank)


def _text_of(node: ir.Node) -> str:
    parts = [node.op_type, node.domain, node.name or "", *(value.name or "" for value in node.outputs)]
    parts += [f"{name}={attribute_text(a, longest=16).replace(', ', ',')}" for name, a in node.attributes.data.items()]
    return "\n".join(parts).casefold()

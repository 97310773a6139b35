"""The base class of edits, and the workspace in which they look up, name and create nodes and values."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar, TypeVar

import onnx_ir as ir
from pydantic import ConfigDict

from studio.core.compare.verdict import Effect
from studio.core.jobs import StudioError
from studio.core.model import StoredTensor, UniqueNames, all_graphs
from studio.core.model.io.tensors import stored_like
from studio.core.model.subgraphs import GraphScope, ScopeKey, all_scopes, main_scope
from studio.core.steps.base import Change, Step
from studio.core.steps.edit.addresses import (
    NodeAddress,
    ValueAddress,
    find_graph,
    find_node,
    find_value,
    node_index,
    values_of,
)
from studio.core.steps.edit.value_types import invalidate_types

Found = TypeVar("Found")
_INDEX_THRESHOLD = 16


class Redoable(Change):
    """A fast, deterministic change, which the history may replay instead of storing its result."""


class Edit(Step):
    model_config = ConfigDict(ser_json_inf_nan="constants")

    effect: ClassVar[Effect] = "changes"
    whole_model: ClassVar[bool] = False  # it concerns the model as a whole, and cannot be repeated block by block

    def parts(self) -> list["Edit"]:
        """Return the single edits that this one consists of."""
        return [self]

    def apply(self, model: ir.Model) -> Change:
        work = Workspace(model)
        summary = self.edit(work)
        return work.finish(summary)

    @abstractmethod
    def edit(self, work: "Workspace") -> str:
        """Make the change, and return a summary for the user."""


class Workspace:
    def __init__(self, model: ir.Model, parent: "Workspace | None" = None) -> None:
        """With a `parent`, new names and changes are recorded there."""
        self.model = model
        self.is_redoable = True  # cleared by slow edits, which infer shapes or rewrite a large weight
        self.created: list[ir.Node | ir.Value] = parent.created if parent else []
        self._claimed: list[str] = parent._claimed if parent else []
        self._touched: list[ir.Value] = parent._touched if parent else []
        self._changed: list[ir.Node] = parent._changed if parent else []
        self._names: UniqueNames | None = parent.names if parent else None
        self._scopes: dict[ir.Graph, GraphScope] = {model.graph: main_scope(model)}

    def look_up(self, kind: str, ref: Any, find: Callable[[ir.Model, Any], Found]) -> Found:
        return find(self.model, ref)

    def node(self, ref: str | NodeAddress) -> ir.Node:
        return self.look_up("node", ref, find_node)

    def nodes(self, refs: Sequence[str | NodeAddress]) -> list[ir.Node]:
        """Look up many nodes through one index, which avoids a scan of the model for each."""
        index = node_index(self.model) if len(refs) > _INDEX_THRESHOLD else {}
        return [self.look_up("node", ref, lambda model, ref: index.get(ref) or find_node(model, ref)) for ref in refs]

    def value(self, ref: str | ValueAddress) -> ir.Value:
        return self.look_up("value", ref, find_value)

    def graph(self, path: ScopeKey) -> ir.Graph:
        return self.look_up("graph", path, find_graph)

    def all_values(self) -> Iterator[ir.Value]:
        return (value for graph in all_graphs(self.model) for value in values_of(graph))

    def graphs_changed(self) -> None:
        """Drop the caches, after something else has rebuilt the model's graphs."""
        self._scopes.clear()
        self._names = None

    def scope_of(self, graph: ir.Graph | None) -> GraphScope:
        assert graph is not None
        if graph not in self._scopes:
            self._scopes = {scope.graph: scope for scope in all_scopes(self.model)}
        return self._scopes[graph]

    def root_of(self, graph: ir.Graph | None) -> ir.Graph:
        """Return the main graph or the function that contains a subgraph."""
        scope = self.scope_of(graph)
        while scope.owner is not None and scope.parent is not None:
            scope = scope.parent
        return scope.graph

    def opset(self, graph: ir.Graph | None, domain: str = "") -> int | None:
        imports = {**self.model.opset_imports, **self.root_of(graph).opset_imports}
        return imports.get(domain, None if domain else imports.get("ai.onnx"))

    @property
    def names(self) -> UniqueNames:
        if self._names is None:
            self._names = UniqueNames(self.model)
            for name in self._claimed:
                self._names.new(name)
        return self._names

    def claim_value_name(self, name: str) -> str:
        """Reserve a user's name. It must be unique in every graph, since subgraphs see the names around them."""
        if not name.strip():
            raise StudioError("A value cannot have an empty name.", "Type a name.")
        if any(value.name == name for value in self.all_values()):
            raise StudioError(f"Another value is called “{name}” already.", "Choose another name.")
        self._reserve(name)
        return name

    def claim_node_name(self, name: str, graph: ir.Graph) -> str:
        if name and any(node.name == name for node in graph):
            raise StudioError(f"Another node is called “{name}” already.", "Choose another name.")
        self._reserve(name)
        return name

    def _reserve(self, name: str) -> None:
        self._claimed.append(name)
        if self._names:  # listing every name takes time, which a plain rename need not spend
            self._names.new(name)

    def new_node(
        self,
        op_type: str,
        inputs: Sequence[ir.Value | None],
        attributes: Iterable[ir.Attr] = (),
        name: str | None = None,
        outputs: int = 1,
        domain: str = "",
    ) -> ir.Node:
        """Create a named node that is in no graph yet."""
        node = ir.Node(domain, op_type, inputs, attributes, num_outputs=outputs, name=name or self.names.new(op_type))
        for index, value in enumerate(node.outputs):
            value.name = self.names.new(f"{node.name}_output" + (f"_{index}" if outputs > 1 else ""))
        self.created += [node, *node.outputs]
        self.changed(node)
        return node

    def new_constant(self, tensor: ir.TensorProtocol, name: str, graph: ir.Graph | None) -> ir.Value:
        """Create a constant that `graph` can read. `name` must be unused."""
        tensor, root = renamed_tensor(tensor, name), self.root_of(graph)
        value = ir.Value(name=name, type=ir.TensorType(tensor.dtype), shape=ir.Shape(tensor.shape.numpy()))
        if root is self.model.graph:
            value.const_value = tensor
            root.register_initializer(value)
            if self.model.ir_version < 4:  # such files must list every weight among the inputs
                root.inputs.append(value)
        else:  # a function cannot hold weights
            node = ir.Node("", "Constant", [], [ir.AttrTensor("value", tensor)], outputs=[value], name="")
            prepend_node(root, node)
        self.created.append(value)
        return value

    def touch(self, *values: ir.Value) -> None:
        self._touched += values

    def changed(self, node: ir.Node) -> None:
        """Record that the node's outputs may now have another type or shape."""
        self._changed.append(node)
        self.touch(*node.outputs)

    def consumers_changed(self, value: ir.Value) -> None:
        self._changed += value.consumers()
        self.touch(value)

    def invalidate_stale_types(self) -> None:
        invalidate_types(self.model, self._changed, self.scope_of)
        self._changed.clear()

    def finish(self, summary: str) -> Change:
        self.invalidate_stale_types()
        existing = (value.name for value in self._touched if value.name and value.graph is not None)
        return (Redoable if self.is_redoable else Change)(summary, tuple(dict.fromkeys(existing)))


def renamed_tensor(tensor: ir.TensorProtocol, name: str) -> ir.TensorProtocol:
    """Return the same data under another name. The tensor itself is shared with earlier versions."""
    if isinstance(tensor, StoredTensor):
        renamed = stored_like(tensor.file, tensor.offset or 0, tensor)
    else:
        renamed = ir.serde.deserialize_tensor(ir.serde.serialize_tensor(tensor))
    renamed.name = name
    return renamed


def rename(value: ir.Value, name: str) -> None:
    if value.const_value is not None:
        value.const_value = renamed_tensor(value.const_value, name)
    value.name = name


def prepend_node(graph: ir.Graph, node: ir.Node) -> None:
    if len(graph):
        graph.insert_before(graph[0], node)
    else:
        graph.append(node)


def listed(names: Iterable[object], limit: int = 3) -> str:
    words = [str(name) for name in names]
    return ", ".join(words) if len(words) <= limit else f"{', '.join(words[:limit])} and {len(words) - limit} more"

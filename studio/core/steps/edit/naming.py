"""Names and descriptions. None of these edits changes what the model computes."""

from pydantic import Field

from studio.core.jobs import StudioError
from studio.core.model.subgraphs import node_label
from studio.core.steps.edit.addresses import NodeRef, ValueRef
from studio.core.steps.edit.literals import parse_int
from studio.core.steps.edit.workspace import Edit, Workspace, listed, rename


class RenameNode(Edit):
    """Gives a node another name."""

    id = "rename-node"
    title = "Rename a node"
    effect = "preserves"

    node: NodeRef = Field(title="Node", description="The node to rename.")
    to: str = Field(title="New name", description="No other node of its graph may have it.")

    def edit(self, work: Workspace) -> str:
        node = work.node(self.node)
        before = node_label(node)
        assert node.graph is not None
        if self.to != node.name:
            node.name = work.claim_node_name(self.to, node.graph)
        work.touch(*node.outputs)
        return f"Renamed node {before} to {node.name}" if node.name else f"Removed the name of node {before}"


class RenameValue(Edit):
    """Gives a value, weight, input or output another name, wherever it is read."""

    id = "rename-value"
    title = "Rename a value"
    effect = "preserves"

    value: ValueRef = Field(title="Value", description="The value to rename.")
    to: str = Field(title="New name", description="No other value may have it.")

    def edit(self, work: Workspace) -> str:
        value = work.value(self.value)
        before = value.name
        if self.to != before:
            rename(value, work.claim_value_name(self.to))
        work.touch(value)
        return f"Renamed {before} to {value.name}"


class SetMetadata(Edit):
    """Changes the model's description, and the entries that programs read from it."""

    id = "set-metadata"
    title = "Edit the metadata"
    whole_model = True
    effect = "preserves"

    graph_name: str | None = Field(None, title="Name", description="The name of the main graph.")
    doc_string: str | None = Field(None, title="Description", description="What the model is for.")
    producer_name: str | None = Field(None, title="Made by", description="The program that made the model.")
    producer_version: str | None = Field(None, title="Its version", description="The version of that program.")
    domain: str | None = Field(None, title="Domain", description="Who owns the model, as in com.example.")
    model_version: int | None = Field(None, title="Model version", description="A whole number.")
    entries: dict[str, str | None] = Field({}, title="Entries", description="Keys and values. null removes a key.")

    def edit(self, work: Workspace) -> str:
        model = work.model
        given = {name: value for name, value in self if name != "entries" and value is not None}
        if self.graph_name == "" or "" in self.entries:
            raise StudioError("The graph's name and the keys of entries cannot be empty.", "Type a name.")
        for name, value in given.items():
            if name == "graph_name":
                model.graph.name = value
            else:
                setattr(model, name, parse_int(value) if name == "model_version" else value)
        for key, text in self.entries.items():
            if text is None:
                model.metadata_props.pop(key, None)
            else:
                model.metadata_props[key] = text
        titles = [(SetMetadata.model_fields[name].title or name).lower() for name in given]
        return f"Edited the metadata: {listed([*titles, *self.entries]) or 'no change'}"

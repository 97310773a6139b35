"""Edits by hand."""

from studio.core.steps.base import Step
from studio.core.steps.edit.addresses import node_address, value_address
from studio.core.steps.edit.attributes import SetAttribute
from studio.core.steps.edit.declared import settle_types
from studio.core.steps.edit.extract import Extract
from studio.core.steps.edit.input_shapes import SetBatch, SetInputShapes
from studio.core.steps.edit.naming import RenameNode, RenameValue, SetMetadata
from studio.core.steps.edit.removal import RemoveBranch, RemoveNode
from studio.core.steps.edit.workspace import Edit

STEPS: list[type[Step]] = [
    SetAttribute,
    RemoveNode,
    RemoveBranch,
    RenameNode,
    RenameValue,
    SetMetadata,
    SetInputShapes,
    SetBatch,
    Extract,
]

__all__ = ["STEPS", "Edit", "node_address", "settle_types", "value_address"]

"""Manual edits of the graph."""

from studio.core.steps.base import Step
from studio.core.steps.edit.addresses import node_address, node_addresses, value_address
from studio.core.steps.edit.attributes import SetAttribute
from studio.core.steps.edit.compound import Several
from studio.core.steps.edit.connections import Connect, ConnectOutput
from studio.core.steps.edit.everywhere import Everywhere
from studio.core.steps.edit.extract import Extract
from studio.core.steps.edit.fragments import Duplicate, Paste
from studio.core.steps.edit.input_shapes import SetBatch, SetInputShapes
from studio.core.steps.edit.interface import AddInput, AddOutput, RemoveInput, RemoveOutput, Reorder, SetType
from studio.core.steps.edit.join import Join
from studio.core.steps.edit.literals import Constant
from studio.core.steps.edit.naming import RenameNode, RenameValue, SetMetadata
from studio.core.steps.edit.nodes import AddNode, InsertNode, ReplaceOperator
from studio.core.steps.edit.removal import RemoveBranch, RemoveNode, RemoveNodes
from studio.core.steps.edit.task import SetPreprocessing, SetTask
from studio.core.steps.edit.weights import (
    AddInitializer,
    CastInitializer,
    FillInitializer,
    InvertInitializer,
    ReplaceInitializer,
    ReshapeInitializer,
    ScaleInitializer,
    SetCell,
    TransposeInitializer,
)
from studio.core.steps.edit.workspace import Edit

STEPS: list[type[Step]] = [
    *(AddNode, InsertNode, ReplaceOperator, SetAttribute, Connect, ConnectOutput),
    *(RemoveNode, RemoveNodes, RemoveBranch, Duplicate, Paste),
    *(RenameNode, RenameValue, SetMetadata, SetTask, SetPreprocessing),
    *(AddInput, RemoveInput, AddOutput, RemoveOutput, Reorder, SetType, SetInputShapes, SetBatch),
    *(AddInitializer, SetCell, ReplaceInitializer, FillInitializer, ScaleInitializer, InvertInitializer),
    *(CastInitializer, ReshapeInitializer, TransposeInitializer),
    *(Extract, Join, Several, Everywhere),
]

__all__ = ["STEPS", "Constant", "Edit", "node_address", "node_addresses", "value_address"]

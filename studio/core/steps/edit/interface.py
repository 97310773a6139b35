"""Adding, removing, ordering and retyping the inputs and outputs of a model."""

from collections.abc import MutableSequence
from typing import Annotated, Any, Literal

import onnx_ir as ir
from pydantic import Field

from studio.core.jobs import StudioError
from studio.core.jobs.options import RefersTo
from studio.core.model import InputShape
from studio.core.model.formatting import ValueType, declared_type, dtype_name
from studio.core.model.specs import parse_shape
from studio.core.model.subgraphs import ScopeKey
from studio.core.passes.matching import is_constant
from studio.core.steps.edit import subgraph_interface
from studio.core.steps.edit.addresses import ValueRef
from studio.core.steps.edit.literals import Constant
from studio.core.steps.edit.removal import remove_nodes
from studio.core.steps.edit.value_types import clear_type_pending, data_type, declare, mark_type_pending
from studio.core.steps.edit.wiring import compact_inputs, redirect, replace_output, replace_uses, upstream
from studio.core.steps.edit.workspace import Edit, Workspace, listed, prepend_node, rename


class AddInput(Edit):
    """Adds an input to the model, or a value that is handed from turn to turn to the body of a Loop."""

    id = "add-input"
    title = "Add an input"
    whole_model = True

    input: InputShape = Field(
        title="Input", description="A name and a shape, as in mask=1x128. For another type than float32: 1x128:int64."
    )
    graph: ScopeKey = Field((), title="Body", description="The body of a Loop. By default, the main graph.")
    start: ValueRef | None = Field(None, title="First value", description="In a Loop: its value in the first turn.")

    def edit(self, work: Workspace) -> str:
        graph, value = work.graph(self.graph), ir.Value(name=work.claim_value_name(self.input.name))
        if graph is not work.model.graph:
            subgraph_interface.add_loop_carried(
                work, graph, value, None if self.start is None else work.value(self.start)
            )
        elif self.input.shape is None:
            raise StudioError(f"The input “{value.name}” needs a shape.", "Give one, as in 1x3x224x224.")
        else:
            declare(value, ValueType(self.input.dtype or "float32", self.input.shape))
            graph.inputs.insert(sum(not other.is_initializer() for other in graph.inputs), value)
        work.touch(value)
        return f"Added the input {value.name}"


class RemoveInput(Edit):
    """Removes an input. What read it reads a constant instead, or is left to be connected."""

    id = "remove-input"
    title = "Remove an input"
    whole_model = True

    value: ValueRef = Field(title="Input", description="The input to remove.")
    constant: Any = Field(
        None, title="Fixed value", description="Numbers to use in its place. One number fills its whole shape."
    )

    def edit(self, work: Workspace) -> str:
        value = work.value(self.value)
        graph, name = value.graph, value.name or ""
        if graph is None or not value.is_graph_input() or value.is_graph_output():
            raise StudioError(f"“{name}” is not an input, or is an output too.", "Choose one of the inputs.")
        if value.is_initializer() and work.model.ir_version < 4:
            raise StudioError(f"“{name}” is a weight, which so old a file must list as an input.", "Leave it there.")
        if graph is work.model.graph:
            graph.inputs.remove(value)
        else:
            subgraph_interface.remove_loop_carried(work, value)
        work.consumers_changed(value)
        if value.is_initializer():
            return f"Made the weight {name} a constant"
        fixed = None
        if self.constant is not None:
            shape = value.shape.numpy() if value.shape is not None and value.shape.is_static() else None
            fixed = work.new_constant(Constant(values=self.constant, shape=shape).tensor(value.dtype), name, graph)
        consumers = value.consumers()
        replace_uses(value, fixed)
        for consumer in consumers:
            compact_inputs(consumer)
        return f"Replaced the input {name} with a constant" if fixed else f"Removed the input {name}"


class AddOutput(Edit):
    """Makes a value an output of the model. In a body, it becomes a further result of the If, Loop or Scan."""

    id = "add-output"
    title = "Add an output"

    value: ValueRef = Field(title="Value", description="The value to give out.")
    name: str | None = Field(None, title="Name", description="By default it keeps its name.")
    otherwise: ValueRef | None = Field(
        None, title="In the other branch", description="In a branch of an If: what the other branch gives."
    )

    def edit(self, work: Workspace) -> str:
        value = work.value(self.value)
        if value.graph is not work.model.graph:
            value = subgraph_interface.add_body_output(
                work, value, work.value(self.otherwise) if self.otherwise else None
            )
        elif value.is_graph_output():
            raise StudioError(f"“{value.name}” is an output already.", "Choose another value.")
        else:
            if value.producer() is None:
                work.model.graph.append(identity := work.new_node("Identity", [value]))
                value = identity.outputs[0]
            work.model.graph.outputs.append(value)
            mark_type_pending(value)
        if self.name and self.name != value.name:
            rename(value, work.claim_value_name(self.name))
        work.touch(value)
        return f"Added the output {value.name}"


class RemoveOutput(Edit):
    """Removes an output, with the nodes that only it needs."""

    id = "remove-output"
    title = "Remove an output"

    value: ValueRef = Field(title="Output", description="The output to remove.")
    keep_nodes: bool = Field(False, title="Keep its nodes", description="Leave the nodes that only it needs.")

    def edit(self, work: Workspace) -> str:
        value = work.value(self.value)
        graph, name = value.graph, value.name
        if graph is None or not value.is_graph_output():
            raise StudioError(f"“{name}” is not an output.", "Choose one of the outputs.")
        if graph is work.model.graph:
            graph.outputs.remove(value)
            clear_type_pending(value)
        else:
            subgraph_interface.remove_body_output(work, value)
        if not self.keep_nodes and graph.outputs:
            ancestors = upstream([value])
            others = [result for node in graph if node not in ancestors for result in node.outputs]
            needed = upstream([*graph.outputs, *others])
            remove_nodes(work, [node for node in graph if node in ancestors and node not in needed])
        return f"Removed the output {name}"


class Reorder(Edit):
    """Puts the model's inputs or outputs in another order."""

    id = "reorder"
    title = "Reorder inputs or outputs"
    whole_model = True

    side: Literal["inputs", "outputs"] = Field(title="Side", description="Whether the inputs or the outputs move.")
    order: Annotated[list[str], RefersTo("value")] = Field(
        min_length=1, title="Order", description="Names, in their new order. Any that are left out follow them."
    )

    def edit(self, work: Workspace) -> str:
        values: MutableSequence[ir.Value] = getattr(work.model.graph, self.side)
        names = [value.name for value in values]
        for name in self.order:
            if name not in names:
                raise StudioError(f"“{name}” is not among the model's {self.side}.", f"They are: {listed(names, 12)}.")
        values[:] = sorted(values, key=lambda v: self.order.index(v.name) if v.name in self.order else len(self.order))
        return f"Put the {self.side} in the order {listed((v.name for v in values if not v.is_initializer()), 6)}"


class SetType(Edit):
    """Gives an input or an output another type. A Cast is added, so that the nodes work as before."""

    id = "set-type"
    title = "Change the type"
    whole_model = True

    value: ValueRef = Field(title="Input or output", description="The one to change.")
    dtype: str = Field(title="Type", description="Such as float32, float16, int64 or uint8.")
    shape: str | None = Field(
        None, title="Shape", description="A shape to declare, with any number of dimensions. By default it stays."
    )
    cast: bool = Field(True, title="Add a Cast", description="Without it, only the declaration changes.")

    def edit(self, work: Workspace) -> str:
        value, dtype = work.value(self.value), data_type(self.dtype)
        graph, name, old_dtype = value.graph, value.name, value.dtype
        is_input = value.is_graph_input()
        if graph is None or not (is_input or value.is_graph_output()) or is_constant(value):
            raise StudioError(f"“{name}” is not an input or an output.", "Insert a Cast to change another value.")
        if is_input and graph is not work.model.graph:
            raise StudioError(f"“{name}” has the type of what its body is given.", "Insert a Cast before that node.")
        try:
            shape = declared_type(value).shape if self.shape is None else parse_shape(self.shape)
        except ValueError as error:
            raise StudioError(f"The shape cannot be used: {error}.") from error
        if is_input:
            work.consumers_changed(value)
        if self.cast and old_dtype != dtype and is_input and old_dtype is not None:
            prepend_node(graph, cast := work.new_node("Cast", [value], [ir.AttrInt64("to", int(old_dtype))]))
            redirect(work, value, cast.outputs[0], exclude=cast)
        elif self.cast and old_dtype != dtype and not is_input:
            graph.append(cast := work.new_node("Cast", [value], [ir.AttrInt64("to", int(dtype))]))
            replace_output(work, value, cast.outputs[0])
            value = cast.outputs[0]
        work.invalidate_stale_types()
        if shape is None and not is_input:
            mark_type_pending(value)
            value.type = ir.TensorType(dtype)
        else:
            declare(value, ValueType(dtype_name(dtype), shape))
        work.touch(value)
        return f"Changed {name} to {ValueType(dtype_name(dtype), None if self.shape is None else shape)}"

"""Joining two models, output to input."""

from typing import Annotated, Literal

import onnx_ir as ir
from pydantic import Field

from studio.core.data import class_names_of, preprocessing_of, set_class_names, set_preprocessing
from studio.core.jobs import StudioError
from studio.core.jobs.options import FilePicker
from studio.core.model import copy_model, opset_of, real_inputs
from studio.core.model.formatting import ValueType, declared_type
from studio.core.steps.edit.attachments import ModelFile
from studio.core.steps.edit.fragments import graft, move_to_opset, set_ir_version
from studio.core.steps.edit.value_types import await_type, declare_types, stop_awaiting
from studio.core.steps.edit.wiring import as_own_output, replace_uses
from studio.core.steps.edit.workspace import Edit, Workspace, listed, rename


def fits(given: ValueType, taken: ValueType) -> bool:
    if given.dtype and taken.dtype and given.dtype != taken.dtype:
        return False
    if given.shape is None or taken.shape is None:
        return True
    sizes = zip(given.shape, taken.shape, strict=False)
    clash = any(isinstance(a, int) and isinstance(b, int) and a != b and min(a, b) > 0 for a, b in sizes)
    return len(given.shape) == len(taken.shape) and not clash


def likely_links(first: ir.Model, second: ir.Model) -> dict[str, str]:
    """For inputs of `second`, the output of `first` that is surely meant: by name, or as the only one that fits."""
    outputs, inputs = list(first.graph.outputs), real_inputs(second)
    if len(outputs) == len(inputs) == 1:
        return {inputs[0].name or "": outputs[0].name or ""}
    pairs = [(taken, given) for taken in inputs for given in outputs if taken.name == given.name]
    if not pairs:
        fitting = [(t, g) for t in inputs for g in outputs if fits(declared_type(g), declared_type(t))]
        pairs = [(t, g) for t, g in fitting if sum(t is other or g is also for other, also in fitting) == 1]
    return {taken.name or "": given.name or "" for taken, given in pairs}


class Join(Edit):
    """Joins another model to this one, output to input. Inputs and outputs that are not linked stay."""

    id = "join"
    title = "Join another model"
    whole_model = True

    file: Annotated[ModelFile, FilePicker("open", "ONNX (*.onnx)")] = Field(title="Model", description="An ONNX file.")
    position: Literal["after", "before"] = Field("after", title="It runs", description="After this one, or before.")
    links: dict[str, str] | None = Field(
        None,
        title="Links",
        description="For inputs of the later model, the output of the earlier one. By default by name, or by shape.",
    )

    def edit(self, work: Workspace) -> str:
        model, work.is_quick = work.model, False
        work.forget_outdated_types()
        declare_types(model)
        other = copy_model(self.file.model)
        declare_types(other)
        opset = max(opset_of(model), opset_of(other))
        move_to_opset(model, opset)
        move_to_opset(other, opset)
        work.graphs_changed()
        set_ir_version(model, max(model.ir_version, other.ir_version))
        first, second = (model, other) if self.position == "after" else (other, model)
        links = self._links(first, second)
        set_preprocessing(model, preprocessing_of(first))
        set_class_names(model, class_names_of(second))

        inputs = [*real_inputs(first), *(value for value in real_inputs(second) if value not in links)]
        loose = [value for value in first.graph.outputs if value not in links.values()]
        outputs = [*second.graph.outputs, *loose]
        names = {value: value.name or "" for value in (*inputs, *outputs)}
        weights = [value for value in model.graph.inputs if value.is_initializer()]
        formers = list(other.graph.outputs)
        grafted = graft(work, other, model.graph, links if first is model else {}, first=first is other)
        moved = dict(zip(formers, grafted, strict=True))
        for taken, given in links.items():
            stop_awaiting(given)
            moved[taken] = moved.get(given, given)
            work.readers_changed(taken)
            replace_uses(taken, moved[taken])
        weights += [value for value in model.graph.inputs if value.is_initializer() and value not in weights]
        model.graph.outputs.clear()
        model.graph.inputs[:] = [*inputs, *weights]
        for value in outputs:
            model.graph.outputs.append(as_own_output(work, moved.get(value, value), model.graph))
            await_type(model.graph.outputs[-1], value)
        for value, former in zip([*inputs, *model.graph.outputs], [*inputs, *outputs], strict=True):
            _take_name_back(work, value, names[former])
        work.touch(*(moved[taken] for taken in links))
        return f"Joined {self.file} {self.position} this model, at {listed(moved[taken].name for taken in links)}"

    def _links(self, first: ir.Model, second: ir.Model) -> dict[ir.Value, ir.Value]:
        outputs = {value.name: value for value in first.graph.outputs}
        inputs = {value.name: value for value in real_inputs(second)}
        ends = f"The earlier model gives {listed(outputs, 8)}; the later one takes {listed(inputs, 8)}."
        named = likely_links(first, second) if self.links is None else self.links
        if self.links == {}:
            raise StudioError("Nothing is linked.", f"Let at least one input read an output. {ends}")
        if not named:
            raise StudioError("It is not clear which output goes to which input.", f"Give the links. {ends}")
        for taken, given in named.items():
            if taken not in inputs or given not in outputs:
                raise StudioError(f"There is no output “{given}” to link to an input “{taken}”.", ends)
            if not fits(gives := declared_type(outputs[given]), takes := declared_type(inputs[taken])):
                raise StudioError(
                    f"The output “{given}” is {gives}, and the input “{taken}” takes {takes}.",
                    "Change one of them first, with a Cast or a Reshape or by setting the input's shape.",
                )
        return {inputs[taken]: outputs[given] for taken, given in named.items()}


def _take_name_back(work: Workspace, value: ir.Value, name: str) -> None:
    """An input or output keeps its name if what clashed with it now lies inside the model."""
    if value.name == name:
        return
    holders = [other for other in work.all_values() if other.name == name]
    if not any(other.graph is value.graph and (other.is_graph_input() or other.is_graph_output()) for other in holders):
        for other in holders:
            rename(other, work.names.new(name))
        rename(value, name)

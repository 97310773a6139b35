"""Joining two models, output to input."""

from typing import Annotated, Literal

import onnx_ir as ir
from pydantic import Field

from studio.core.data import preprocessing_of, set_preprocessing
from studio.core.data.audio.record import SOUND_KEY
from studio.core.data.preprocessing import CLASS_NAMES_KEY
from studio.core.data.task_spec import TASK_KEY
from studio.core.data.tokenizer import TOKENIZER_KEY
from studio.core.jobs import StudioError
from studio.core.jobs.options import FilePicker
from studio.core.model import copy_model, opset_of, real_inputs
from studio.core.model.formatting import ValueType, declared_type
from studio.core.steps.edit.attachments import ModelFile
from studio.core.steps.edit.fragments import graft, move_to_opset, set_ir_version
from studio.core.steps.edit.value_types import clear_type_pending, declare_types, mark_type_pending
from studio.core.steps.edit.wiring import ensure_own_output, replace_uses
from studio.core.steps.edit.workspace import Edit, Workspace, listed, rename


def types_compatible(source: ValueType, target: ValueType) -> bool:
    if source.dtype and target.dtype and source.dtype != target.dtype:
        return False
    if source.shape is None or target.shape is None:
        return True
    sizes = zip(source.shape, target.shape, strict=False)
    clash = any(isinstance(a, int) and isinstance(b, int) and a != b and min(a, b) > 0 for a, b in sizes)
    return len(source.shape) == len(target.shape) and not clash


def likely_links(first: ir.Model, second: ir.Model) -> dict[str, str]:
    """Map inputs of `second` to outputs of `first` where that is unambiguous: by name, or as the only fit."""
    outputs, inputs = list(first.graph.outputs), real_inputs(second)
    if len(outputs) == len(inputs) == 1:
        return {inputs[0].name or "": outputs[0].name or ""}
    pairs = [(target, source) for target in inputs for source in outputs if target.name == source.name]
    if not pairs:
        fitting = [(t, s) for t in inputs for s in outputs if types_compatible(declared_type(s), declared_type(t))]
        pairs = [(t, s) for t, s in fitting if sum(t is other or s is also for other, also in fitting) == 1]
    return {target.name or "": source.name or "" for target, source in pairs}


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
        model, work.is_redoable = work.model, False
        work.invalidate_stale_types()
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
        for key, owner in ((SOUND_KEY, first), (TOKENIZER_KEY, first), (TASK_KEY, second), (CLASS_NAMES_KEY, second)):
            if key in owner.metadata_props:
                model.metadata_props[key] = owner.metadata_props[key]
            else:
                model.metadata_props.pop(key, None)

        inputs = [*real_inputs(first), *(value for value in real_inputs(second) if value not in links)]
        unlinked = [value for value in first.graph.outputs if value not in links.values()]
        outputs = [*second.graph.outputs, *unlinked]
        names = {value: value.name or "" for value in (*inputs, *outputs)}
        weights = [value for value in model.graph.inputs if value.is_initializer()]
        old_outputs = list(other.graph.outputs)
        grafted = graft(work, other, model.graph, links if first is model else {}, first=first is other)
        moved = dict(zip(old_outputs, grafted, strict=True))
        for target, source in links.items():
            clear_type_pending(source)
            moved[target] = moved.get(source, source)
            work.consumers_changed(target)
            replace_uses(target, moved[target])
        weights += [value for value in model.graph.inputs if value.is_initializer() and value not in weights]
        model.graph.outputs.clear()
        model.graph.inputs[:] = [*inputs, *weights]
        for value in outputs:
            model.graph.outputs.append(ensure_own_output(work, moved.get(value, value), model.graph))
            mark_type_pending(model.graph.outputs[-1], value)
        for value, old in zip([*inputs, *model.graph.outputs], [*inputs, *outputs], strict=True):
            _restore_name(work, value, names[old])
        work.touch(*(moved[target] for target in links))
        return f"Joined {self.file} {self.position} this model, at {listed(moved[target].name for target in links)}"

    def _links(self, first: ir.Model, second: ir.Model) -> dict[ir.Value, ir.Value]:
        outputs = {value.name: value for value in first.graph.outputs}
        inputs = {value.name: value for value in real_inputs(second)}
        interface = f"The earlier model gives {listed(outputs, 8)}; the later one takes {listed(inputs, 8)}."
        named = likely_links(first, second) if self.links is None else self.links
        if self.links == {}:
            raise StudioError("Nothing is linked.", f"Let at least one input read an output. {interface}")
        if not named:
            raise StudioError("It is not clear which output goes to which input.", f"Give the links. {interface}")
        for target, source in named.items():
            if target not in inputs or source not in outputs:
                raise StudioError(f"There is no output “{source}” to link to an input “{target}”.", interface)
            source_type, target_type = declared_type(outputs[source]), declared_type(inputs[target])
            if not types_compatible(source_type, target_type):
                raise StudioError(
                    f"The output “{source}” is {source_type}, and the input “{target}” takes {target_type}.",
                    "Change one of them first, with a Cast or a Reshape or by setting the input's shape.",
                )
        return {inputs[target]: outputs[source] for target, source in named.items()}


def _restore_name(work: Workspace, value: ir.Value, name: str) -> None:
    """Restore an input's or output's name if the value that it clashed with is now internal."""
    if value.name == name:
        return
    namesakes = [other for other in work.all_values() if other.name == name]
    if not any(v.graph is value.graph and (v.is_graph_input() or v.is_graph_output()) for v in namesakes):
        for other in namesakes:
            rename(other, work.names.new(name))
        rename(value, name)

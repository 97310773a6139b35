"""Changing the shapes that a model takes."""

from typing import Annotated, Any

import onnx_ir as ir
from pydantic import BeforeValidator, Field

from studio.core.jobs import StudioError
from studio.core.model import InputShape, TensorSpec, real_inputs
from studio.core.model.analysis.validate import analyze
from studio.core.model.formatting import ValueType, declared_type, plural
from studio.core.model.specs import format_shape, parse_shape
from studio.core.steps.edit.batch import Rebatcher
from studio.core.steps.edit.value_types import declare, declare_types, has_declared_types
from studio.core.steps.edit.workspace import Edit, Workspace, listed


def model_input(model: ir.Model, name: str) -> ir.Value:
    inputs = real_inputs(model)
    for value in inputs:
        if value.name == name:
            return value
    raise StudioError(
        f"The model has no input called “{name}”.", f"Its inputs are: {listed((v.name for v in inputs), 12)}."
    )


def to_input_shape(spec: TensorSpec) -> InputShape:
    if spec.shape is None:
        return InputShape(spec.name)
    return InputShape(spec.name, tuple(_to_input_dim(size, axis) for axis, size in enumerate(spec.shape)))


def _to_input_dim(size: int | str | None, axis: int) -> int | str:
    if (isinstance(size, str) and size.isidentifier()) or (isinstance(size, int) and size > 0):
        return size
    return f"dim{axis}" if axis else "batch"


class SetInputShapes(Edit):
    """Gives inputs other shapes, fixed or dynamic. Constants that hold the batch size or the picture size follow."""

    id = "set-input-shapes"
    title = "Set input shapes"
    whole_model = True

    inputs: list[InputShape] = Field(
        min_length=1,
        title="Inputs",
        description="A name and a shape, as in images=1x3x224x224. A word in place of a size leaves that size open.",
    )

    def edit(self, work: Workspace) -> str:
        new_types = {}
        for given in self.inputs:
            value = model_input(work.model, given.name)
            current = declared_type(value)
            shape = current.shape if given.shape is None else given.shape
            if shape is not None and current.shape is not None and len(shape) != len(current.shape):
                raise StudioError(
                    f"“{given.name}” has {plural(len(current.shape), 'dimension')} ({format_shape(current.shape)}), "
                    f"and {format_shape(shape)} has {len(shape)}.",
                    "Give a size for each of its dimensions. To change their number, use “Change the type”.",
                )
            new_types[value] = ValueType(given.dtype or current.dtype, shape)
        note = _reshape_inputs(work, new_types)
        return f"Set {listed(f'{value.name} to {format_shape(new.shape)}' for value, new in new_types.items())}{note}"


def _parse_batch_size(raw: Any) -> Any:
    try:
        (size,) = parse_shape(f"{raw},")
    except ValueError:
        raise ValueError("give one number above 0, or one word such as batch") from None
    return size


class SetBatch(Edit):
    """Makes the batch size fixed or dynamic, in the inputs and in constants such as the shapes of Reshape nodes."""

    id = "set-batch"
    title = "Set the batch size"
    whole_model = True

    size: Annotated[int | str, BeforeValidator(_parse_batch_size)] = Field(
        "batch", title="Batch size", description="A number, or a word such as batch to allow any number."
    )

    def edit(self, work: Workspace) -> str:
        types = {value: declared_type(value) for value in real_inputs(work.model)}
        shapes = {value: value_type.shape for value, value_type in types.items() if value_type.shape}
        if not shapes:
            raise StudioError("No input has a first dimension to be the batch.", "Set the input shapes first.")
        batch = max(shapes.values(), key=lambda shape: len(shape) > 1)[0]
        new_types = {
            value: ValueType(types[value].dtype, (self.size, *shape[1:]))
            for value, shape in shapes.items()
            if shape[0] == batch and (len(shape) > 1 or isinstance(batch, str) or len(shapes) == 1)
        }
        # An input such as a recurrent state has the batch elsewhere, and tells so by the dimension's name.
        for value, shape in shapes.items():
            if isinstance(batch, str) and batch in shape:
                new_types[value] = ValueType(types[value].dtype, tuple(self.size if s == batch else s for s in shape))
        note = _reshape_inputs(work, new_types)
        size = f"dynamic (“{self.size}”)" if isinstance(self.size, str) else str(self.size)
        return f"Made the batch size {size}{note}"


def _reshape_inputs(work: Workspace, new_types: dict[ir.Value, ValueType]) -> str:
    from studio.core.steps.edit.picture_size import PictureResizing

    work.is_redoable = False
    changed = {value: value_type for value, value_type in new_types.items() if value_type != declared_type(value)}
    rebatched: dict[tuple[int, int | str], list[ir.Value]] = {}
    for value, value_type in changed.items():
        old, new = value.shape[0] if value.shape else None, value_type.shape[0] if value_type.shape else None
        if isinstance(old, int) and old > 0 and new is not None and new != old:
            rebatched.setdefault((old, new), []).append(value)
    work.invalidate_stale_types()
    had_declared_types = has_declared_types(work.model)
    resizing = PictureResizing(work, changed)
    fixed = resizing.adapt()
    if rebatched:
        work.invalidate_stale_types()
        analysis = analyze(work.model)
        for (old, new), inputs in rebatched.items():
            rebatcher = Rebatcher(work, analysis, inputs, old, new)
            rebatcher.run(work.model.graph)
            fixed += rebatcher.fixed
    for value, value_type in changed.items():
        declare(value, value_type)
        work.consumers_changed(value)
    work.invalidate_stale_types()
    declare_types(work.model, ranks_unchanged=had_declared_types)
    resizing.check()
    return f", and adapted {plural(fixed, 'constant')}" if fixed else ""

"""Plans a change of the picture size, makes it, or refuses it with a size that works."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from studio.core.compare import samples_for
from studio.core.data import SampleOptions, find_image_input, preprocessing_of, set_preprocessing
from studio.core.data.images import is_fixed
from studio.core.jobs import StudioError
from studio.core.model import TensorSpec, copy_model, real_inputs
from studio.core.model.formatting import ValueType
from studio.core.model.specs import Dimension, format_shape
from studio.core.model.subgraphs import node_label
from studio.core.passes.matching import is_constant
from studio.core.runtime import OnnxEngine
from studio.core.steps.edit.picture_size.axes import Axis, CannotAdapt, Direction, plain_axis, sizes_of
from studio.core.steps.edit.picture_size.operators import adapt
from studio.core.steps.edit.picture_size.padding import find_other_padding
from studio.core.steps.edit.picture_size.shapes import Shape, Shapes
from studio.core.steps.edit.picture_size.tables import Size
from studio.core.steps.edit.picture_size.tracing import Trace, shapes_at
from studio.core.steps.edit.size_constants import set_constant_input, set_input
from studio.core.steps.edit.workspace import Workspace

_MAX_SIDE = 8192  # of a square picture; the model is run once at the new size
_STRIDES = (2, 4, 8, 16, 32, 64, 128)
_DIRECTIONS: tuple[Direction, Direction] = ("y", "x")


@dataclass(frozen=True)
class _Picture:
    """An input whose height or width changes."""

    value: ir.Value
    at: int  # the axis of the height, which the width follows
    old: tuple[Dimension, ...]
    new: tuple[Dimension, ...]


class _Refusal(Exception):
    def __init__(self, node: ir.Node, cause: CannotAdapt) -> None:
        super().__init__(f"{node.op_type} “{node_label(node)}” {cause}.")
        self.is_final = cause.is_final


class PictureResizing:
    """Call `adapt` while the inputs have their old shapes, and `check` once they have the new ones."""

    def __init__(self, work: Workspace, new_types: Mapping[ir.Value, ValueType]) -> None:
        self._work, self._model = work, work.model
        self._pictures = list(_pictures(work.model, new_types))
        self._given = {value: value_type.shape for value, value_type in new_types.items()}
        self._before: ir.Model | None = None
        self._old: Shapes | None = None

    def adapt(self) -> int:
        """Gives the pictures their new size, rewrites what holds the old one, and returns how many constants did."""
        if not self._pictures:
            return 0
        main = self._pictures[0]
        was_fixed, is_open = all(map(is_fixed, main.old)), not all(map(is_fixed, main.new))
        if is_open:
            if was_fixed:
                self._refuse_if_size_is_held()
            return 0
        size = _size(main.new, main.new)
        if was_fixed and size[0] * size[1] > _MAX_SIDE**2:
            raise StudioError(
                f"{format_shape(size)} is too large a picture size.",
                f"Give a size with no more pixels than {format_shape((_MAX_SIDE, _MAX_SIDE))}.",
            )
        try:
            trace = self._trace(size)
        except _Refusal as refusal:
            raise self._error(str(refusal), None if refusal.is_final else self._nearest_working(size)) from None
        self._before = copy_model(self._model) if was_fixed else None
        self._record_size(size)
        for picture in self._pictures:
            shape = list(TensorSpec.of(picture.value).shape or ())
            shape[picture.at : picture.at + 2] = picture.new
            picture.value.shape = ir.Shape(shape)
            self._work.consumers_changed(picture.value)
        return self._apply(trace)

    def check(self) -> None:
        """Inference does not see into every operator, so the result is run."""
        if self._before and (failure := _failure_of(self._model)) and not _failure_of(self._before):
            raise self._error(f"It does not run at that size. {failure.message}", None)

    def _trace(self, size: Size) -> Trace:
        """Follow the picture through the model, with the main picture at `size`."""
        main = self._pictures[0]
        if not all(map(is_fixed, main.old)):  # the model says that it takes any size, so `size` is only checked
            self._old = None
        old_size, inputs = _size(main.old, size), self._input_axes(size)
        old_shapes = {value: _old_shape(axes) for value, axes in inputs.items()}
        self._old = self._old or shapes_at(self._model, old_shapes)
        trace = Trace(self._model, self._old, inputs, (old_size, size))
        for node in self._model.graph:
            try:
                trace.advance(node, adapt(trace, node))
                _refuse_repeated_answer(trace, node)
            except CannotAdapt as cause:
                raise _Refusal(node, cause) from None
        if misfit := find_other_padding(trace, self._model):
            raise _Refusal(*misfit)
        return trace

    def _input_axes(self, size: Size) -> dict[ir.Value, list[Axis]]:
        """An open batch counts as 1. An input with other open sizes is left out, with all that is made from it."""
        pictures, inputs = {picture.value: picture for picture in self._pictures}, {}
        for value in real_inputs(self._model):
            declared, given = TensorSpec.of(value).shape, self._given.get(value)
            pairs = zip(declared or (), given or declared or (), strict=False)
            shape = [old if is_fixed(old) else 1 if at == 0 else new for at, (old, new) in enumerate(pairs)]
            axes = [plain_axis(n, n) if isinstance(n, int) and n >= 0 else None for n in shape]
            if picture := pictures.get(value):
                new = size if picture.new == self._pictures[0].new else _size(picture.new, size)
                sides = zip(_size(picture.old, new), new, _DIRECTIONS, strict=True)
                axes[picture.at : picture.at + 2] = [plain_axis(*side) for side in sides]
            if declared is not None and None not in axes:
                inputs[value] = [axis for axis in axes if axis is not None]
        return inputs

    def _apply(self, trace: Trace) -> int:
        has_open_sizes = not all(TensorSpec.of(value).is_static for value in real_inputs(self._model))
        for node, changes in trace.changes.items():
            for operand, array in changes.items():
                if isinstance(operand, str):
                    node.attributes[operand] = ir.AttrInt64s(operand, array.tolist())
                    self._work.changed(node)
                    continue
                value = node.inputs[operand]
                computed = None if is_constant(value) or array.dtype.kind != "i" else trace.new.data(value)
                if has_open_sizes and computed is not None and computed.shape == array.shape:
                    self._add_to_input(node, operand, array - computed)  # the batch in it stays computed
                else:
                    set_constant_input(self._work, node, operand, array)
        return sum(map(len, trace.changes.values()))

    def _add_to_input(self, node: ir.Node, index: int, difference: np.ndarray) -> None:
        added = self._work.new_node("Add", [node.inputs[index], None])
        node.prepend(added)
        set_constant_input(self._work, added, 1, difference)
        set_input(self._work, node, index, added.outputs[0])

    def _record_size(self, size: Size) -> None:
        if (record := preprocessing_of(self._model)) and record.size:
            set_preprocessing(self._model, record.replace(size=size))
        if "imgsz" in self._model.metadata_props:  # Ultralytics'
            self._model.metadata_props["imgsz"] = str(list(size))

    def _refuse_if_size_is_held(self) -> None:
        main = self._pictures[0]
        old = _size(main.old, main.old)
        try:
            changes = self._trace(_size(main.new, (2 * old[0], 2 * old[1]))).changes
        except _Refusal as refusal:
            raise self._error(str(refusal), None) from None
        if node := next(iter(changes), None):
            raise StudioError(
                f"The picture size cannot be left open: {node.op_type} “{node_label(node)}” is made for one size.",
                f"Give the height and width as numbers, such as {format_shape((2 * old[0], 2 * old[1]))}.",
            )

    def _nearest_working(self, size: Size) -> Size | None:
        """Tries the sizes that differ from the old one by whole strides, then squares, then multiples of the old."""
        old = _size(self._pictures[0].old, (0, 0))

        steps = [*((stride, stride) for stride in _STRIDES), *([old] if all(old) else [])]
        for wanted in (size, (max(size), max(size))):
            for candidate in dict.fromkeys(_rounded(wanted, old, step) for step in steps):
                with contextlib.suppress(_Refusal):
                    if candidate not in (size, old) and self._trace(candidate):
                        return candidate
        return None

    def _error(self, reason: str, working: Size | None) -> StudioError:
        main = self._pictures[0]
        own = f"its own size, {format_shape(main.old)}" if all(map(is_fixed, main.old)) else "another size"
        advice = f"Use {own}, or export it again from its source at the size that you need."
        return StudioError(
            f"The model cannot take pictures of {format_shape(main.new)}. {reason}",
            f"A size near it that works is {format_shape(working)} (height first)." if working else advice,
        )


def _pictures(model: ir.Model, new_types: Mapping[ir.Value, ValueType]) -> Iterator[_Picture]:
    """The picture comes first. Feature maps, and a mask of the picture's size, count as pictures too."""
    specs, record = {value: TensorSpec.of(value) for value in new_types}, preprocessing_of(model)
    images = {value: find_image_input([spec], record) for value, spec in specs.items()}
    sizes = [image.fixed_sizes[1:] for image in images.values() if image]
    for value in sorted(specs, key=lambda value: images[value] is None):
        old, new, image = specs[value].shape or (), new_types[value].shape or (), images[value]
        at = len(old) - (3 if image and image.layout == "NHWC" else 2)
        if (image or len(old) > 3 or (len(old) == 3 and old[1:] in sizes)) and old[at : at + 2] != new[at : at + 2]:
            yield _Picture(value, at, old[at : at + 2], new[at : at + 2])


def _refuse_repeated_answer(trace: Trace, node: ir.Node) -> None:
    """A last convolution as large as its map is a dense layer, and a larger map would give several answers as one."""
    for axis in (axis for value in node.outputs if value.is_graph_output() for axis in trace.axes(value) or ()):
        if sizes_of(axis)[0] > 1 and any(factor.old == 1 < factor.new for factor in axis):
            raise CannotAdapt("gives one answer for the whole picture, and would run several together", is_final=True)


def _size(sides: tuple[Dimension, ...], otherwise: tuple[Dimension, ...]) -> Size:
    height, width = (int(side if is_fixed(side) else other) for side, other in zip(sides, otherwise, strict=True))  # type: ignore[arg-type]
    return height, width


def _old_shape(axes: list[Axis]) -> Shape:
    return tuple(axis[0].old if axis else 1 for axis in axes)


def _rounded(size: Size, origin: Size, steps: Size) -> Size:
    """The nearest size that is a whole number of steps from `origin`."""
    height, width = (
        max(start + (2 * (side - start) + step) // (2 * step) * step, start % step or step)
        for side, start, step in zip(size, origin, steps, strict=True)
    )
    return height, width


def _failure_of(model: ir.Model) -> StudioError | None:
    try:
        with OnnxEngine(model, "the model") as engine:
            engine.run(samples_for(engine, SampleOptions())[0].feeds)
    except StudioError as error:
        return error
    return None

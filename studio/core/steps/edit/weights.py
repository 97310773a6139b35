"""Adding weights and changing their values. The output of a Constant node counts as a weight."""

import math
from abc import abstractmethod
from typing import Annotated, Any

import numpy as np
import onnx_ir as ir
from pydantic import Field

from studio.core.jobs import StudioError
from studio.core.jobs.options import FilePicker, Integers
from studio.core.model import store_array
from studio.core.model.formatting import constant_tensor, dtype_name, element_text, tensor_type
from studio.core.model.specs import format_shape
from studio.core.model.subgraphs import ScopeKey, node_label
from studio.core.steps.edit.addresses import NodeRef, ValueRef
from studio.core.steps.edit.attachments import ArrayFile
from studio.core.steps.edit.literals import cast_checked, parse_array, reshape_or_fill
from studio.core.steps.edit.value_types import data_type, declare
from studio.core.steps.edit.wiring import drop_unused_constants
from studio.core.steps.edit.workspace import Edit, Workspace

NUMBER_FILES = "Numbers (*.npy *.npz *.csv *.tsv *.txt)"
_MAX_REDOABLE_BYTES = 1 << 20


def _given_array(file: ArrayFile | None, values: Any, dtype: ir.DataType | None) -> np.ndarray:
    if (file is None) == (values is None):
        raise StudioError("The numbers come either from a file or as typed.", "Give one of the two.")
    if file is None:
        return parse_array(values, dtype)
    array = file.tensor.numpy()
    return cast_checked(array, dtype or (ir.DataType.FLOAT if array.dtype == np.float64 else file.tensor.dtype))


class AddInitializer(Edit):
    """Adds a weight, from typed numbers or from a file, for nodes to be connected to."""

    id = "add-initializer"
    title = "Add a weight"

    name: str = Field(title="Name", description="No other value may have it.")
    values: Any = Field(None, title="Numbers", description="A number, a list such as 1, -1, 64, or [[1, 2], [3, 4]].")
    file: Annotated[ArrayFile | None, FilePicker("open", NUMBER_FILES)] = Field(
        None, title="Or a file", description="A .npy file, or a sheet saved as CSV."
    )
    dtype: str | None = Field(None, title="Type", description="By default int64 for whole numbers, else float32.")
    shape: Integers | None = Field(None, title="Shape", description="Such as 64, 3, 3, 3. One number fills it all.")
    graph: ScopeKey = Field((), title="Body", description="Needed only to add it within a function.")

    def edit(self, work: Workspace) -> str:
        array = _given_array(self.file, self.values, data_type(self.dtype) if self.dtype else None)
        tensor = store_array(array if self.shape is None else reshape_or_fill(array, self.shape))
        work.is_redoable &= tensor.nbytes <= _MAX_REDOABLE_BYTES
        value = work.new_constant(tensor, work.claim_value_name(self.name), work.graph(self.graph))
        work.touch(value)
        return f"Added the weight {value.name} ({tensor_type(tensor)})"


class WeightEdit(Edit):
    value: ValueRef = Field(title="Weight", description="The weight to change.")
    only_for: NodeRef | None = Field(
        None, title="Only for the node", description="Other nodes that share the weight keep it as it is."
    )

    @abstractmethod
    def change(self, array: np.ndarray, dtype: ir.DataType, name: str) -> tuple[np.ndarray, str]:
        """Return the new values, without writing into `array`, and the summary for the user."""

    def edit(self, work: Workspace) -> str:
        value = work.value(self.value)
        old, name = constant_tensor(value), value.name or ""
        if old is None:
            raise StudioError(f"“{name}” is computed, and is not a weight.", "Choose a weight or a constant.")
        array, summary = self.change(old.numpy(), old.dtype, name)
        new = store_array(np.asarray(array), name)
        work.is_redoable &= max(old.nbytes, new.nbytes) <= _MAX_REDOABLE_BYTES
        consumer = None if self.only_for is None else work.node(self.only_for)
        if consumer is not None and value not in consumer.inputs:
            raise StudioError(f"{node_label(consumer)} does not read “{name}”.", "Choose a node that does.")
        if consumer is None or (len(value.consumers()) == 1 and not value.is_graph_output()):
            _set_contents(value, new)
        else:
            shared, value = value, work.new_constant(new, work.names.new(name), consumer.graph)
            for index in [index for index, read in enumerate(consumer.inputs) if read is shared]:
                consumer.replace_input_with(index, value)
            drop_unused_constants([shared])
        # Only short lists, such as a Reshape's, decide shapes by their contents.
        if tensor_type(old) != tensor_type(new) or new.size <= 64:
            work.consumers_changed(value)
        work.touch(value)
        return summary + (f", for {node_label(consumer)} only" if consumer and value.name != name else "")


def _set_contents(value: ir.Value, tensor: ir.TensorProtocol) -> None:
    if (constant := value.producer()) is not None:
        constant.attributes.clear()
        constant.attributes.add(ir.AttrTensor("value", tensor))
    if constant is None or value.const_value is not None:
        value.const_value = tensor
    declare(value, tensor_type(tensor))


class SetCell(WeightEdit):
    """Changes one number of a weight."""

    id = "set-cell"
    title = "Edit a cell"

    at: Integers = Field(title="Position", description="One index for each dimension, counted from 0.")
    to: Any = Field(title="Number", description="The new number.")

    def change(self, array: np.ndarray, dtype: ir.DataType, name: str) -> tuple[np.ndarray, str]:
        if len(self.at) != array.ndim or any(not -n <= i < n for i, n in zip(self.at, array.shape, strict=True)):
            raise StudioError(
                f"A weight of shape {format_shape(array.shape)} has no cell {list(self.at)}.", "Indices count from 0."
            )
        changed = array.astype(object) if dtype == ir.DataType.STRING else array.copy()
        changed[self.at] = _parse_scalar(self.to, dtype)
        new = changed.astype(bytes) if dtype == ir.DataType.STRING else changed
        return new, f"Set {name}{list(self.at) if self.at else ''} to {element_text(self.to)}"


def _parse_scalar(raw: Any, dtype: ir.DataType) -> Any:
    array = parse_array(raw, dtype)
    if array.size != 1:
        raise StudioError(f"“{raw}” is not one number.", "Write decimals with a point, as in 0.5.")
    return array.flat[0]


class ReplaceInitializer(WeightEdit):
    """Gives a weight other numbers, from a .npy or CSV file or as typed. It keeps its type."""

    id = "replace-initializer"
    title = "Replace a weight"

    file: Annotated[ArrayFile | None, FilePicker("open", NUMBER_FILES)] = Field(
        None, title="File", description="A .npy file, or a sheet saved as CSV."
    )
    values: Any = Field(None, title="Or numbers", description="A number, a list such as 1, -1, 64, or nested lists.")
    new_shape: bool = Field(False, title="Allow another shape", description="Take the shape of the new numbers.")

    def change(self, array: np.ndarray, dtype: ir.DataType, name: str) -> tuple[np.ndarray, str]:
        new = _given_array(self.file, self.values, dtype)
        if _is_flattening_of(new.shape, array.shape):
            new = new.reshape(array.shape)
        elif array.ndim == 1 and (self.new_shape or self.file is None) and max(new.shape, default=1) == new.size:
            new = new.reshape(-1)
        elif not self.new_shape:
            raise StudioError(
                f"The weight has the shape {format_shape(array.shape)}, and the new numbers {format_shape(new.shape)}.",
                "If that is meant, allow another shape (new_shape).",
            )
        return new, f"Replaced {name} with {self.file or str(self.values)[:60]}"


def _is_flattening_of(given: tuple[int, ...], wanted: tuple[int, ...]) -> bool:
    """Check whether `given` is `wanted` with adjacent axes merged, as in a spreadsheet. A transpose is not."""
    breaks = {math.prod(wanted[:axis]) for axis in range(len(wanted) + 1)}
    return math.prod(given) == math.prod(wanted) and all(math.prod(given[:n]) in breaks for n in range(len(given)))


class FillInitializer(WeightEdit):
    """Sets every number of a weight to the same value."""

    id = "fill-initializer"
    title = "Fill a weight"

    to: Any = Field(title="Number", description="Such as 0 or 1.")

    def change(self, array: np.ndarray, dtype: ir.DataType, name: str) -> tuple[np.ndarray, str]:
        return np.full(array.shape, _parse_scalar(self.to, dtype)), f"Filled {name} with {element_text(self.to)}"


def _as_float64(array: np.ndarray) -> np.ndarray:
    if array.dtype.kind in "OSUc":
        raise StudioError("This weight does not hold real numbers.", "Replace it instead.")
    return array.astype(np.float64)


class ScaleInitializer(WeightEdit):
    """Multiplies every number of a weight, and then adds to it. Whole numbers are rounded."""

    id = "scale-initializer"
    title = "Scale a weight"

    factor: float = Field(1.0, allow_inf_nan=False, title="Multiply by", description="Such as 0.5.")
    offset: float = Field(0.0, allow_inf_nan=False, title="Then add", description="Such as -1.")

    def change(self, array: np.ndarray, dtype: ir.DataType, name: str) -> tuple[np.ndarray, str]:
        new = cast_checked(np.asarray(_as_float64(array) * self.factor + self.offset), dtype, rounding=True)
        return new, f"Multiplied {name} by {self.factor:g}" + (f" and added {self.offset:g}" if self.offset else "")


class InvertInitializer(WeightEdit):
    """Replaces every number x of a weight with 1 / x, as when a Div becomes a Mul."""

    id = "invert-initializer"
    title = "Take a weight's reciprocal"

    def change(self, array: np.ndarray, dtype: ir.DataType, name: str) -> tuple[np.ndarray, str]:
        if not dtype.is_floating_point():
            raise StudioError(f"{dtype_name(dtype)} cannot hold reciprocals.", "Cast the weight to float32 first.")
        if not (real := _as_float64(array)).all():
            raise StudioError("The weight holds a zero, which has no reciprocal.", "Change that number first.")
        return cast_checked(np.asarray(1 / real), dtype), f"Took the reciprocal of {name}"


class CastInitializer(WeightEdit):
    """Gives a weight another type. Numbers are rounded; any that the type cannot hold are refused."""

    id = "cast-initializer"
    title = "Cast a weight"

    dtype: str = Field(title="Type", description="Such as float16 or int32.")

    def change(self, array: np.ndarray, dtype: ir.DataType, name: str) -> tuple[np.ndarray, str]:
        new = cast_checked(array, data_type(self.dtype), rounding=True)
        return new, f"Cast {name} to {dtype_name(data_type(self.dtype))}"


class ReshapeInitializer(WeightEdit):
    """Gives a weight another shape, with the same numbers in the same order."""

    id = "reshape-initializer"
    title = "Reshape a weight"

    shape: Integers = Field(title="Shape", description="Such as 64, 3, 9. One size may be -1.")

    def change(self, array: np.ndarray, dtype: ir.DataType, name: str) -> tuple[np.ndarray, str]:
        return reshape_or_fill(array, self.shape), f"Reshaped {name} to {format_shape(self.shape)}"


class TransposeInitializer(WeightEdit):
    """Puts a weight's dimensions in another order."""

    id = "transpose-initializer"
    title = "Transpose a weight"

    perm: Integers | None = Field(None, title="Order", description="Such as 1, 0, 2, 3. By default, reversed.")

    def change(self, array: np.ndarray, dtype: ir.DataType, name: str) -> tuple[np.ndarray, str]:
        if self.perm is not None and sorted(self.perm) != list(range(array.ndim)):
            raise StudioError(
                f"The weight has the shape {format_shape(array.shape)}.",
                f"Give each of the numbers from 0 to {array.ndim - 1} once.",
            )
        new = array.transpose(self.perm)
        return new, f"Transposed {name}" + (f" by {', '.join(map(str, self.perm))}" if self.perm else "")

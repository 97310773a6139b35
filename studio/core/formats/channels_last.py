"""What TensorFlow and TFLite share: signatures, and NHWC images."""

from collections.abc import Collection, Sequence
from typing import Any

import onnx_ir as ir
from pydantic import Field

from studio.core.data import Preprocessing, set_preprocessing
from studio.core.formats.base import ReadOptions
from studio.core.jobs import StudioError
from studio.core.model import InputShape, TensorSpec, real_inputs
from studio.core.runtime import Arrays

TO_NCHW, TO_NHWC = (0, 3, 1, 2), (0, 2, 3, 1)


class ChannelsLastOptions(ReadOptions):
    signature: str | None = Field(
        None, title="Signature", description="Which of a SavedModel's or a TFLite file's entry points to convert."
    )
    nchw_input: bool = Field(
        False,
        title="Take pictures with the channels first (NCHW)",
        description="The result takes 1x3x224x224 where the TensorFlow or TFLite model takes 1x224x224x3. "
        "Shapes are still given as the source has them.",
    )


def choose_signature(title: str, offered: Collection[str], asked: str | None) -> str:
    if asked and asked not in offered:
        advice = f"It has: {', '.join(offered)}." if offered else "It has none, so leave the signature out."
        raise StudioError(f"{title} has no signature called {asked!r}.", advice)
    return asked or ("serving_default" if "serving_default" in offered else next(iter(offered), ""))


def with_input_shape(spec: TensorSpec, asked: InputShape | None) -> TensorSpec:
    """The input with the shape that was asked for, and a name for each dynamic dimension."""
    if asked and asked.dtype not in (None, spec.dtype):
        raise StudioError(f"The input {spec.name!r} is {spec.dtype}, not {asked.dtype}.", "Leave the type out.")
    if asked is None or asked.shape is None:
        names = ["batch", "height", "width", "channels"] if len(spec.shape or ()) == 4 else ["batch"]
        names += [f"dim{axis}" for axis in range(len(names), len(spec.shape or ()))]
        shape = spec.shape and tuple(names[at] if size is None else size for at, size in enumerate(spec.shape))
        return TensorSpec(spec.name, shape, spec.dtype)
    if spec.shape is not None and len(asked.shape) != len(spec.shape):
        raise StudioError(
            f"The input {spec.name!r} has {len(spec.shape)} dimensions, not {len(asked.shape)}.",
            f"In the file it is {to_input_shape(with_input_shape(spec, None))}.",
        )
    return TensorSpec(spec.name, asked.shape, spec.dtype)


def to_input_shape(spec: TensorSpec) -> InputShape:
    return InputShape(spec.name, None if spec.shape is None else tuple("open" if n is None else n for n in spec.shape))


def nchw_input_names(inputs: Sequence[TensorSpec], options: ChannelsLastOptions) -> list[str]:
    images = [spec.name for spec in inputs if len(spec.shape or ()) == 4]
    if options.nchw_input and not images:
        raise StudioError("No input has four dimensions, so none can be taken as NCHW.", "Turn that option off.")
    return images if options.nchw_input else []


def feeds_to_nhwc(feeds: Arrays, nchw_inputs: Collection[str]) -> Arrays:
    return {name: array.transpose(TO_NHWC) if name in nchw_inputs else array for name, array in feeds.items()}


def perm_without_axes(order: Sequence[int], axes: Sequence[int]) -> tuple[int, ...]:
    """Return the permutation that remains when `axes` are removed."""
    kept = [axis for axis in order if axis not in axes]
    return tuple(sorted(kept).index(axis) for axis in kept)


def is_trivial_transpose(shape: Sequence[Any], perm: Sequence[int]) -> bool:
    """Whether transposing moves nothing but axes of size 1."""
    moved = [axis for axis in perm if shape[axis] != 1]
    return moved == sorted(moved)


def transpose_as_reshape(shape: Sequence[Any], perm: Sequence[int]) -> list[int] | None:
    """The sizes for a Reshape that does what this Transpose does, if there is one."""
    target = [size if isinstance(size := shape[axis], int) else -1 for axis in perm]
    return target if is_trivial_transpose(shape, perm) and target.count(-1) <= 1 and 0 not in target else None


def specs_of(model: ir.Model) -> list[TensorSpec]:
    return [TensorSpec.of(value) for value in real_inputs(model)]


def record_preprocessing(model: ir.Model, known: Preprocessing | None, options: ChannelsLastOptions) -> None:
    if record := options.merged_over(known):
        set_preprocessing(model, record.replace(layout="NCHW") if options.nchw_input else record)

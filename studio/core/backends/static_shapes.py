"""Fixes the shapes and values of a model's inputs, for the backends that need static shapes."""

from collections.abc import Sequence

import onnx_ir as ir

from studio.core.data import DynamicSizes, Preprocessing, find_image_input, preprocessing_of
from studio.core.data.images import is_fixed
from studio.core.data.synthetic import shapes_for
from studio.core.jobs import StudioError
from studio.core.model import InputShape, TensorSpec, real_inputs
from studio.core.model.specs import format_shape


def input_specs(model: ir.Model) -> list[TensorSpec]:
    return [TensorSpec.of(value) for value in real_inputs(model)]


def suggested_shapes(model: ir.Model) -> list[InputShape]:
    """Typical shapes for the inputs that have dynamic dimensions."""
    return usual_shapes(input_specs(model), preprocessing_of(model) or Preprocessing())


def usual_shapes(specs: Sequence[TensorSpec], record: Preprocessing) -> list[InputShape]:
    height, width = record.size or (224, 224)
    shapes = shapes_for(specs, find_image_input(specs, record), DynamicSizes(1, height, width, length=128))
    return [InputShape(spec.name, shapes[spec.name]) for spec in specs if not spec.is_static]


def named_sizes(specs: Sequence[TensorSpec], given: Sequence[InputShape]) -> dict[str, int]:
    """The value that the `given` shapes assign to each symbolic dimension."""
    declared = {spec.name: spec.shape or () for spec in specs}
    return {
        word: size
        for entry in given
        for word, size in zip(declared.get(entry.name, ()), entry.shape or (), strict=False)
        if isinstance(word, str) and isinstance(size, int) and is_fixed(size)
    }


def fix_shapes(
    model: ir.Model, given: Sequence[InputShape], named: dict[str, int] | None = None, product: str = "A library"
) -> list[str]:
    """A symbolic size given for one input holds for all, and a dynamic batch becomes 1. Returns notes."""
    from studio.core.steps.edit import SetInputShapes

    declared = {spec.name: spec for spec in input_specs(model)}
    wanted = {entry.name: entry for entry in given if entry.shape is not None}
    sizes = {**(named or {}), **named_sizes(input_specs(model), given)}
    notes, unfixed = [], []
    for name, spec in declared.items():
        asked = wanted[name].shape if name in wanted else spec.shape
        shape = [sizes.get(size, size) if isinstance(size, str) else size for size in asked or ()]
        if len(shape) > 1 and not is_fixed(shape[0]):
            shape[0] = 1
            notes = ["The batch size was open, and is now 1."]
        if asked is None or not all(map(is_fixed, shape)):
            unfixed.append(spec)
        elif tuple(shape) != spec.shape:
            wanted[name] = InputShape(name, tuple(size for size in shape if isinstance(size, int)))
        else:
            wanted.pop(name, None)
    if unfixed:
        flags = " ".join(f"--input {shape}" for shape in suggested_shapes(model) if shape.name not in wanted)
        listed = ", ".join(f"{spec.name} ({format_shape(spec.shape)})" for spec in unfixed)
        raise StudioError(
            f"{product} needs fixed sizes, and these inputs leave some open: {listed}.",
            f"Give the sizes that you will use, as in {flags or '--input x=1x3x224x224'}",
        )
    if wanted:
        SetInputShapes(inputs=list(wanted.values())).apply(model)
    return notes


def constant_name(entry: str) -> str:
    return entry.rpartition("=")[0].strip()


def fix_values(model: ir.Model, entries: Sequence[str]) -> list[str]:
    """Replaces inputs of fixed shapes with the constants that entries such as rate=16000 give. Returns notes."""
    from studio.core.passes.constant_folding import fold_constants
    from studio.core.steps.edit import RemoveInput

    notes = []
    for entry in entries:
        name, numbers = constant_name(entry), entry.rpartition("=")[2].strip()
        names = [spec.name for spec in input_specs(model)]
        if name not in names:
            raise StudioError(
                f"The constant {entry!r} does not name an input of the model, which has {', '.join(names)}.",
                "Write the input's name, an equals sign and the value, as in rate=16000.",
            )
        RemoveInput(value=name, constant=numbers).apply(model)
        notes.append(f"The input {name} is always {numbers}, and the library does not take it.")
    if entries:
        fold_constants(model)  # ONNX Runtime, which checks the library, fails on nested Ifs with constant conditions
    return notes

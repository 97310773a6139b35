"""The sizes of a library that holds several."""

from collections import defaultdict
from collections.abc import Sequence

import onnx_ir as ir

from studio.core.backends.library.options import LibraryOptions
from studio.core.backends.output_layout import set_output_layout
from studio.core.backends.static_shapes import fix_shapes, fix_values, input_specs, named_sizes
from studio.core.data import preprocessing_of, set_preprocessing
from studio.core.data.images import image_input_of
from studio.core.data.task_spec import set_task, stored_task
from studio.core.jobs import StudioError
from studio.core.model import InputShape, copy_model

MAX_SIZES = 16


def with_records_of(main: ir.Model, unsized: ir.Model) -> ir.Model:
    """A copy of the model with open sizes that knows what the main size does, and takes pictures at that size."""
    model = copy_model(unsized)
    model.metadata_props.update(main.metadata_props)
    set_task(model, stored_task(unsized))  # the main size's outputs may have been transposed
    if (image := image_input_of(main)) and (record := preprocessing_of(main)):
        set_preprocessing(model, record.replace(size=image.fixed_sizes[1:]))
    return model


def shapes_of_sizes(main: ir.Model, unsized: ir.Model, further: Sequence[InputShape]) -> list[list[InputShape]]:
    """The shapes of every input at each size, the main one first. What a size does not say is as in that."""
    declared, fixed = input_specs(unsized), {spec.name: spec.shape or () for spec in input_specs(main)}
    by_input: dict[str, list[InputShape]] = defaultdict(list)
    for entry in further:
        if entry.name not in fixed or entry.shape is None:
            raise StudioError(
                f"The further size {entry} is not the name of an input and a shape. The inputs are {', '.join(fixed)}.",
                "Write it as in x=1x3x320x320.",
            )
        by_input[entry.name].append(entry)
    if len(counts := set(map(len, by_input.values()))) > 1:
        raise StudioError(
            "The inputs have different numbers of further sizes.", "Give each input that changes as many."
        )
    if counts.pop() >= MAX_SIZES:
        raise StudioError(
            f"A library can hold {MAX_SIZES} sizes at most.", "Leave some out: an input is padded to the next."
        )
    sizes = []
    for given in [(), *zip(*by_input.values(), strict=True)]:
        named, shapes = named_sizes(declared, given), dict(fixed)
        for spec in (spec for spec in declared if spec.name in fixed and spec.shape):
            pairs = zip(spec.shape or (), fixed[spec.name], strict=True)
            shapes[spec.name] = tuple(named.get(str(word), size) for word, size in pairs)
        shapes |= {entry.name: entry.shape or () for entry in given}
        sizes.append([InputShape(name, shape) for name, shape in shapes.items()])  # type: ignore[arg-type]
        if sizes[-1] in sizes[:-1]:
            raise StudioError(f"The size {size_text(given)} is in the library twice.", "Leave one out.")
    return sizes


def size_text(shapes: Sequence[InputShape]) -> str:
    return ", ".join(map(str, shapes))


def at_size(unsized: ir.Model, shapes: Sequence[InputShape], options: LibraryOptions) -> ir.Model:
    """A copy that is prepared as the main size was."""
    model = copy_model(unsized)
    fix_shapes(model, shapes)
    fix_values(model, options.constants)
    if options.output_layout:
        set_output_layout(model, options.output_layout)
    return model

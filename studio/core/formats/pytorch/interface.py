"""Gives an exported graph the inputs and outputs that the user asked for."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from studio.core.formats.pytorch.checkpoint import Shapes
from studio.core.jobs import StudioError
from studio.core.model import TensorSpec, UniqueNames, all_graphs, all_nodes

_DATA_DEPENDENT_OPS = {"NonZero", "NonMaxSuppression", "Compress", "Unique", "Loop", "If"}


def check_unique_names(names: list[str]) -> None:
    for name in names:
        if not name.strip() or names.count(name) > 1:
            raise StudioError(
                f"The name {name!r} is used twice." if name.strip() else "An input or an output has an empty name.",
                "Give each input and output a name of its own.",
            )


def name_interface(model: ir.Model, inputs: list[TensorSpec], given: list[str], suggested: list[str]) -> None:
    graph = model.graph
    if len(given) > len(graph.outputs):
        raise StudioError(
            f"{len(given)} output names were given, but the network has only {len(graph.outputs)}.",
            "Give at most one name for each output, in order.",
        )
    # The tracer drops an input that nothing reads, but the user's program will still feed it.
    present = {value.name: value for value in graph.inputs}
    values = [present.get(f"input.{index}") or ir.Value() for index in range(len(inputs))]
    graph.inputs.clear()
    graph.inputs.extend(values)
    for index, value in enumerate(graph.outputs):
        if value.producer() is None or value in graph.outputs[:index]:  # one value cannot have two names
            graph.append(copy := ir.node("Identity", [value]))
            copy.outputs[0].type, copy.outputs[0].shape = value.type, value.shape
            graph.outputs[index] = copy.outputs[0]
    wanted = [spec.name for spec in inputs] + given
    for name in suggested[len(given) :]:
        wanted.append(f"{name}_{len(wanted)}" if name in wanted else name)
    names = UniqueNames(model)
    for inner in all_graphs(model):
        for value in [*inner.initializers.values(), *(value for node in inner for value in node.outputs)]:
            if value.name in wanted:
                value.name = names.new(f"{value.name}_inner")
    for value, spec in zip(values, inputs, strict=True):
        value.type = ir.TensorType(ir.DataType.from_numpy(np.dtype(spec.dtype)))
        value.shape = ir.Shape(spec.shape or ())
    for value, name in zip([*values, *graph.outputs], wanted, strict=False):
        value.name = name


def declare_output_shapes(
    model: ir.Model, runs: Sequence[tuple[Shapes, list[tuple[int, ...]]]], sure_from: int | None = None
) -> None:
    """Set the output shapes from those seen in each run, since the exporters invent names for unknown sizes.

    From the axis `sure_from` on, a size that was the same in all the runs is known to be fixed.
    """
    dynamic_dims = defaultdict(set)  # their names, by the values that they took
    for value in model.graph.inputs:
        for axis, size in enumerate(value.shape or ()):
            if not isinstance(size, int):
                dynamic_dims[tuple(given[value.name or ""][axis] for given, _ in runs)].add(str(size))
    depends_on_values = any(node.op_type in _DATA_DEPENDENT_OPS for node in all_nodes(model))
    for value, *shapes in zip(model.graph.outputs, *(results for _, results in runs), strict=False):
        declared = list(value.shape) if value.shape is not None else [None] * len(shapes[0])
        sizes: list[int | str | ir.SymbolicDim] = []
        for axis, (own, *seen) in enumerate(zip(declared, *shapes, strict=False)):
            # A size that only happened to stay the same, after a stride, must stay open.
            is_certain = isinstance(own, int) or (len(runs) == 1 and not depends_on_values)
            is_certain |= sure_from is not None and axis >= sure_from
            is_fixed = len(set(seen)) == 1 and is_certain
            matching = dynamic_dims[tuple(seen)]
            names = matching & {str(own)} or matching
            sizes.append(seen[0] if is_fixed else min(names) if len(names) == 1 else f"{value.name}_dim{axis}")
        value.shape = ir.Shape(sizes)

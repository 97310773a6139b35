"""ONNX, which is the model form itself."""

import onnx_ir as ir

from studio.core.compare import Effect
from studio.core.formats.base import Format, Proposal, ReadOptions, ReadResult, Source
from studio.core.model import InputShape, TensorSpec, open_model, opset_of, real_inputs
from studio.core.model.formatting import plural
from studio.core.runtime import Engine, OnnxEngine
from studio.core.steps.edit import Extract, SetInputShapes
from studio.core.steps.edit.input_shapes import model_input, to_input_shape

_MAX_CHOICES = 5000


class Onnx(Format):
    name = "onnx"
    title = "ONNX"
    suffixes = (".onnx",)
    is_native = True

    def inspect(self, source: Source, options: ReadOptions) -> Proposal:
        model = open_model(source.path)
        inputs = [str(to_input_shape(TensorSpec.of(value))) for value in real_inputs(model)]
        results = [value.name for node in model.graph if node.op_type != "Constant" for value in node.outputs]
        return Proposal(
            f"An ONNX model of {plural(len(model.graph), 'node')}, at opset {opset_of(model)}.",
            {"input_shapes": inputs, "output_names": [value.name for value in model.graph.outputs]},
            {"output_names": [name for name in results if name][-_MAX_CHOICES:]},
        )

    def read(self, source: Source, options: ReadOptions) -> ReadResult:
        model = open_model(source.path)
        notes, effect = _cut_and_shape(model, options)
        if options.opset is not None and options.opset != opset_of(model):
            from studio.core.passes.opset import change_opset

            notes.append(f"Changed the opset from {opset_of(model)} to {options.opset}.")
            change_opset(model, options.opset)
        return ReadResult(model, options, notes, effect)

    def engine(self, source: Source, reading: ReadResult) -> Engine:
        model = open_model(source.path)
        # The file's own inputs stay as they are, since changing them may be what goes wrong.
        own, options = {value.name for value in real_inputs(model)}, reading.options
        inner = [given for given in options.input_shapes if given.name not in own]
        _cut_and_shape(model, options.replace(input_shapes=inner))
        return OnnxEngine(model, source.title)


def _cut_and_shape(model: ir.Model, options: ReadOptions) -> tuple[list[str], Effect]:
    """Applies --input and --output. The effect is `changes` if the model then takes shapes that the file does not."""
    if not options.input_shapes and not options.output_names:
        return [], "preserves"

    def specs() -> dict[str, TensorSpec]:
        return {spec.name: spec for spec in map(TensorSpec.of, real_inputs(model))}

    notes, values = [], ir.convenience.create_value_mapping(model.graph)
    for given in options.input_shapes:
        if given.shape is not None and given.name not in values:
            model_input(model, given.name)  # raises, with the names of the inputs
    inner = [given.name for given in options.input_shapes if given.name not in specs()]
    if inner or options.output_names not in ([], [value.name for value in model.graph.outputs]):
        notes.append(f"{Extract(inputs=inner, outputs=options.output_names).apply(model).summary}.")
    before = specs()
    shaped = [given for given in options.input_shapes if given.name in before and _differs(given, before[given.name])]
    if shaped:
        notes.append(f"{SetInputShapes(inputs=shaped).apply(model).summary}.")
    narrowed = all(_allows(before[name], spec) for name, spec in specs().items())
    return notes, "preserves" if narrowed else "changes"


def _differs(given: InputShape, present: TensorSpec) -> bool:
    return given.dtype not in (None, present.dtype) or given.shape not in (None, to_input_shape(present).shape)


def _allows(old: TensorSpec, new: TensorSpec) -> bool:
    pairs = zip(old.shape or (), new.shape or (), strict=False)
    return old.dtype == new.dtype and all(not isinstance(was, int) or was <= 0 or was == now for was, now in pairs)

"""From a plan to a named, described ONNX model."""

from dataclasses import dataclass, replace
from pathlib import Path

import onnx_ir as ir

from studio.core.compare import diff_stats
from studio.core.compare.metrics import DRIFT
from studio.core.data import (
    DynamicSizes,
    Preprocessing,
    class_names_of,
    load_samples,
    preprocessing_of,
    set_class_names,
    set_preprocessing,
)
from studio.core.formats.base import DEFAULT_OPSET, ReadResult
from studio.core.formats.pytorch.checkpoint import Shapes
from studio.core.formats.pytorch.engine import TorchEngine
from studio.core.formats.pytorch.exporting import Exported, exports
from studio.core.formats.pytorch.interface import declare_output_shapes, refuse_repeats
from studio.core.formats.pytorch.options import PyTorchOptions
from studio.core.formats.pytorch.planning import Plan, as_input_shape, make_plan
from studio.core.formats.pytorch.worker_messages import Blueprint, Call
from studio.core.jobs import StudioError, log, report, warm_up
from studio.core.model import TensorSpec, WeightFile, real_inputs
from studio.core.model.specs import format_shape
from studio.core.passes.opset import NEWEST_OPSET
from studio.core.runtime import Arrays, OnnxEngine
from studio.core.runtime.ort.engine import ONNX_RUNTIME


@dataclass(frozen=True, kw_only=True)
class PyTorchReading(ReadResult):
    blueprint: Blueprint
    title: str
    calls: list[Call]
    file: WeightFile  # as it was when converted; training may since have saved over it

    def engine(self) -> TorchEngine:
        if self.file.stamp:
            self.file.verify()
        inputs = [TensorSpec.of(value) for value in real_inputs(self.model)]
        outputs = [value.name or "" for value in self.model.graph.outputs]
        engine = TorchEngine(self.blueprint, self.title, inputs, outputs, preprocessing_of(self.model), self.calls)
        engine.class_names = class_names_of(self.model)
        path = self.blueprint.path
        engine.hints.tokenizer_folders.append(str(path if path.is_dir() else path.parent))
        return engine


def convert(path: Path, options: PyTorchOptions) -> PyTorchReading:
    opset = options.opset or DEFAULT_OPSET
    if opset > NEWEST_OPSET:
        raise StudioError(f"Opset {opset} is newer than ONNX Runtime takes.", f"Opset {NEWEST_OPSET} would work.")
    file, plan = WeightFile.at(path), make_plan(path, options)
    inputs = plan.inputs(options.input_shapes)
    refuse_repeats([spec.name for spec in inputs] + options.output_names)
    blueprint, record = plan.blueprint_for(inputs), _preprocessing(plan, inputs, options)
    blueprint.warm_up()
    warm_up(ONNX_RUNTIME, "studio.core.runtime.ort.session")
    examples = _examples(inputs, record)
    report("Loading the weights")
    with TorchEngine(blueprint, plan.title, inputs, preprocessing=record) as engine:
        engine.network.call("refuse_unloaded_weights", examples[0])
        exported = _export(engine, examples, opset, options.output_names)
        notes = [*plan.notes, *_describe(exported.model, plan, record, engine)]
    if len(examples) > 1:
        notes.append(f"The open sizes were also checked at {_sizes_text(examples[1])}.")
    used = options.replace(**plan.decided, input_shapes=list(map(as_input_shape, inputs)), opset=opset)
    return PyTorchReading(
        exported.model, used, notes, blueprint=blueprint, title=plan.title, calls=exported.calls, file=file
    )


def _preprocessing(plan: Plan, inputs: list[TensorSpec], options: PyTorchOptions) -> Preprocessing | None:
    record = options.merged_over(plan.preprocessing)
    sizes = [spec.shape[2:] for spec in inputs if spec.shape and len(spec.shape) == 4]
    if record and sizes and all(isinstance(size, int) for size in sizes[0]):
        return record.replace(size=sizes[0])
    return record


def _examples(inputs: list[TensorSpec], record: Preprocessing | None) -> list[Arrays]:
    """Made-up values to export with, and others of a second size if any dimension is open."""
    height, width = record.size if record and record.size else (DynamicSizes.height, DynamicSizes.width)
    # Not a batch of 1, which networks and exporters treat specially.
    sizes = [
        DynamicSizes(2, height, width, DynamicSizes.length),
        DynamicSizes(3, height + 32, width + 64, DynamicSizes.length + 8),
    ]
    if any(spec.name == "input_values" for spec in inputs):  # sound needs far more samples than text does
        sizes = [replace(size, length=1000 * size.length) for size in sizes]
    count = 1 if all(spec.is_static for spec in inputs) else 2
    return [load_samples(None, inputs, record, sizes=size)[0].feeds for size in sizes[:count]]


def _export(engine: TorchEngine, examples: list[Arrays], opset: int, output_names: list[str]) -> Exported:
    first, *others = examples
    for exported in exports(engine, first, opset, output_names):
        model = exported.model
        engine.outputs = [value.name or "" for value in model.graph.outputs]
        runs = [(_shapes(first), list(exported.outputs.values()))]
        if not others:
            declare_output_shapes(model, runs)
            return exported
        # A tracer can write the example's sizes into the graph without a word.
        report("Checking a second size")
        expected = _run_at_other_size(engine, others[0])
        declare_output_shapes(model, [*runs, (_shapes(others[0]), list(_shapes(expected).values()))])
        with OnnxEngine(model, "the export") as result:
            # An export that is wrong at every size is left to the check, which says where.
            if _agrees(result, others[0], expected) or not _agrees(result, first, engine.run(first)):
                return exported
    raise StudioError(
        f"The network cannot keep those sizes open: its export holds at {_sizes_text(first)}, but not at "
        f"{_sizes_text(others[0])}.",
        "Give a number for each size.",
    )


def _run_at_other_size(engine: TorchEngine, feeds: Arrays) -> Arrays:
    try:
        return engine.run(feeds)
    except StudioError as error:
        raise StudioError(
            f"The network cannot keep those sizes open. {error.message}", "Give a number for each size.", error.details
        ) from error


def _agrees(result: OnnxEngine, feeds: Arrays, expected: Arrays) -> bool:
    try:
        got = result.run(feeds)
    except StudioError as error:
        log(str(error))
        return False
    return _shapes(got) == _shapes(expected) and all(
        diff_stats(array, got[name]).relative <= DRIFT for name, array in expected.items()
    )


def _shapes(feeds: Arrays) -> Shapes:
    return {name: array.shape for name, array in feeds.items()}


def _sizes_text(feeds: Arrays) -> str:
    return ", ".join(dict.fromkeys(format_shape(array.shape) for array in feeds.values()))


def _describe(model: ir.Model, plan: Plan, record: Preprocessing | None, engine: TorchEngine) -> list[str]:
    """Records the preprocessing and the class names in the model, and says what was assumed."""
    notes = []
    if record:
        set_preprocessing(model, record)
        notes.append(f"Pictures are prepared as: {record.sentence()}.")
    shape = model.graph.outputs[0].shape
    counts = [size for size in (shape[1:] if shape is not None else ()) if isinstance(size, int)]
    is_detector = len(counts) == 2 and counts[1] == len(plan.class_names) + 1  # its last class is "nothing"
    if len(plan.class_names) in counts or is_detector:
        set_class_names(model, plan.class_names)
    elif counts and (published := engine.network.call("published_class_names", counts[0])):
        set_class_names(model, published)
        notes.append(f"The class names are those of the architecture's published weights ({published[0]}, …).")
    return [*notes, *engine.network.call("notes")]

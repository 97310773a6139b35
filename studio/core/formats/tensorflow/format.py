"""TensorFlow and Keras as a format."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from studio.core.data import Preprocessing
from studio.core.data.audio.record import set_sound_features
from studio.core.formats.base import Format, Proposal, ReadResult, Source
from studio.core.formats.channels_last import nchw_input_names, record_preprocessing, to_input_shape
from studio.core.formats.checksums import verify_checksums
from studio.core.formats.tensorflow.files import GRAPH_SUFFIXES, KERAS_SUFFIXES, check_graph_file, find_files
from studio.core.formats.tensorflow.options import TensorFlowOptions
from studio.core.formats.tensorflow.worker_messages import WORKER, Converted, Inspection, Plan
from studio.core.formats.variables import record_variables
from studio.core.jobs import call_in_worker, report
from studio.core.model import WeightFile
from studio.core.runtime import Engine

_ENTRY = "studio.core.formats.tensorflow.worker.entry"


@dataclass(frozen=True)
class TensorFlowReadResult(ReadResult):
    converted: Any = field(default=None, repr=False)
    reference: WeightFile | None = None  # keeps the frozen graph in the store for as long as the reading lives


class TensorFlow(Format):
    name = "tensorflow"
    title = "TensorFlow and Keras"
    suffixes = (*GRAPH_SUFFIXES, ".meta", ".index", *KERAS_SUFFIXES)
    options = TensorFlowOptions

    def recognise(self, paths: Sequence[Path]) -> Source | None:
        found = find_files(paths)
        return Source(self, found) if found else None

    def operators(self) -> list[str]:
        return list(_call_worker(f"{_ENTRY}:operators"))

    def inspect(self, source: Source, options: TensorFlowOptions) -> Proposal:
        check_graph_file(source.path)
        inspection: Inspection = _call_worker(f"{_ENTRY}:inspect", source.paths, options)
        plan = inspection.plan
        unshaped = [spec.name for spec in plan.inputs if spec.shape is None]
        return Proposal(
            inspection.summary,
            {**options.given(), **_as_options(plan)},
            {
                "input_shapes": inspection.tensor_names,
                "output_names": inspection.tensor_names,
                "signature": inspection.signatures,
                "convertible_outputs": inspection.convertible_outputs,
            },
            [*plan.notes, *(f"The file does not give the shape of {name}. Type it below." for name in unshaped)],
            inspection.obstacles,
        )

    def read(self, source: Source, options: TensorFlowOptions) -> ReadResult:
        from studio.core.formats.tensorflow.cleanup import clean_up

        check_graph_file(source.path)
        if source.path.is_file():
            verify_checksums(source.path)
        converted: Converted = _call_worker(f"{_ENTRY}:convert", source.paths, options)
        reference, plan = WeightFile.at(converted.reference), converted.plan
        report("Tidying the graph")
        model = clean_up(converted.model, nchw_input_names(plan.inputs, options), options.opset, options.keep_layers)
        if options.keep_layers:
            record_variables(model, converted.variables)
        raw_pixels = Preprocessing(std=(1.0,), antialias=False)  # tf.image.resize interpolates as OpenCV does
        record_preprocessing(model, raw_pixels if converted.takes_raw_pixels else None, options)
        set_sound_features(model, converted.sound)
        used = options.replace(**_as_options(plan))
        return TensorFlowReadResult(model, used, plan.notes, converted=converted, reference=reference)

    def engine(self, source: Source, reading: ReadResult) -> Engine:
        from studio.core.formats.tensorflow.engine import TensorFlowEngine

        assert isinstance(reading, TensorFlowReadResult) and isinstance(reading.options, TensorFlowOptions)
        nchw_inputs = nchw_input_names(reading.converted.plan.inputs, reading.options)
        return TensorFlowEngine(source.title, reading.converted, reading.model, nchw_inputs)


def _call_worker(function: str, *arguments: object) -> Any:
    from studio.core.jobs.extras import TENSORFLOW

    TENSORFLOW.require()
    report("Starting TensorFlow")
    return call_in_worker(WORKER, function, *arguments)


def _as_options(plan: Plan) -> dict[str, Any]:
    return {
        "input_shapes": [to_input_shape(spec) for spec in plan.inputs],
        "output_names": plan.outputs,
        "fixed_inputs": [f"{name}={str(value).lower()}" for name, value in plan.fixed.items()],
        "signature": plan.signature or None,
    }

"""Nodes, size and time of a model before and after a change."""

from contextlib import ExitStack
from dataclasses import dataclass

import onnx_ir as ir

from studio.core.backends.base import model_samples
from studio.core.data import SampleOptions
from studio.core.jobs import StudioError, log
from studio.core.model import all_nodes, pack
from studio.core.model.formatting import size_text
from studio.core.model.io.tensors import stored_tensors
from studio.core.runtime import OnnxEngine
from studio.core.runtime.timing import interleaved_medians, time_text

STATS_HEADINGS = ("", "Before", "After")
_TIMING_SECONDS = 0.4


@dataclass(frozen=True)
class ModelStats:
    nodes: int  # without Constant nodes, which are weights in all but name
    size: int  # in bytes
    seconds: float | None  # for one run in ONNX Runtime


def model_stats(before: ir.Model, after: ir.Model, samples: SampleOptions | None) -> tuple[ModelStats, ModelStats]:
    """Without `samples`, they are not timed."""
    times: list[float | None] = [None, None]
    try:
        times = [*_times([before, after], samples)] if samples else times
    except StudioError as error:
        log(f"Not timed: {error}")
    return _stats(before, times[0]), _stats(after, times[1])


def stats_rows(stats: tuple[ModelStats, ModelStats]) -> list[tuple[str, ...]]:
    return [
        ("Nodes, without constants", *(f"{each.nodes:,}" for each in stats)),
        ("Size", *(size_text(each.size) for each in stats)),
        ("Time in ONNX Runtime", *(time_text(each.seconds) if each.seconds else "not timed" for each in stats)),
    ]


def model_size(model: ir.Model) -> int:
    """In bytes, as a file."""
    return len(pack(model).proto) + sum(each.nbytes for each in stored_tensors(model))


def _stats(model: ir.Model, seconds: float | None) -> ModelStats:
    return ModelStats(sum(node.op_type != "Constant" for node in all_nodes(model)), model_size(model), seconds)


def _times(models: list[ir.Model], samples: SampleOptions) -> list[float]:
    """A step may have changed the form of the inputs, so each model gets its own, unless the last one's suit it."""
    feeds = [model_samples(model, samples)[0].feeds for model in models]
    with ExitStack() as stack:
        engines = [stack.enter_context(OnnxEngine(model, "the model", side_by_side=True)) for model in models]
        runs = [
            (engine, feeds[-1] if all(spec.accepts(feeds[-1].get(spec.name)) for spec in engine.inputs) else own)
            for engine, own in zip(engines, feeds, strict=True)
        ]
        return interleaved_medians(runs, _TIMING_SECONDS)

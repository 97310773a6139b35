"""Times a built library, or any model in ONNX Runtime: the whole, and kernel by kernel."""

from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import onnx_ir as ir
from pydantic import Field

from studio.core.backends.library.manifest import Manifest, Timing, is_manifest, read_manifest
from studio.core.backends.library.running import NativeEngine, open_library
from studio.core.backends.library.running.timing import (
    KernelTime,
    interleaved_medians,
    runtime_timer,
    slowest_kernels,
    threads_text,
    time_library,
    time_text,
    timing_sentence,
)
from studio.core.compare import samples_for
from studio.core.data import SampleOptions
from studio.core.formats.loading import load
from studio.core.jobs import StudioError
from studio.core.jobs.options import Advanced, FilePicker
from studio.core.model.specs import format_shape
from studio.core.runtime import CannotRun, OnnxEngine
from studio.core.workflows.options import SourceOptions
from studio.core.workflows.profile import TimingOptions, profile_model


class BenchOptions(SampleOptions, SourceOptions):
    threads: int = Field(1, ge=0, le=256, title="Threads", description="How many to use; 0 means all cores.")
    beside: Annotated[Path | None, FilePicker("either")] = Field(
        None, title="Beside", description="For a library: its model, to time in ONNX Runtime in turns with it."
    )
    seconds: Annotated[float, Advanced()] = Field(
        2.0, gt=0, le=600, title="Seconds", description="About how long each side is timed for."
    )


@dataclass(frozen=True)
class Benchmark:
    sentence: str
    timing: Timing
    kernels: list[KernelTime] = field(default_factory=list)  # slowest first


def bench(options: BenchOptions) -> Benchmark:
    path = options.source[0]
    if is_manifest(path):
        return _bench_library(read_manifest(path), path.parent, options)
    if options.beside:
        raise StudioError("Only a built library is timed beside a model.", "Name its .deploy.json first.")
    return _bench_model(load(options.source, options).model, options)


def _bench_model(model: ir.Model, options: BenchOptions) -> Benchmark:
    with OnnxEngine(model, "the model") as engine:
        feeds = samples_for(engine, SampleOptions.taken_from(options))[0].feeds
    with runtime_timer(model, options.threads) as timer:
        (seconds,) = interleaved_medians([timer], feeds, options.seconds)
    shapes = ", ".join(f"{name} {format_shape(values.shape)}" for name, values in feeds.items())
    sentence = f"One run takes {time_text(seconds)} in ONNX Runtime on {threads_text(options.threads)} ({shapes})."
    timing = TimingOptions(**SampleOptions.taken_from(options).given(), threads=options.threads or None)
    profile = profile_model(model, "each kernel", timing)
    kernels = [
        KernelTime(node.operator, (node.name,), node.seconds, node.seconds / (profile.seconds or 1), 0)
        for node in sorted(profile.nodes, key=lambda node: -node.seconds)
    ]
    return Benchmark(sentence, Timing(threads=options.threads, seconds=seconds), kernels)


def _bench_library(deploy: Manifest, folder: Path, options: BenchOptions) -> Benchmark:
    if not deploy.target.is_this_computer:
        raise CannotRun(
            f"{deploy.model.path} is for {deploy.target.title}, and a time taken here would say nothing of it.",
            f"Copy {deploy.model.name}_selftest to the device: it times the library there.",
        )
    with ExitStack() as stack:
        library = stack.enter_context(open_library(deploy, folder, options.threads))
        assert isinstance(library, NativeEngine)
        feeds = samples_for(library, SampleOptions.taken_from(options))[0].feeds
        model = load(options.beside, options).model if options.beside else None
        beside = stack.enter_context(runtime_timer(model, options.threads)) if model else None
        timing = time_library(library, beside, feeds, options.seconds)
    sentence = f"{timing_sentence(timing, deploy.target.accelerator)} {library.remark}".strip()
    return Benchmark(sentence, timing, slowest_kernels(deploy, timing))

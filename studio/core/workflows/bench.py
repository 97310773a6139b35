"""Times a built library, an exported file in its own runtime, or any other model in ONNX Runtime."""

from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import onnx_ir as ir
from pydantic import Field

from studio.core.backends.base import model_samples
from studio.core.backends.library.manifest import Manifest, is_manifest, read_manifest
from studio.core.backends.library.running import open_library
from studio.core.compare import samples_for
from studio.core.data import SampleOptions
from studio.core.devices.lookup import has_real_device
from studio.core.devices.options import DeviceOptions
from studio.core.formats.loading import load
from studio.core.jobs import StudioError
from studio.core.jobs.options import Advanced, FilePicker
from studio.core.model.specs import format_shape
from studio.core.runtime import CannotRun, OnnxEngine
from studio.core.runtime.timing import (
    KernelTime,
    Timing,
    interleaved_medians,
    measure,
    slowest_kernels,
    threads_text,
    time_text,
    timing_sentence,
)
from studio.core.workflows.on_device import deploy_file_for, time_deploy_file
from studio.core.workflows.options import SourceOptions
from studio.core.workflows.runnables import runnable


class BenchOptions(SampleOptions, SourceOptions, DeviceOptions):
    threads: int = Field(
        1,
        ge=0,
        le=256,
        title="Threads",
        description="How many to use; 0 means all cores, or a device's big ones. On a device, each number is timed "
        "unless one is given.",
    )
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
    if options.device:
        return _bench_on_device(options.device, options)
    if is_manifest(path):
        return _bench_library(read_manifest(path), path.parent, options)
    if options.beside:
        raise StudioError("Only a built library is timed beside a model.", "Name its .deploy.json first.")
    subject = runnable(options.source, options)
    if subject.loaded and not subject.loaded.source.format.is_timed:
        return _bench_model(subject.loaded.model, options)
    with subject.open() as engine:
        engine.threads = options.threads
        feeds = samples_for(engine, SampleOptions.from_options(options))[0].feeds
        timing = Timing(threads=options.threads, seconds=interleaved_medians([(engine, feeds)], options.seconds)[0])
    return Benchmark(
        f"One run takes {time_text(timing.seconds)} in its own runtime on {threads_text(timing.threads)}.", timing
    )


def _bench_on_device(device: str, options: BenchOptions) -> Benchmark:
    if options.beside:
        raise StudioError("ONNX Runtime is not run on a device.", "Leave out --beside, or --device.")
    deploy_file = deploy_file_for(runnable(options.source, options), device)
    threads = options.threads if "threads" in options.given() else None
    manifest, timing = time_deploy_file(
        deploy_file, device, SampleOptions.from_options(options), options.seconds, threads
    )
    return Benchmark(timing_sentence(timing, manifest.target.uses_opencl), timing, manifest.slowest_kernels(timing))


def _bench_model(model: ir.Model, options: BenchOptions) -> Benchmark:
    feeds = model_samples(model, SampleOptions.from_options(options))[0].feeds
    with OnnxEngine(model, "the model", options.threads) as engine:
        timing, profile = measure(engine, feeds, options.seconds)
    shapes = ", ".join(f"{name} {format_shape(values.shape)}" for name, values in feeds.items())
    sentence = (
        f"One run takes {time_text(timing.seconds)} in ONNX Runtime on {threads_text(timing.threads)} ({shapes})."
    )
    return Benchmark(sentence, timing, slowest_kernels(((n.operator, (n.name,), 0) for n in profile.nodes), timing))


def _bench_library(manifest: Manifest, folder: Path, options: BenchOptions) -> Benchmark:
    if not has_real_device(manifest.target):
        raise CannotRun(
            f"{manifest.model.path} is for {manifest.target.title}, and a time taken here would say nothing of it.",
            f"Name the device with --device, or copy {manifest.model.name}_selftest to it and run that.",
        )
    with ExitStack() as stack:
        library = stack.enter_context(open_library(manifest, folder, options.threads))
        feeds = samples_for(library, SampleOptions.from_options(options))[0].feeds
        model = load(options.beside, options).model if options.beside else None
        baseline = stack.enter_context(OnnxEngine(model, "the model", options.threads)) if model else None
        timing, _ = measure(library, feeds, options.seconds, baseline)
    sentence = f"{timing_sentence(timing, manifest.target.uses_opencl)} {library.remark}".strip()
    return Benchmark(sentence, timing, manifest.slowest_kernels(timing))

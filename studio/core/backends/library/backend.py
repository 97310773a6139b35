"""Builds one library: compile, link, check, time, and only then put the files in their place."""

import shutil
from pathlib import Path

import onnx_ir as ir

from studio.core.backends.library.build_input import BuildInput, BuildResult
from studio.core.backends.library.compiling import Compilation, compile_library, find_processor, legalized, quantize
from studio.core.backends.library.linking import Linker, linker_for
from studio.core.backends.library.manifest import Manifest, Timing
from studio.core.backends.library.options import LibraryOptions, ToolchainOptions
from studio.core.backends.library.running import NativeEngine
from studio.core.backends.library.running.timing import runtime_timer, time_library
from studio.core.backends.library.selftest import Case, sample_count, write_header, write_selftest
from studio.core.backends.library.verify import Verifier
from studio.core.compare import Verdict
from studio.core.data import Samples, preprocessing_of
from studio.core.data.images import image_input_of
from studio.core.jobs import StudioError, WorkerFailure, atomic_folder, report, scratch_folder
from studio.core.model.formatting import plural
from studio.core.runtime import CannotRun, OnnxEngine

_TIMING_SECONDS = 0.3


class _Withheld(Exception):
    """Stops the writing of a library that differs from its source."""


def build_library(
    subject: BuildInput, name: str, options: LibraryOptions, tools: ToolchainOptions, checks: bool, keep: bool
) -> BuildResult:
    """`subject` has inputs of fixed shapes."""
    target, notes = options.target, []
    linker = linker_for(target, tools)
    quantizes = options.quant_bit != "none" and not subject.is_quantized
    if options.quant_bit != "none" and not quantizes:
        notes.append("The model is quantized already, and was built as it is.")
    if quantizes and not options.samples:
        raise StudioError(
            "Quantizing needs samples, from which it learns the range of each layer's values.",
            "Give a folder of 100 or more typical pictures or arrays as the samples (--samples).",
        )
    samples = subject.samples(options.samples)
    processor = find_processor(target)
    model = legalized(subject.model, subject.title, options.accelerator)
    if quantizes:
        notes += [*quantize(model, options), *_note_on_pictures(model)]
        model = legalized(model, subject.title, options.accelerator)

    with scratch_folder() as scratch:
        compilation = compile_library(subject, model, name, options, processor, scratch)
        deploy, comparison = compilation.deploy, None
        deploy.build.linked_with = linker.title
        try:
            with atomic_folder(options.folder) as staging:
                report("Linking (the first time for a system, this can take a minute)")
                libraries = linker.library(compilation.code, staging / deploy.model.path)
                deploy.model.checksum = deploy.checksum_of(libraries[0])
                if checks:
                    verifier = Verifier(subject, compilation, options.sample_options(), quantizes)
                    comparison, deploy.check = verifier.verify(lambda: staging if staging.exists() else options.folder)
                    notes += comparison.notes if comparison else []
                if deploy.check.verdict == "different" and not keep:
                    raise _Withheld
                if comparison and comparison.outputs and target.is_this_computer:
                    deploy.check.timing = _time(subject, deploy, libraries[0], samples)
                exemplar = model if quantizes else subject.model
                written = [*libraries, *_write_the_rest(exemplar, compilation, libraries, linker, samples)]
        except _Withheld:
            written = []
    if written and not options.debug:
        (options.folder / f"{name}.ir").unlink(missing_ok=True)  # it would describe an earlier library
    verdict = Verdict(deploy.check.verdict, deploy.check.summary)
    return BuildResult(
        name, target, options.folder, verdict, [options.folder / p.name for p in written], notes, deploy, comparison
    )


def _note_on_pictures(model: ir.Model) -> list[str]:
    """Ranges that were measured with the wrong preprocessing look right in every check, and clip on the device."""
    if (picture := image_input_of(model)) is None or preprocessing_of(model) is None:
        return []  # where the preprocessing is a guess, quantizing has said so
    return [
        f"It is calibrated for pictures prepared so: {picture.record.sentence()}. "
        "If the model was trained on others, set its mean, deviation and channel order, and build again."
    ]


def _time(subject: BuildInput, deploy: Manifest, library: Path, samples: Samples) -> Timing:
    with NativeEngine(deploy, library, threads=1) as engine:
        try:
            with runtime_timer(subject.model, threads=1) as beside:
                return time_library(engine, beside, samples[0].feeds, _TIMING_SECONDS)
        except WorkerFailure:  # ONNX Runtime lacks an operator
            return time_library(engine, None, samples[0].feeds, _TIMING_SECONDS)


def _write_the_rest(
    exemplar: ir.Model, compilation: Compilation, libraries: list[Path], linker: Linker, samples: Samples
) -> list[Path]:
    """`exemplar` gives the outputs that the self-test expects."""
    report("Writing the self-test")
    deploy, folder = compilation.deploy, libraries[0].parent
    cases = _cases(exemplar, samples.spread(sample_count(deploy)))
    described = "made-up values" if samples.made_up else f"{plural(len(cases), 'sample')} of yours"
    selftest = write_selftest(deploy, libraries, linker, compilation.code, cases, described)
    written = [write_header(deploy, folder), deploy.write(folder), selftest]
    if compilation.listing:
        written.append(Path(shutil.copyfile(compilation.listing, folder / f"{deploy.model.name}.ir")))
    return written


def _cases(model: ir.Model, samples: Samples) -> list[Case]:
    feeds = [sample.feeds for sample in samples]
    try:
        with OnnxEngine(model, "the model") as engine:
            return [(given, engine.run(given)) for given in feeds]
    except (CannotRun, WorkerFailure):
        return [(given, None) for given in feeds]

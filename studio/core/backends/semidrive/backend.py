"""Builds that SemiDrive's compiler must finish: SlimAI, and cpu or gpu when they are handed off."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from studio.core.backends.library.build_input import BuildInput, BuildResult
from studio.core.backends.library.options import LibraryOptions
from studio.core.backends.semidrive import handoff
from studio.core.backends.semidrive.cfg import Cfg
from studio.core.backends.semidrive.estimate import estimate
from studio.core.backends.semidrive.inputs import OPSET, vendor_model, write_inputs
from studio.core.compare import Verdict, check
from studio.core.jobs import StudioError, atomic_folder
from studio.core.runtime import OnnxEngine


def write_for_vendor(
    subject: BuildInput,
    name: str,
    options: LibraryOptions,
    cfg: Cfg | None,
    program: Path | None,
    checks: bool,
    keep: bool,
) -> BuildResult:
    """Writes what sdnn_build needs. `options.samples` are the user's own, and leave out the cfg's."""
    slimai, folder = options.accelerator == "slimai", options.vendor_folder
    if not slimai and program is None:
        raise StudioError(
            "No sdnn_build is set to hand the build to.", "Name it with --sdnn_build, or build without it."
        )
    model, notes = vendor_model(subject, slimai), []
    estimates = options.emu and program is None
    calibrates = options.samples or (cfg and "calibration_set" in cfg.entries)
    if slimai and (program or estimates) and not calibrates:
        raise StudioError(
            "SlimAI models are quantized, which needs samples.",
            "Give a folder of typical pictures (--samples), or a quantization file that lists some (--cfg).",
        )
    if estimates and subject.is_quantized:
        raise StudioError(f"{subject.title} is quantized already, so there is no float model to measure it against.")
    if not slimai and options.quant_bit != "none":
        notes.append("sdnn_build quantizes for SlimAI only, so the precision was left as it is.")
    comparison = None
    if checks and model is not None:
        comparison = check(
            subject.engine, lambda: OnnxEngine(model, f"{name}.onnx"), subject.effect, options.sample_options()
        )
        if comparison.verdict.kind == "different" and not keep:
            return BuildResult(name, options.target, options.folder, comparison.verdict, comparison=comparison)
        notes.append(f"The model at opset {OPSET}: {comparison.verdict}")

    command = " ".join(["sdnn_build", *handoff.arguments([name], options)])
    verdict = Verdict(
        "not checked",
        "No library was written: SlimAI needs SemiDrive's licensed compiler, sdnn_build, and none is set. "
        f"All that it needs is in {folder}. Set sdnn_build and build again, or run it in that folder: {command}",
    )
    with atomic_folder(folder) as staging:
        notes += write_inputs(subject, model, name, options, cfg, staging)
        if estimates:
            notes.append("No library was written: that needs SemiDrive's licensed compiler, sdnn_build.")
            listed = options.samples or (cfg and cfg.calibration_samples())
            verdict, comparison = estimate(subject, name, options.replace(samples=str(listed)), staging)
        files = [folder / path.name for path in sorted(staging.iterdir())]
    return BuildResult(
        name, options.target, options.folder, verdict, files, notes, comparison=comparison if estimates else None
    )


def finish_with_vendor(written: Sequence[BuildResult], options: LibraryOptions, program: Path) -> list[BuildResult]:
    ready = [built.name for built in written if built.files]
    if not ready:
        return list(written)
    folder = options.vendor_folder
    made = handoff.hand_off(program, ready, options, folder)
    made += [path for path in (folder / "quant_eval.log",) if options.emu and path.exists()]
    doing = (
        "evaluated the model; its log has the figures" if options.emu else "made this library for SemiDrive's runtime"
    )
    verdict = Verdict("not checked", f"Not checked here: your sdnn_build {doing}.")

    def belongs_to(name: str, file: Path) -> bool:
        return file.name.partition(".")[0] == name or file.name.partition(".")[0] not in ready

    return [
        dataclasses.replace(
            built, verdict=verdict, files=[*(f for f in made if belongs_to(built.name, f)), *built.files]
        )
        if built.files
        else built
        for built in written
    ]

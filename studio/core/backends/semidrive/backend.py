"""Builds that SemiDrive's compiler must finish: SlimAI, and cpu or gpu when they are handed off."""

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from pathlib import Path

from studio.core.backends.library.build_input import BuildBackend, BuildInput, BuildResult
from studio.core.backends.semidrive import handoff
from studio.core.backends.semidrive.cfg import read_cfg
from studio.core.backends.semidrive.estimate import estimate
from studio.core.backends.semidrive.inputs import OPSET, spanning_scale, vendor_model, write_inputs
from studio.core.backends.semidrive.options import SemiDriveOptions
from studio.core.compare import Comparison, Effect, Verdict, check
from studio.core.data import (
    Preprocessing,
    preprocessing_of,
    set_preprocessing,
)
from studio.core.data.candidates import is_unknown_in
from studio.core.jobs import StudioError
from studio.core.jobs.options import Options
from studio.core.model import copy_model, open_model
from studio.core.runtime import Engine, OnnxEngine

_MAX_MODELS = 8


class SemiDriveBackend(BuildBackend):
    """Writes what sdnn_build needs. `settings.samples` are the user's own, and leave out the cfg's."""

    options = SemiDriveOptions
    settings: SemiDriveOptions

    @classmethod
    def batch_key(cls, settings: SemiDriveOptions) -> Hashable:
        return settings.folder, *handoff.arguments([], settings)

    @classmethod
    def validate(cls, settings: SemiDriveOptions, inputs: Sequence[Path] = (), batch_size: int = 1) -> None:
        for file in inputs:
            if file.resolve().parent == settings.vendor_folder.resolve():
                raise StudioError(
                    f"This build writes its files into {settings.vendor_folder}, and would replace {file.name} there.",
                    "Save it in another folder (--save), or run sdnn_build on those files yourself.",
                )
        if settings.for_slimai and batch_size > _MAX_MODELS:
            raise StudioError(
                f"One SlimAI holds {_MAX_MODELS} models at most, and {batch_size} were named.", "Build fewer together."
            )

    def build(self) -> BuildResult:
        source, settings, program = self.source, self.settings, handoff.find_sdnn_build(self.tools)
        self.folder, self._cfg = settings.vendor_folder, read_cfg(settings.cfg) if settings.cfg else None
        if not settings.for_slimai and program is None:
            raise StudioError(
                "No sdnn_build is set to hand the build to.", "Name it with --sdnn_build, or build without it."
            )
        self._lowered, self._estimates = vendor_model(source, settings.for_slimai), settings.emu and program is None
        calibrates = settings.samples or (self._cfg and "calibration_set" in self._cfg.entries)
        if settings.for_slimai and (program or self._estimates) and not calibrates:
            raise StudioError(
                "SlimAI models are quantized, which needs samples.",
                "Give a folder of typical pictures (--samples), or a quantization file that lists some (--cfg).",
            )
        if self._estimates and source.is_quantized:
            raise StudioError(f"{source.title} is quantized already, so there is no float model to measure it against.")
        source = self._with_known_scaling()
        if self._lowered:
            set_preprocessing(self._lowered, preprocessing_of(source.model))
        if not settings.for_slimai and settings.quant_bit != "none":
            self.notes.append("sdnn_build quantizes for SlimAI only, so the precision was left as it is.")
        command = " ".join(["sdnn_build", *handoff.arguments([self.name], settings)])
        self.verdict = Verdict(
            "not checked",
            "No library was written: SlimAI needs SemiDrive's licensed compiler, sdnn_build, and none is set. "
            f"All that it needs is in {self.folder}. Set sdnn_build and build again, or run it in that folder: "
            + command,
        )
        outcome = self.check_and_write(source.engine, source.effect)
        if not outcome.files:
            self.verdict, self.comparison, self.notes = outcome.verdict, outcome.comparison, []
        return self.result(sorted(outcome.files))

    def _with_known_scaling(self) -> BuildInput:
        """sdnn_build takes the mean and the deviation as facts, and builds them into its library."""
        source, samples = self.source, self.settings.samples
        if not is_unknown_in(source.model):
            return source
        if samples and not (arrays := source.samples(samples)).pictures():
            mean, std = spanning_scale(arrays)
            record = (preprocessing_of(source.model) or Preprocessing()).replace(mean=mean, std=std, is_guess=False)
            set_preprocessing(model := copy_model(source.model), record)
            self.notes.append(
                f"The library takes bytes, which are scaled to span the arrays that were given: {record.sentence()}. "
                "If they are pictures, give their preprocessing (--scaling)."
            )
            return self.take_recorded(model)
        if not samples and self._cfg:
            with suppress(StudioError):  # its pictures may lie on the computer that has sdnn_build
                samples = str(self._cfg.calibration_samples() or "")
        return self.settle_preprocessing(samples, builds_in=True)

    def emit(self, folder: Path) -> list[Path]:
        self.notes += write_inputs(self.source, self._lowered, self.name, self.settings, self._cfg, folder)
        return sorted(folder.iterdir())

    def engine(self) -> Engine:
        assert self._lowered
        file = self.files[0].with_name(f"{self.name}.onnx")
        return OnnxEngine(open_model(file) if file.exists() else self._lowered, file.name)

    def check(self, open_source: Callable[[], Engine], effect: Effect) -> Comparison | None:
        if self._lowered is None:  # the source's own file is handed over
            return None
        comparison = check(open_source, self.engine, effect, self.settings.sample_options(), max_drop=self.max_drop)
        self.notes.append(f"The model at opset {OPSET}: {comparison.verdict}")
        return comparison

    def emit_after_check(self, folder: Path) -> list[Path]:
        if not self._estimates:
            return []
        self.notes.append("No library was written: that needs SemiDrive's licensed compiler, sdnn_build.")
        samples = self.settings.samples or (self._cfg and self._cfg.calibration_samples())
        listing = folder / f"{self.name}.similarity.txt"
        self.verdict, self.comparison = estimate(
            self.source, self.settings.replace(samples=str(samples)), listing, self.max_drop
        )
        return [listing]

    @classmethod
    def finish_batch(cls, results: list[BuildResult], settings: SemiDriveOptions, tools: Options) -> list[BuildResult]:
        ready = [built.name for built in results if built.files]
        if not ready or not (program := handoff.find_sdnn_build(tools)):
            return results
        made = handoff.hand_off(program, ready, settings, settings.vendor_folder)
        made += [path for path in (settings.vendor_folder / "quant_eval.log",) if settings.emu and path.exists()]
        did = "made this library for SemiDrive's runtime"
        if settings.emu:
            did = "evaluated the model; its log has the figures"
        verdict = Verdict("not checked", f"Not checked here: your sdnn_build {did}.")

        def finished(built: BuildResult) -> BuildResult:
            own = [file for file in made if file.name.partition(".")[0] not in set(ready) - {built.name}]
            return dataclasses.replace(built, verdict=verdict, files=[*own, *built.files])

        return [finished(built) if built.files else built for built in results]

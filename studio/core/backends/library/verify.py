"""Checks a library against its source as far as this computer can, and says how far that was."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from studio.core.backends.library.build_input import BuildInput
from studio.core.backends.library.compiling import Compilation
from studio.core.backends.library.linking import linker_for
from studio.core.backends.library.linking.elf import read_elf
from studio.core.backends.library.manifest import CheckEntry, Manifest
from studio.core.backends.library.running import open_library
from studio.core.compare import Comparison, Effect, check
from studio.core.compare.report.messages import percent_text
from studio.core.data import SampleOptions
from studio.core.devices.target import Target, this_computer
from studio.core.jobs import StudioError, report
from studio.core.model.formatting import plural
from studio.core.runtime import CannotRun, OnnxEngine

_FINISH = "Run the self-test on the device to finish the check."
_TRY_MORE_BITS = "Check the preprocessing, or choose the precision auto or 16bit."
_MOST_SAMPLES, _MOST_EMULATED_SAMPLES = 64, 8
_EMULATED_OPERATIONS = 1e9  # about what qemu-user does in three seconds


@dataclass(frozen=True)
class Verifier:
    subject: BuildInput
    compilation: Compilation
    samples: SampleOptions
    was_quantized: bool  # by this build

    @property
    def effect(self) -> Effect:
        return "loses precision" if self.was_quantized else self.subject.effect

    def verify(self, folder: Callable[[], Path]) -> tuple[Comparison | None, CheckEntry]:
        """`folder` tells where the library is now, which a comparison that is opened later still needs to know."""
        report("Checking the library")
        deploy = self.compilation.deploy
        try:
            (comparison, entry), remedy = self._run(deploy, folder), ""
        except CannotRun as obstacle:
            comparison, entry, remedy = None, self._without_running(folder(), obstacle), obstacle.advice
        is_settled = comparison and deploy.target.is_this_computer and entry.verdict != "different"
        if (self.was_quantized and not is_settled) or entry.samples == CheckEntry().samples:
            entry = self._with_model_checked(entry)
        if entry.verdict == "not checked" and comparison is None:
            entry.summary = f"{entry.summary} {_FINISH} {remedy}".strip()
        return comparison, entry

    def _with_model_checked(self, entry: CheckEntry) -> CheckEntry:
        """What was compiled runs here on many samples, even where the library runs on few or on none."""
        model = self.compilation.model
        found = check(self.subject.engine, lambda: OnnxEngine(model, "the compiled model"), self.effect, self.samples)
        if found.verdict.kind == "not checked":
            return entry
        what, samples = (
            "the quantized model" if self.was_quantized else "the model that went into it",
            _samples_of(found),
        )
        sentence = f"{what.capitalize()} was run in ONNX Runtime, on {samples}. {found.verdict}"
        if entry.verdict == found.verdict.kind == "close":
            sentence = f"On {samples} in ONNX Runtime, {what} is off by {percent_text(found.relative_error or 0)}."
        method = "; ".join(filter(None, [entry.method.removeprefix("none"), f"{what} was run in ONNX Runtime"]))
        if found.verdict.kind != "different":
            return entry.model_copy(update={"summary": f"{entry.summary} {sentence}", "method": method})
        if self.was_quantized:
            sentence = f"Quantizing loses too much. {found.verdict} {_TRY_MORE_BITS}"
        return CheckEntry(verdict="different", summary=sentence, method=method, samples=samples)

    def _run(self, deploy: Manifest, folder: Callable[[], Path]) -> tuple[Comparison, CheckEntry]:
        with open_library(deploy, folder()) as engine:
            opened = [engine]
            comparison = check(
                self.subject.engine,
                lambda: opened.pop() if opened else open_library(deploy, folder()),
                self.effect,
                self.samples,
                most=_most_samples(deploy),
            )
            opened.clear()
        verdict, samples = comparison.verdict, _samples_of(comparison)
        return comparison, CheckEntry(verdict=verdict.kind, summary=str(verdict), method=engine.method, samples=samples)

    def _without_running(self, folder: Path, obstacle: CannotRun) -> CheckEntry:
        target, found = self.compilation.deploy.target, CheckEntry()
        sentences, methods = [f"The library was built, but not run: {obstacle.message}"], []
        if target.library_suffix == ".so":
            methods.append(self._inspect(folder / self.compilation.deploy.model.path))
        if (stand_in := _stand_in_for(target)) != target:
            try:
                _, found = self._run(self._linked_for(stand_in), lambda: self.compilation.code.folder)
            except CannotRun:
                pass
            else:
                sentences.append(f"The same code was linked for {stand_in.title} and run instead: {found.summary}")
                methods.append(f"the same code was linked for {stand_in.title} and {found.method}")
        return CheckEntry(
            verdict="different" if found.verdict == "different" else "not checked",
            summary=" ".join(sentences),
            method="; ".join(methods) or "none",
            samples=found.samples,
        )

    def _linked_for(self, target: Target) -> Manifest:
        deploy, code = self.compilation.deploy, self.compilation.code
        name = deploy.model.name + target.library_suffix
        library = linker_for(target).library(code, code.folder / name)[0]
        model = deploy.model.model_copy(update={"path": name, "checksum": deploy.checksum_of(library)})
        return deploy.model_copy(update={"target": target, "model": model})

    def _inspect(self, library: Path) -> str:
        elf, deploy = read_elf(library), self.compilation.deploy
        missing = sorted(set(self.compilation.code.exports) - elf.exports)
        if elf.host != deploy.target.host or missing:
            fault = f"lacks {', '.join(missing)}" if missing else f"is for {elf.host}, not {deploy.target.host}"
            raise StudioError(f"The library that {deploy.build.linked_with} made {fault}.", "Check that setting.")
        needs = ", ".join(elf.needed) or "the system's C library"
        return f"the file was inspected: it is for {elf.host}, has all its functions, and needs only {needs}"


def _samples_of(comparison: Comparison) -> str:
    return "made-up values" if comparison.made_up else plural(comparison.sample_count, "sample")


def _most_samples(deploy: Manifest) -> int:
    if deploy.target.is_this_computer:
        return _MOST_SAMPLES
    operations = sum(kernel.operations for kernel in deploy.build.kernels)
    return max(min(int(_EMULATED_OPERATIONS / (operations + 1)), _MOST_EMULATED_SAMPLES), 1)


def _stand_in_for(target: Target) -> Target:
    """OpenCL kernels are text, which any computer's driver takes. Android's and QNX's objects link for Linux too."""
    if target.accelerator == "gpu":
        return target if target.is_this_computer else dataclasses.replace(this_computer(), accelerator="gpu")
    can_relink = target.os in ("android", "qnx") and this_computer().os == "linux"
    return dataclasses.replace(target, os="linux") if can_relink else target

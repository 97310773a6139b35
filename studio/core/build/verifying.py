"""Checks a library against its source as far as this computer can, and says how far that was."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from studio.core.build.compiling import Compilation
from studio.core.build.deploy import CheckEntry, Deploy
from studio.core.build.linking import linker_for
from studio.core.build.linking.elf import read_elf
from studio.core.build.running import open_library
from studio.core.build.subject import Subject
from studio.core.build.target import Target, this_computer
from studio.core.compare import CannotRun, Comparison, Effect, check
from studio.core.jobs import StudioError, report
from studio.core.model.wording import plural
from studio.core.samples import SampleOptions

_FINISH = "Run the self-test on the device to finish the check."
_MOST_SAMPLES, _MOST_EMULATED_SAMPLES = 64, 2


@dataclass(frozen=True)
class Verifier:
    subject: Subject
    compilation: Compilation
    effect: Effect
    samples: SampleOptions

    def verify(self, folder: Callable[[], Path]) -> tuple[Comparison | None, CheckEntry]:
        """`folder` tells where the library is now, which a comparison that is opened later still needs to know."""
        report("Checking the library")
        try:
            return self._run(self.compilation.deploy, folder)
        except CannotRun as obstacle:
            return None, self._without_running(folder(), obstacle)

    def _run(self, deploy: Deploy, folder: Callable[[], Path]) -> tuple[Comparison, CheckEntry]:
        with open_library(deploy, folder()) as engine:
            opened = [engine]
            comparison = check(
                self.subject.engine,
                lambda: opened.pop() if opened else open_library(deploy, folder()),
                self.effect,
                self.samples,
                most=_MOST_SAMPLES if deploy.target.is_this_computer else _MOST_EMULATED_SAMPLES,
            )
            opened.clear()
        samples = "made-up values" if comparison.made_up else plural(comparison.sample_count, "sample")
        verdict = comparison.verdict
        return comparison, CheckEntry(verdict=verdict.kind, summary=str(verdict), method=engine.method, samples=samples)

    def _without_running(self, folder: Path, obstacle: CannotRun) -> CheckEntry:
        target, found = self.compilation.deploy.target, CheckEntry()
        sentences, methods = [f"Not run: {obstacle}"], []
        if target.library_suffix == ".so":
            sentences.append(self._inspect(folder / self.compilation.deploy.model.path))
            methods.append("the file's structure was inspected")
        if (stand_in := _stand_in_for(target)) != target:
            try:
                _, found = self._run(self._linked_for(stand_in), lambda: self.compilation.code.folder)
            except CannotRun:
                pass
            else:
                sentences.append(f"The same code was linked for {stand_in.title} and run instead: {found.summary}")
                methods.append(f"the same code was linked for {stand_in.title} and {found.method}")
        differs = found.verdict == "different"
        return CheckEntry(
            verdict="different" if differs else "not checked",
            summary=" ".join(sentences if differs else [*sentences, _FINISH]),
            method="; ".join(methods) or "none",
            samples=found.samples,
        )

    def _linked_for(self, target: Target) -> Deploy:
        deploy, code = self.compilation.deploy, self.compilation.code
        name = deploy.model.name + target.library_suffix
        linker_for(target).library(code, code.folder / name)
        return deploy.model_copy(update={"target": target, "model": deploy.model.model_copy(update={"path": name})})

    def _inspect(self, library: Path) -> str:
        elf, deploy = read_elf(library), self.compilation.deploy
        missing = sorted(set(self.compilation.code.exports) - elf.exports)
        if elf.host != deploy.target.host or missing:
            fault = f"lacks {', '.join(missing)}" if missing else f"is for {elf.host}, not {deploy.target.host}"
            raise StudioError(f"The library that {deploy.build.linked_with} made {fault}.", "Check that setting.")
        needs = ", ".join(elf.needed) or "the system's C library"
        return f"It is an {elf.host} library with all its functions, and needs only {needs}."


def _stand_in_for(target: Target) -> Target:
    """OpenCL kernels are text, which any computer's driver takes. Android's and QNX's objects link for Linux too."""
    if target.accelerator == "gpu":
        return target if target.is_this_computer else dataclasses.replace(this_computer(), accelerator="gpu")
    can_relink = target.os in ("android", "qnx") and this_computer().os == "linux"
    return dataclasses.replace(target, os="linux") if can_relink else target

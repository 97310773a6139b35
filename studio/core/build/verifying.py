"""Checks a library against its source as far as this computer can, and says how far that was."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

from studio.core.build.compiling import Compilation
from studio.core.build.deploy import CheckEntry, Deploy
from studio.core.build.linking import linker_for
from studio.core.build.linking.elf import read_elf
from studio.core.build.running import LibraryEngine, open_library
from studio.core.build.subject import Subject
from studio.core.build.target import Target, this_computer
from studio.core.compare import CannotRun, Comparison, Effect, Verdict, check
from studio.core.jobs import StudioError, report
from studio.core.samples import SampleOptions

_FINISH = "Run the self-test on the device to finish the check."


def verify(
    subject: Subject, compilation: Compilation, folder: Callable[[], Path], effect: Effect, samples: SampleOptions
) -> tuple[Comparison | None, CheckEntry]:
    """`folder` tells where the library is, which a comparison that is opened later still needs to know."""
    deploy = compilation.deploy
    report("Checking the library")
    try:
        engine = open_library(deploy, folder())
    except CannotRun as obstacle:
        return None, _verify_without_running(subject, compilation, folder(), effect, samples, obstacle)
    comparison = _check(subject, engine, lambda: open_library(deploy, folder()), effect, samples)
    return comparison, CheckEntry(
        verdict=comparison.verdict.kind, summary=str(comparison.verdict), method=engine.method
    )


def _check(
    subject: Subject, engine: LibraryEngine, reopen: Callable[[], LibraryEngine], effect: Effect, samples: SampleOptions
) -> Comparison:
    waiting = [engine]
    with engine:
        return check(subject.engine, lambda: waiting.pop() if waiting else reopen(), effect, samples)


def _verify_without_running(
    subject: Subject, compilation: Compilation, folder: Path, effect: Effect, samples: SampleOptions, why: CannotRun
) -> CheckEntry:
    deploy, methods = compilation.deploy, []
    sentences = [f"Not run: {why}"]
    if deploy.target.library_suffix == ".so":
        sentences.append(_inspect(folder / deploy.model.path, compilation))
        methods.append("the file's structure was inspected")
    verdict = Verdict("not checked", "")
    if (stand_in := _stand_in_for(deploy.target)) != deploy.target:
        twin = _linked_for(stand_in, compilation)
        try:
            engine = open_library(twin, compilation.code.folder)
        except CannotRun:
            pass
        else:
            verdict = _check(
                subject, engine, lambda: open_library(twin, compilation.code.folder), effect, samples
            ).verdict
            sentences.append(f"The same code was linked for {stand_in.title} and run instead. {verdict}")
            methods.append(f"the same code was linked for {stand_in.title} and {engine.method}")
    if verdict.kind == "different":
        return CheckEntry(verdict="different", summary=" ".join(sentences), method="; ".join(methods))
    return CheckEntry(summary=" ".join([*sentences, _FINISH]), method="; ".join(methods) or "none")


def _stand_in_for(target: Target) -> Target:
    """OpenCL kernels are text, which any computer's driver takes. Android's and QNX's objects link for Linux too."""
    if target.accelerator == "gpu":
        return dataclasses.replace(this_computer(), accelerator="gpu")
    can_relink = target.os in ("android", "qnx") and this_computer().os == "linux"
    return dataclasses.replace(target, os="linux") if can_relink else target


def _linked_for(target: Target, compilation: Compilation) -> Deploy:
    deploy, code = compilation.deploy, compilation.code
    name = deploy.model.name + target.library_suffix
    linker_for(target).library(code, code.folder / name)
    return deploy.model_copy(update={"target": target, "model": deploy.model.model_copy(update={"path": name})})


def _inspect(library: Path, compilation: Compilation) -> str:
    elf, target = read_elf(library), compilation.deploy.target
    missing = sorted(set(compilation.code.exports) - elf.exports)
    if elf.host != target.host or missing:
        fault = f"lacks {', '.join(missing)}" if missing else f"is for {elf.host}, not {target.host}"
        raise StudioError(
            f"The library that {compilation.deploy.build.linked_with} made {fault}.", "Check that setting."
        )
    needs = ", ".join(elf.needed) or "the system's C library"
    return f"It is an {elf.host} library with all its functions, and needs only {needs}."

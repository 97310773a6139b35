"""Tries every engine on a small job, and reports in a form that can be pasted into a bug report."""

import importlib.metadata
import os
import platform
import shutil
import sys
import textwrap
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

import psutil

from studio import __version__
from studio.core.compare import Verdict
from studio.core.devices.emulator import emulator_for
from studio.core.devices.target import Target, this_computer
from studio.core.jobs import (
    RESOURCES,
    Job,
    StudioError,
    as_studio_error,
    call_in_worker,
    report,
    scratch_folder,
    user_folder,
)
from studio.core.jobs.extras import TENSORFLOW, TRANSFORMERS, ULTRALYTICS, Extra
from studio.core.jobs.logs import log_path, record_error
from studio.core.jobs.progress import current_job
from studio.core.model.formatting import size_text
from studio.core.runtime import CannotRun
from studio.core.workflows.build import BuildOptions, build_libraries
from studio.core.workflows.compare import CompareOptions, compare_models
from studio.core.workflows.convert import ConvertOptions, convert

State = Literal["ok", "failed", "skipped", "absent"]

_PROBES = "studio.core.formats.probes"
_SAMPLE = RESOURCES / "sample" / "model_best.pth.tar"
_DETAIL_LINES = 12


class NotTried(Exception):
    def __init__(self, state: State, reason: str) -> None:
        self.state, self.reason = state, reason


@dataclass(frozen=True)
class Check:
    title: str
    packages: tuple[str, ...]  # whose versions are reported, also when it fails
    attempt: Callable[[], str]  # says what it found


@dataclass(frozen=True)
class Finding:
    title: str
    state: State  # "absent" is for optional parts only
    versions: str
    sentence: str
    seconds: float = 0.0
    details: str = ""


@dataclass(frozen=True)
class Diagnosis:
    computer: dict[str, str]
    findings: list[Finding]

    @property
    def is_healthy(self) -> bool:
        return all(finding.state != "failed" for finding in self.findings)

    @property
    def sentence(self) -> str:
        failed = [finding.title for finding in self.findings if finding.state == "failed"]
        return f"Not working: {', '.join(failed)}." if failed else "Everything that is installed works."

    def __str__(self) -> str:
        """Plain text, without the user's name in paths."""
        lines = [*(f"{name + ':':<15}{value}" for name, value in self.computer.items()), ""]
        for found in self.findings:
            state = "FAILED" if found.state == "failed" else found.state
            seconds = f" ({found.seconds:.1f} s)" if found.state == "ok" else ""
            lines.append(f"{state:<9}{found.title}: {found.sentence}{seconds}")
            more = [found.versions, *found.details.strip().splitlines()[-_DETAIL_LINES:]]
            lines += [textwrap.indent(line, " " * 9) for line in more if line]
        text = "\n".join([*lines, "", self.sentence])
        return text.replace(f"{Path.home()}{os.sep}", f"~{os.sep}")


def doctor(more: Sequence[Check] = ()) -> Diagnosis:
    """Takes the sample from its checkpoint to a library, and gives each other engine a job. Nothing is left on disk."""
    findings = []
    with scratch_folder() as folder:
        checks = [*more, *_checks(folder)]
        for done, check in enumerate(checks):
            report(f"Trying: {check.title}", done / len(checks))
            findings.append(_run_check(check))
    return Diagnosis(_computer(), findings)


def window_check(attempt: Callable[[], str]) -> Check:
    """The core has no Qt, so the caller supplies the attempt."""
    return Check("The window", ("PySide6-Essentials", "pyqtgraph"), attempt)


def _checks(folder: Path) -> list[Check]:
    model = folder / "sample.onnx"
    return [
        Check("Converting from PyTorch", ("torch", "torchvision", "timm", "onnx"), partial(_convert, model)),
        Check("Comparing in ONNX Runtime", ("onnxruntime", "numpy"), partial(_compare, model)),
        Check("Building with TVM", ("apache-tvm", "apache-tvm-ffi", "ziglang"), partial(_build, model)),
        Check("Running Caffe in OpenCV", ("opencv-python-headless",), partial(_probe, "OpenCV", f"{_PROBES}:opencv")),
        Check("Running TFLite in LiteRT", ("ai-edge-litert",), partial(_probe, "LiteRT", f"{_PROBES}:litert")),
        Check(TENSORFLOW.title, (), partial(_probe_extra, TENSORFLOW, f"{_PROBES}:tensorflow")),
        Check(TRANSFORMERS.title, (), partial(_probe_extra, TRANSFORMERS, f"{_PROBES}:transformers")),
        Check(ULTRALYTICS.title, (), partial(_probe_extra, ULTRALYTICS, f"{_PROBES}:ultralytics")),
        Check("Emulator for other processors", (), _find_emulator),
    ]


def _run_check(check: Check) -> Finding:
    outer, started = current_job(), time.monotonic()
    found = partial(Finding, check.title, versions=", ".join(map(_version_of, check.packages)))
    quiet = Job(on_log=outer.on_log)  # the stages within a check would move the progress bar back and forth
    try:
        with outer.on_cancel(quiet.cancel):
            return found("ok", sentence=quiet.run(check.attempt), seconds=time.monotonic() - started)
    except NotTried as why:
        return found(why.state, sentence=why.reason)
    except Exception as raised:
        error = as_studio_error(raised)
        record_error(error)
        return found("failed", sentence=error.message, details=error.details)


def _version_of(package: str) -> str:
    try:
        return f"{package} {importlib.metadata.version(package)}"
    except importlib.metadata.PackageNotFoundError:
        return f"{package} is missing"


def _convert(model: Path) -> str:
    return _must_be_same(convert(ConvertOptions(source=[_SAMPLE], out=model)).verdict)


def _compare(model: Path) -> str:
    comparison = compare_models(CompareOptions(models=[_SAMPLE, _converted(model)]))
    return f"{len(comparison.rows)} layers. {_must_be_same(comparison.verdict)}"


def _build(model: Path) -> str:
    here = this_computer()
    options = BuildOptions(files=[_converted(model)], save=model.parent, host=here.host, os=here.os)
    return _must_be_same(build_libraries(options).verdict)


def _converted(model: Path) -> Path:
    if not model.exists():
        raise NotTried("skipped", "It needs the converted sample.")
    return model


def _must_be_same(verdict: Verdict) -> str:
    if verdict.kind != "same":
        raise StudioError(verdict.sentence)
    return verdict.sentence


def _probe(engine: str, probe: str) -> str:
    return f"Version {call_in_worker(engine, probe)} gave the right answer."


def _probe_extra(extra: Extra, probe: str) -> str:
    if not extra.is_installed():
        raise NotTried("absent", f"It is optional, and only needed to {extra.purpose}.")
    return _probe(extra.title, probe)


def _find_emulator() -> str:
    other = Target("x86_64" if this_computer().host == "aarch64" else "aarch64", "linux")
    try:
        return f"Found {emulator_for(other)[0]}."
    except CannotRun:
        raise NotTried("absent", "It is optional. Without it, such libraries are checked on the device.") from None


def _computer() -> dict[str, str]:
    memory, cache = psutil.virtual_memory(), user_folder("cache")
    return {
        "Model Studio": f"{__version__}, in {Path(__file__).parents[2]}",
        "System": platform.platform(),
        "Computer": f"{platform.machine()}, {os.cpu_count()} threads, {size_text(memory.total)} of memory "
        f"({size_text(memory.available)} free)",
        "Python": f"{platform.python_version()}, {sys.executable}",
        "Working files": f"{cache} ({size_text(shutil.disk_usage(cache).free)} free)",
        "Log": str(log_path()),
    }

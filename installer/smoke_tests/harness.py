"""What every smoke test needs: a folder, a virtual screen, a command runner and assertions."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from installer.packages.build_dir import BuildDir, OutputOptions, require

WALKTHROUGH = Path(__file__).with_name("walkthrough.py")
_TIMEOUT_SECONDS = 1800


@dataclass(frozen=True)
class Context:
    build_dir: BuildDir
    output: OutputOptions
    folder: Path

    @property
    def screenshots(self) -> Path:
        (self.folder / "screenshots").mkdir(exist_ok=True)
        return self.folder / "screenshots"

    def installer(self, suffix: str) -> Path:
        path = self.output.path(suffix)
        return path if path.exists() else sys.exit(f"{path} is missing. Make it with installer/build.py.")


def expect(fact: str, holds: object, evidence: object = "") -> None:
    if not holds:
        sys.exit(f"FAILED: {fact}\n{evidence}")
    print(f"ok: {fact}", flush=True)


def run(*words: str | Path, status: int = 0, env: Mapping[str, str] | None = None, cwd: Path | None = None) -> str:
    """Run a command that must end with `status`, and return its output."""
    done = subprocess.run(
        words,
        env=env,
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        timeout=_TIMEOUT_SECONDS,
    )
    if done.returncode != status:
        sys.exit(f"{done.stdout}\n{' '.join(map(str, words))} ended with status {done.returncode}, not {status}.")
    return done.stdout


def expect_healthy(report: str) -> None:
    print(report)
    expect("doctor converts, compares and builds", report.count("Same results") == 3 and "FAILED" not in report)


def expect_walkthrough(output: str, platform: str) -> None:
    print(output)
    expect(
        "the window takes the sample from checkpoint to library", f"The walkthrough is complete on {platform}" in output
    )


@contextlib.contextmanager
def virtual_display() -> Iterator[str]:
    """The DISPLAY of a virtual screen."""
    require("Xvfb")
    reading, writing = os.pipe()
    words = ["Xvfb", "-displayfd", str(writing), "-screen", "0", "1280x720x24", "-noreset", "-nolisten", "tcp"]
    with subprocess.Popen(words, pass_fds=[writing]) as server, open(reading, encoding="ascii") as number:
        os.close(writing)
        try:
            yield f":{number.readline().strip()}"
        finally:
            server.terminate()

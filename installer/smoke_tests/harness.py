"""What every trial needs: a folder, a screen, commands that must succeed, and facts that must hold."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from installer.packages.workshop import Order, Workshop, require

JOURNEY = Path(__file__).with_name("journey.py")
_PATIENCE_SECONDS = 1800


@dataclass(frozen=True)
class Bench:
    shop: Workshop
    order: Order
    folder: Path

    @property
    def pictures(self) -> Path:
        (self.folder / "pictures").mkdir(exist_ok=True)
        return self.folder / "pictures"

    def installer(self, ending: str) -> Path:
        path = self.order.path(ending)
        return path if path.exists() else sys.exit(f"{path} is missing. Make it with installer/build.py.")


def expect(fact: str, holds: object, evidence: object = "") -> None:
    if not holds:
        sys.exit(f"NOT SO: {fact}\n{evidence}")
    print(f"ok: {fact}", flush=True)


def run(*words: str | Path, status: int = 0, env: Mapping[str, str] | None = None, cwd: Path | None = None) -> str:
    """Gives all that it printed."""
    done = subprocess.run(
        words,
        env=env,
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        timeout=_PATIENCE_SECONDS,
    )
    if done.returncode != status:
        sys.exit(f"{done.stdout}\n{' '.join(map(str, words))} ended with status {done.returncode}, not {status}.")
    return done.stdout


def expect_healthy(report: str) -> None:
    print(report)
    expect("doctor converts, compares and builds", report.count("Same results") == 3 and "FAILED" not in report)


def expect_journey(output: str, platform: str) -> None:
    print(output)
    expect("the window takes the sample from checkpoint to library", f"The journey is complete on {platform}" in output)


@contextlib.contextmanager
def screen() -> Iterator[str]:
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

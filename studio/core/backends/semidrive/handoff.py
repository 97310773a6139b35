"""Runs the user's own sdnn_build on the files that `inputs` wrote."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from studio.core.backends.semidrive.options import SemiDriveOptions, SemiDriveTools
from studio.core.jobs import StudioError, atomic_folder, log, report
from studio.core.jobs.options import Options
from studio.core.jobs.subprocesses import run_program

LOG_PREFIX = "sdnn_build: "
_RESULTS = "built"


def find_sdnn_build(tools: Options) -> Path | None:
    if not (named := SemiDriveTools.from_options(tools).sdnn_build or os.environ.get("SDNN_BUILD")):
        return None
    if not (found := shutil.which(Path(named).expanduser())):
        raise StudioError(
            f"There is no program at {named}, which is set as sdnn_build.",
            "Choose the sdnn_build program, or a script that starts it.",
        )
    return Path(found).absolute()


def arguments(names: Sequence[str], options: SemiDriveOptions) -> list[str]:
    """The arguments of a command that is run in the folder of the model JSONs."""
    words = [word for name in names for word in ("--file", f"{name}.json")]
    words += ["--host", options.host, "--os", options.os, "--accelerator", options.accelerator]
    words += ["--opt_level", str(options.opt_level), "--save", _RESULTS]
    words += ["--elf_mode", options.elf_mode] if options.elf_mode else []
    return words + [f"--{switch}" for switch in ("elf_build_off", "emu", "debug") if getattr(options, switch)]


def hand_off(program: Path, names: Sequence[str], options: SemiDriveOptions, folder: Path) -> list[Path]:
    """One call for all the models, since they share one DSP program. Gives the files that it made."""
    report("Running sdnn_build")
    results, log_file = folder / _RESULTS, folder / "sdnn_build.log"
    shutil.rmtree(results, ignore_errors=True)
    try:
        finished = run_program(
            [program, *arguments(names, options)], folder, on_line=lambda line: log(LOG_PREFIX + line)
        )
        log_file.write_text(f"{finished.output}\n", encoding="utf-8")
        made = sorted(path for path in results.rglob("*") if path.is_file())
        missing = [name for name in names if not options.emu and f"{name}.so" not in (path.name for path in made)]
        if finished.status or missing:
            how = f"stopped with exit status {finished.status}" if finished.status else f"made no {missing[0]}.so"
            last_line = finished.output.strip().rpartition("\n")[2]
            raise StudioError(
                f"sdnn_build {how}. Its last line: {last_line[:300]}",
                f"Its whole log is in {log_file}.",
                finished.output,
            )
        with atomic_folder(options.folder) as staging:
            for path in made:
                shutil.move(path, staging / path.name)
    finally:
        shutil.rmtree(results, ignore_errors=True)
    return [*(options.folder / path.name for path in made), log_file]

from typing import Annotated

from pydantic import Field

import studio
from studio.cli.printing import exit_status
from studio.core.backends.library.build_input import BuildResult
from studio.core.backends.library.micro.figures import figures_of
from studio.core.backends.semidrive.handoff import LOG_PREFIX
from studio.core.jobs import Job
from studio.core.jobs.options import Advanced, Flag
from studio.core.jobs.progress import current_job
from studio.core.model.formatting import size_text
from studio.core.runtime.timing import timing_sentence
from studio.core.workflows.build import BuildOptions, build_libraries


class Arguments(BuildOptions):
    version: Annotated[bool, Flag("-v"), Advanced()] = Field(False, title="Version", description="Print the version.")


def run(arguments: Arguments) -> int:
    if arguments.version:
        print(f"Model Studio {studio.__version__}")
        return 0
    job = Job(current_job().on_progress, _print_vendor_line)
    return exit_status(job.run(build_libraries, BuildOptions.from_options(arguments), _print_built).verdict)


def _print_vendor_line(line: str) -> None:
    if line.startswith(LOG_PREFIX):
        print(line, flush=True)


def _print_built(built: BuildResult) -> None:
    print(f"{built.name}, for {built.target.title}")
    for note in built.notes:
        print(note)
    print(f"{built.verdict.kind}: {built.verdict}")
    if built.manifest and built.manifest.check.timing:
        print(timing_sentence(built.manifest.check.timing, built.target.uses_opencl))
    if built.manifest and (figures := figures_of(built.manifest)):
        print(" ".join(f"{caption}: {figure}." for caption, figure in figures.items()))
    for file in built.files:
        print(f"Wrote {file}" + (f" ({size_text(file.stat().st_size)})" if file == built.library else ""))
    if not built.files:
        can_debug = built.manifest and not built.manifest.build.layers and built.target.os != "none"
        hint = ", or --debug to compare it layer by layer" if can_debug else ""
        print(f"Nothing was written. Add --keep to write it all the same{hint}.")

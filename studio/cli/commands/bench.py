import dataclasses
import json
from typing import Annotated

from pydantic import Field

from studio.core.build.running.timing import KERNEL_HEADINGS, kernel_row
from studio.core.jobs.options import Flag
from studio.core.tasks.bench import BenchOptions, bench

_LINE = "{:>9}  {:>6}  {:>6}  {}  {}"


class Arguments(BenchOptions):
    kernels: int = Field(15, ge=0, title="Kernels", description="How many of the slowest to list; 0 lists all.")
    as_json: Annotated[bool, Flag("--json")] = Field(False, title="JSON", description="Print the figures as JSON.")


def run(arguments: Arguments) -> int:
    result = bench(BenchOptions.taken_from(arguments))
    if arguments.as_json:
        times = result.timing.model_dump(exclude={"kernel_seconds"})
        print(json.dumps({**times, "kernels": [dataclasses.asdict(kernel) for kernel in result.kernels]}))
        return 0
    print(result.sentence)
    rows = [kernel_row(kernel) for kernel in result.kernels[: arguments.kernels or None]]
    width = max((len(row[3]) for row in rows), default=0)
    for *figures, description, nodes in [KERNEL_HEADINGS, *rows] if rows else ():
        print(_LINE.format(*figures, description.ljust(width), nodes[:80]).rstrip())
    if rest := result.kernels[len(rows) :]:
        print(f"and {len(rest)} more, {sum(kernel.share for kernel in rest):.1%} in all (--kernels 0 lists them)")
    return 0

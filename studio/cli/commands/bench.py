import dataclasses
import json
from typing import Annotated

from pydantic import Field

from studio.cli.printing import print_table, printable
from studio.core.jobs.options import Flag
from studio.core.runtime.timing import KERNEL_HEADINGS, THREAD_HEADINGS, kernel_row, thread_row
from studio.core.workflows.bench import BenchOptions, bench


class Arguments(BenchOptions):
    kernels: int = Field(15, ge=0, title="Kernels", description="How many of the slowest to list; 0 lists all.")
    as_json: Annotated[bool, Flag("--json")] = Field(False, title="JSON", description="Print the figures as JSON.")


def run(arguments: Arguments) -> int:
    result = bench(BenchOptions.from_options(arguments))
    if arguments.as_json:
        times = result.timing.model_dump(
            exclude={"kernel_seconds"} if result.timing.device else {"kernel_seconds", "device"}
        )
        print(json.dumps({**times, "kernels": [dataclasses.asdict(kernel) for kernel in result.kernels]}))
        return 0
    print(result.sentence)
    if result.timing.device and len(each_count := result.timing.device.by_threads) > 1:
        print_table(THREAD_HEADINGS, map(thread_row, each_count))
        print()
    rows = [[printable(cell, 70) for cell in kernel_row(each)] for each in result.kernels[: arguments.kernels or None]]
    if rows:
        print_table(KERNEL_HEADINGS, rows)
    if rest := result.kernels[len(rows) :]:
        print(f"and {len(rest)} more, {sum(kernel.share for kernel in rest):.1%} in all (--kernels 0 lists them)")
    return 0

import sys

from studio.cli.printing import print_outcome, required_out
from studio.core.jobs import StudioError
from studio.core.workflows.apply import ApplyOptions, apply, apply_to_folder, is_folder_of_models

Arguments = ApplyOptions


def run(arguments: ApplyOptions) -> int:
    required_out(arguments.out)
    if is_folder_of_models(arguments.source):
        return _run_on_folder(arguments)
    applied = apply(arguments)
    print_outcome(applied)
    for delivery, made in applied.delivered:
        if isinstance(made, StudioError):
            print(made, file=sys.stderr)
        else:
            print(
                f"{delivery.title}: {made.verdict.kind}: {made.verdict}", *(f"Wrote {f}" for f in made.files), sep="\n"
            )
    return 2 if applied.failures else int(applied.differs)


def _run_on_folder(arguments: ApplyOptions) -> int:
    statuses = []
    for result in apply_to_folder(arguments):
        if result.verdict:
            print(f"{result.source.name}: {result.verdict.kind}: {result.verdict}", flush=True)
        for file in result.files:
            print(f"Wrote {file}")
        if result.error:
            print(f"{result.source.name}: {result.error}", file=sys.stderr)
        statuses.append(2 if result.error else int(result.verdict is not None and result.verdict.kind == "different"))
    print(f"{statuses.count(0)} of {len(statuses)} models went through.")
    return max(statuses)

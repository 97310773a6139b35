from studio.cli.commands.project import print_rows
from studio.cli.printing import printable
from studio.core.jobs import Cancelled
from studio.core.workflows.project.table import rows_of
from studio.core.workflows.tune import TuneOptions, tune
from studio.core.workflows.tune.workflow import project_for

Arguments = TuneOptions


def run(arguments: TuneOptions) -> int:
    try:
        tuned = tune(arguments)
    except (Cancelled, KeyboardInterrupt):
        if (search := project_for(arguments).contents.search) and search.state == "unfinished":
            print(printable(search.conclusion, 2000), "The same command goes on from here.", sep="\n")
        raise
    print_rows(rows_of(tuned.project.contents, {}))
    print(printable(tuned.conclusion, 2000), *(f"Wrote {file}" for file in tuned.files), sep="\n")
    return 0 if tuned.recommended else 1

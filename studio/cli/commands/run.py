from studio.cli.printing import printable
from studio.core.workflows import run as task

Arguments = task.RunOptions


def run(arguments: task.RunOptions) -> int:
    ran = task.run(arguments, _print)
    for note in ran.notes:
        print(printable(note))
    for file in ran.files:
        print(f"Wrote {file}")
    return 0


def _print(result: task.RunResult) -> None:
    print(printable(result.sample.name))
    for line in result.lines:
        print(f"  {printable(line)}")

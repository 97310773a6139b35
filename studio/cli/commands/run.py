from studio.cli.printing import printable
from studio.core.workflows import run as task

Arguments = task.RunOptions
_LONGEST_LINE = 100_000  # a transcript is one line


def run(arguments: task.RunOptions) -> int:
    said: set[str] = set()

    def show(result: task.RunResult) -> None:
        for remark in filter(None, (*result.guesses, result.task_hint)):
            if remark not in said:
                said.add(remark)
                print(printable(remark))
        print(printable(result.sample.name))
        for line in result.lines:
            print(f"  {printable(line, _LONGEST_LINE)}")

    ran = task.run(arguments, show)
    for note in ran.notes:
        print(printable(note))
    for file in ran.files:
        print(f"Wrote {file}")
    return 0

from studio.cli.printing import exit_status, print_table, printable
from studio.core.compare import Comparison, Row
from studio.core.compare.report.columns import columns
from studio.core.compare.report.writers import as_json, summary_lines
from studio.core.workflows.compare import CompareOptions, compare_models

Arguments = CompareOptions
_SHOWN = ("a", "operator", "mean", "largest", "relative", "own", "status")


def run(arguments: CompareOptions) -> int:
    comparison = compare_models(arguments)
    if arguments.as_json:
        print(as_json(comparison))
    else:
        _print(comparison)
        if arguments.report:
            print(f"Wrote {arguments.report}")
    return exit_status(comparison.verdict)


def _print(comparison: Comparison) -> None:
    for title, rows in (
        ("Parameter", comparison.parameters),
        ("Layer", comparison.layers),
        ("Output", comparison.outputs),
    ):
        if rows:
            _print_rows(title, rows)
    for side, names in (("A", comparison.unpaired_a), ("B", comparison.unpaired_b)):
        if names:
            print(printable(f"Only in {side}: {', '.join(names)}"))
    for line in (*summary_lines(comparison), f"{comparison.verdict.kind}: {comparison.verdict}"):
        print(printable(line, 2000))


def _print_rows(title: str, rows: list[Row]) -> None:
    shown = [column for column in columns(*_SHOWN) if any(column.text(row) for row in rows)]
    cells = [[printable(column.text(row), 70) for column in shown] for row in rows]
    print_table([title, *(column.title for column in shown[1:])], cells)
    print()

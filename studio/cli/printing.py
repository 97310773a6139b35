"""What commands print when they finish."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from studio.core.backends.outcome import Outcome
from studio.core.compare import Verdict
from studio.core.jobs import StudioError
from studio.core.jobs.files import check_writable


def exit_status(verdict: Verdict) -> int:
    return 1 if verdict.kind == "different" else 0


def print_outcome(outcome: Outcome) -> int:
    for note in outcome.notes:
        print(note)
    print(f"{outcome.verdict.kind}: {outcome.verdict}")
    for file in outcome.files:
        print(f"Wrote {file}")
    if outcome.verdict.kind == "different" and not outcome.files:
        print("Nothing was written. Add --keep to write it all the same.")
    return exit_status(outcome.verdict)


def printable(text: str, longest: int = 400) -> str:
    """One line, without anything that a terminal would obey."""
    line = "".join(c if c.isprintable() else " " for c in text[:longest])
    return line + ("…" if len(text) > longest else "")


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    lines = [headings, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for cells in lines:
        print("  ".join(cell.ljust(width) for cell, width in zip(cells, widths, strict=True)).rstrip())


def required_out(out: Path | None) -> Path:
    """From Python a result need not be written, but a command would have nothing to show for its work."""
    if out is None:
        raise StudioError("No file to write was named.", "Add -o and a name, such as -o model.onnx.")
    check_writable(out)
    return out

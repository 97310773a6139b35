"""What commands print when they finish."""

from studio.core.compare import Verdict
from studio.core.tasks.outcome import Outcome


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

"""What is said of a model whose state, which the source keeps between runs, has become inputs and outputs."""

from collections.abc import Iterable

import numpy as np

NEXT = "_next"  # ends the name of the output that gives a state's new value


def state_note(states: Iterable[tuple[str, str, np.ndarray]]) -> str:
    """Each state is the name of its input, that of its output, and its value before the first run."""
    steps = []
    for before, after, start in states:
        first = f"all {start.flat[0]}" if len(np.unique(start)) == 1 else "as the source saved it"
        steps.append(f"{after} as {before} (at first {first})")
    return f"The source remembers its earlier runs. Feed each run's outputs to the next: {'; '.join(steps)}."

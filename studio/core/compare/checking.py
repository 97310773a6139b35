"""The check that every job makes of its result."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from studio.core.compare.engine import CannotRun, Engine
from studio.core.compare.verdict import Effect, Verdict
from studio.core.jobs import report
from studio.core.samples import SampleOptions, load_samples


@dataclass(frozen=True)
class Comparison:
    verdict: Verdict


def check(
    open_source: Callable[[], Engine], open_result: Callable[[], Engine], effect: Effect, samples: SampleOptions
) -> Comparison:
    """Runs a result beside its source. It opens and closes both engines."""
    report("Checking the result")
    try:
        with open_source() as source, open_result() as result:
            feeds = load_samples(samples.inputs, result.inputs, result.preprocessing)[0].feeds
            got = result.run(feeds)
            if effect == "changes":
                return Comparison(Verdict("edited", "The results were changed on purpose; the model runs."))
            pairs = list(zip(source.run(feeds).values(), got.values(), strict=True))
    except CannotRun as reason:
        return Comparison(Verdict("not checked", f"Not checked: {reason}"))
    error = max(np.linalg.norm(a.astype("f8") - b) / (np.linalg.norm(a.astype("f8")) or 1) for a, b in pairs)
    if error < 1e-4:
        return Comparison(Verdict("same", f"Same results as {source.title} (relative error {error:.1g})."))
    if error < 0.25 and (effect == "loses precision" or source.quantized):
        return Comparison(Verdict("close", f"Close to {source.title} (relative error {error:.1%})."))
    return Comparison(Verdict("different", f"Differs from {source.title} (relative error {error:.1%})."))

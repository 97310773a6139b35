"""Finds the fewest layers to raise so that the model's error stays under a goal."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from studio.core.jobs import report
from studio.core.steps.quantize.layers import FLOAT, Plan, Precision

# The errors of a plan on the first so many tuning samples.
Trial = Callable[[Plan, int], list[float]]

TUNING_SAMPLES = 24
_RANKING_SAMPLES = 3
_MARGIN = 0.75  # of the goal, since new pictures fare somewhat worse than those that set the ranges
_FINEST = Precision(16, 16)


@dataclass(frozen=True)
class _Way:
    """One way of raising a layer."""

    layer: str
    removed: Precision  # the rounding that it does away with; the error of that alone ranks it
    raised: Precision


def meet_goal(start: Plan, with_weights: set[str], goal: float, trial: Trial, may_stay_float: bool) -> Plan:
    """`start`, with its most sensitive layers raised. It is the finest allowed plan if even that misses the goal."""

    def holds(plan: Plan) -> bool:
        report("Trying plans")
        return max(trial(plan, TUNING_SAMPLES)) <= goal * _MARGIN

    if holds(start):
        return start
    ways = list(_ways_to_raise(start, with_weights))
    if may_stay_float and not holds(_raised(start, ways)):
        ways += [_Way(name, _FINEST, FLOAT) for name in dict.fromkeys(way.layer for way in ways)]
    errors = {}
    for number, way in enumerate(ways):
        report("Finding the sensitive layers", number / len(ways))
        errors[way] = np.square(trial({way.layer: way.removed}, _RANKING_SAMPLES)).sum()
    ways.sort(key=lambda way: -errors[way])

    too_few, enough = 0, len(ways)
    while enough - too_few > 1:
        middle = (too_few + enough) // 2
        too_few, enough = (too_few, middle) if holds(_raised(start, ways[:middle])) else (middle, enough)
    return _raised(start, ways[:enough])


def _ways_to_raise(start: Plan, with_weights: set[str]) -> Iterator[_Way]:
    for name, precision in start.items():
        if precision.activations == 8:
            yield _Way(name, Precision(8, None), replace(precision, activations=16))
        if precision.weights == 8 and name in with_weights:
            yield _Way(name, Precision(None, 8), _FINEST)


def _raised(start: Plan, ways: list[_Way]) -> Plan:
    plan = dict(start)
    for way in ways:
        if way.raised == FLOAT or plan[way.layer] not in (_FINEST, FLOAT):
            plan[way.layer] = way.raised
    return plan

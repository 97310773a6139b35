"""Finds the fewest layers to raise so that the model's error stays under a goal."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from studio.core.jobs import report
from studio.core.steps.quantize.layers import FLOAT, Plan, Precision

# The errors of a plan on the first so many tuning samples.
Trial = Callable[[Plan, int], list[float]]

TUNING_SAMPLES = 24
_RANKING_SAMPLES = 3
_MARGIN = 0.75  # of the goal, since new pictures fare somewhat worse than those that set the ranges
_FINEST = Precision(16, 16)


def meet_goal(start: Plan, with_weights: set[str], goal: float, trial: Trial, may_stay_float: bool) -> Plan:
    """`start`, with its most sensitive layers raised. It is the finest allowed plan if even that misses the goal."""

    def holds(plan: Plan) -> bool:
        report("Trying plans")
        return max(trial(plan, TUNING_SAMPLES)) <= goal * _MARGIN

    if holds(start):
        return start
    raises = _by_sensitivity(start, with_weights, trial)
    if may_stay_float:
        raises += [(name, FLOAT) for name in dict.fromkeys(name for name, _ in raises)]

    def after(count: int) -> Plan:
        plan = dict(start)
        for name, raised in raises[:count]:
            plan[name] = raised if raised is FLOAT or plan[name] != _FINEST else _FINEST
        return plan

    too_few, enough = 0, len(raises)
    while enough - too_few > 1:
        middle = (too_few + enough) // 2
        too_few, enough = (too_few, middle) if holds(after(middle)) else (middle, enough)
    return after(enough)


def _by_sensitivity(start: Plan, with_weights: set[str], trial: Trial) -> list[tuple[str, Precision]]:
    """Each way of raising a layer, ordered by the error that it would remove: that of this one rounding alone."""
    ways = []
    for name, precision in start.items():
        if precision.activations == 8:
            ways.append((name, Precision(8, None), replace(precision, activations=16)))
        if precision.weights == 8 and name in with_weights:
            ways.append((name, Precision(None, 8), _FINEST))
    errors = []
    for number, (name, alone, _) in enumerate(ways):
        report("Finding the sensitive layers", number / len(ways))
        errors.append(np.square(trial({name: alone}, _RANKING_SAMPLES)).sum())
    return [(ways[at][0], ways[at][2]) for at in np.argsort(errors, kind="stable")[::-1]]

"""Finds the fewest layers to raise so that the model's error stays under a goal."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from studio.core.jobs import report
from studio.core.passes.matching import fixed_shape
from studio.core.steps.quantize.candidates import WorkerTrials
from studio.core.steps.quantize.layers import FLOAT, Bits, Layer, Plan, Precision, Rounding

TUNING_SAMPLES = 24
_RANKING_SAMPLES, _MOST_RANKING_SAMPLES = 2, 4
_SURPRISE = 1.5  # a sample that misses the limit by this factor, where the ranked ones hold, is hard for another reason
_RESOLUTION = 50  # the number of ways to take is found to within one in this many
_MARGIN = 0.75  # of the goal, since new pictures fare somewhat worse than those that set the ranges
_FINEST = Precision(16, 16)


@dataclass(frozen=True)
class _Way:
    """One way of raising a layer."""

    layer: str
    removed: tuple[Rounding, ...]  # their error ranks it
    raised: Precision
    cost: float = 1.0  # more for a layer that holds much of the model's weights


class Search:
    """The squared errors of separate roundings add up, nearly. That foretells how many must go; trials settle it."""

    def __init__(self, layers: list[Layer], start: Plan, goal: float, trials: WorkerTrials, sample_count: int) -> None:
        self._layers = [layer for layer in layers if layer.name in start]
        self._start, self._limit, self._trials = start, goal * _MARGIN, trials
        sizes = {layer.name: math.prod(fixed_shape(layer.weight) or (0,)) for layer in self._layers}
        usual = max(sum(sizes.values()) / max(len(sizes), 1), 1)
        self._costs = {name: (1 + size / usual) / 2 for name, size in sizes.items()}
        self._samples = list(range(sample_count))  # the hardest first
        self._ranking_samples: list[int] = []
        self._energies: dict[tuple[Rounding, int], float] = {}  # by sample too

    def plan(self, may_stay_float: bool) -> Plan:
        """The start, with its most sensitive layers raised; the finest allowed plan if even that misses the goal."""
        report("Trying plans")
        errors = self._trials.errors(self._start, self._samples, math.inf)
        if max(errors) <= self._limit:
            return self._start
        self._samples.sort(key=lambda sample: -errors[sample])
        self._ranking_samples = self._samples[:_RANKING_SAMPLES]
        ways = list(self._ways_to_raise())
        if may_stay_float and self._error(ways, self._ranking_samples) > self._limit:
            ways += self._ways_to_float()
        enough = self._fewest(ways)
        if enough is None and may_stay_float and ways[-1].raised != FLOAT:
            enough = self._fewest([*ways, *self._ways_to_float()])
        return self._raised(ways if enough is None else enough)

    def _fewest(self, ways: list[_Way]) -> list[_Way] | None:
        ranked, foretold = self._ranked(ways)
        too_few, enough, correction = 0, len(ways) + 1, 1.0
        step = least_step = max(len(ways) // _RESOLUTION, 1)
        while too_few < len(ways) and (enough > len(ways) or enough - too_few > least_step):
            count = int(np.argmax(foretold * correction <= self._limit))
            step = min(step, (enough - too_few) // 2)
            wanted, count = count, min(max(count, too_few + step), enough - step)
            step = step * 2 if count != wanted else least_step
            error = self._error(ranked[:count], self._samples)
            if error > _SURPRISE * self._limit and self._rank_on(self._samples[0]):
                return self._fewest(ways)
            too_few, enough = (too_few, count) if error <= self._limit else (count, enough)
            correction = error / foretold[count] if foretold[count] else correction
        return ranked[:enough] if enough <= len(ways) else None

    def _error(self, ways: list[_Way], samples: list[int]) -> float:
        """A sample that misses the limit ends the trial, and comes first in later ones."""
        report("Trying plans")
        errors = self._trials.errors(self._raised(ways), samples, self._limit)
        if errors[-1] > self._limit:
            failed = samples[len(errors) - 1]
            self._samples.sort(key=lambda sample: sample != failed)
        return max(errors)

    def _rank_on(self, sample: int) -> bool:
        is_taken = sample not in self._ranking_samples and len(self._ranking_samples) < _MOST_RANKING_SAMPLES
        self._ranking_samples += [sample] if is_taken else []
        return is_taken

    def _ranked(self, ways: list[_Way]) -> tuple[list[_Way], np.ndarray]:
        """The most sensitive first, and the error that is foretold for taking none of them, one, and so on."""
        energies = self._measured(list(dict.fromkeys(each for way in ways for each in way.removed)))
        ranked = sorted(ways, key=lambda way: -sum(energies[each].sum() for each in way.removed) / way.cost)
        removed = np.zeros((len(ways) + 1, len(self._ranking_samples)))
        for place, way in enumerate(ranked):
            removed[place] = sum(energies.pop(each, 0) for each in way.removed)
        return ranked, np.sqrt(removed[::-1].cumsum(0)[::-1].max(1))

    def _measured(self, roundings: list[Rounding]) -> dict[Rounding, np.ndarray]:
        known, samples = self._energies, self._ranking_samples
        if missing := [(each, sample) for each in roundings for sample in samples if (each, sample) not in known]:
            new, on = (list(dict.fromkeys(column)) for column in zip(*missing, strict=True))
            known.update(zip(itertools.product(new, on), self._trials.sensitivities(new, on).ravel() ** 2, strict=True))
        return {each: np.array([known[each, sample] for sample in samples]) for each in roundings}

    def _ways_to_raise(self) -> Iterator[_Way]:
        for layer in self._layers:
            precision = self._start[layer.name]
            if precision.activations == 8:
                yield _Way(layer.name, self._activations(layer, 8), replace(precision, activations=16))
            if precision.weights == 8 and layer.weight is not None:
                yield _Way(layer.name, (Rounding("weights", layer.name, 8),), _FINEST, self._costs[layer.name])

    def _ways_to_float(self) -> Iterator[_Way]:
        for layer in self._layers:
            weights = () if layer.weight is None else (Rounding("weights", layer.name, 16),)
            yield _Way(layer.name, (*self._activations(layer, 16), *weights), FLOAT, self._costs[layer.name])

    def _activations(self, layer: Layer, bits: Bits) -> tuple[Rounding, ...]:
        """Its inputs; and its result, unless a later layer answers for that."""
        is_read = any(layer.output in other.inputs for other in self._layers)
        values = filter(None, (*layer.inputs, None if is_read else layer.output))
        return tuple(Rounding("tensor", value.name or "", bits) for value in values)

    def _raised(self, ways: list[_Way]) -> Plan:
        plan = dict(self._start)
        for way in ways:
            if way.raised == FLOAT or plan[way.layer] not in (_FINEST, FLOAT):
                plan[way.layer] = way.raised
        return plan

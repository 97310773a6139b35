"""Mixed-precision search: promotes the fewest layers to a higher precision that keep the error under a goal."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from studio.core.jobs import report
from studio.core.passes.matching import static_shape
from studio.core.steps.quantize.candidates import CandidateRunner
from studio.core.steps.quantize.layers import FLOAT, Bits, Layer, Plan, Precision, QuantSite

TUNING_SAMPLES = 24
_RANKING_SAMPLES, _MAX_RANKING_SAMPLES = 2, 4
_RERANK_FACTOR = 1.5  # a sample this far over the limit has another cause of error, and joins the ranking
_RESOLUTION = 50  # the number of promotions is found to within one in this many
_MARGIN = 0.75  # of the goal, since new inputs fare somewhat worse than the calibration samples
_INT16 = Precision(16, 16)


@dataclass(frozen=True)
class _Promotion:
    """Raises one layer to a higher precision."""

    layer: str
    removed: tuple[QuantSite, ...]  # the sites whose error it removes, which rank it
    precision: Precision
    cost: float = 1.0  # more for a layer that holds much of the model's weights


class MixedPrecisionSearch:
    """Squared errors of separate sites nearly add up. That predicts how many promotions are needed; runs confirm it."""

    def __init__(self, layers: list[Layer], start: Plan, goal: float, runner: CandidateRunner) -> None:
        self._layers = [layer for layer in layers if layer.name in start]
        self._start, self._limit, self._runner = start, goal * _MARGIN, runner
        sizes = {layer.name: math.prod(static_shape(layer.weight) or (0,)) for layer in self._layers}
        mean_size = max(sum(sizes.values()) / max(len(sizes), 1), 1)
        self._costs = {name: (1 + size / mean_size) / 2 for name, size in sizes.items()}
        self._samples = list(range(runner.sample_count))  # the hardest first
        self._ranking_samples: list[int] = []
        self._squared_errors: dict[tuple[QuantSite, int], float] = {}  # by site and sample

    def plan(self, allow_float: bool) -> Plan:
        """Promote the most sensitive layers of the starting plan, or all of them if nothing else meets the goal."""
        report("Trying plans")
        errors = self._runner.errors(self._start, self._samples, math.inf)
        if max(errors) <= self._limit:
            return self._start
        self._samples.sort(key=lambda sample: -errors[sample])
        self._ranking_samples = self._samples[:_RANKING_SAMPLES]
        promotions = list(self._promotions_to_16_bits())
        if allow_float and self._error(promotions, self._ranking_samples) > self._limit:
            promotions += self._promotions_to_float()
        enough = self._fewest_promotions(promotions)
        if enough is None and allow_float and promotions[-1].precision != FLOAT:
            enough = self._fewest_promotions([*promotions, *self._promotions_to_float()])
        return self._plan_with(promotions if enough is None else enough)

    def _fewest_promotions(self, promotions: list[_Promotion]) -> list[_Promotion] | None:
        """Bisect for the shortest sufficient prefix of the ranking, guided by the predicted errors."""
        ranked, predicted = self._ranked(promotions)
        too_few, enough, correction = 0, len(promotions) + 1, 1.0
        step = min_step = max(len(promotions) // _RESOLUTION, 1)
        while too_few < len(promotions) and (enough > len(promotions) or enough - too_few > min_step):
            count = int(np.argmax(predicted * correction <= self._limit))
            step = min(step, (enough - too_few) // 2)
            wanted, count = count, min(max(count, too_few + step), enough - step)
            step = step * 2 if count != wanted else min_step
            error = self._error(ranked[:count], self._samples)
            if error > _RERANK_FACTOR * self._limit and self._add_ranking_sample(self._samples[0]):
                return self._fewest_promotions(promotions)
            too_few, enough = (too_few, count) if error <= self._limit else (count, enough)
            correction = error / predicted[count] if predicted[count] else correction
        return ranked[:enough] if enough <= len(promotions) else None

    def _error(self, promotions: list[_Promotion], samples: list[int]) -> float:
        """Evaluate a candidate. A sample over the limit ends the run, and is tried first from then on."""
        report("Trying plans")
        errors = self._runner.errors(self._plan_with(promotions), samples, self._limit)
        if errors[-1] > self._limit:
            failed = samples[len(errors) - 1]
            self._samples.sort(key=lambda sample: sample != failed)
        return max(errors)

    def _add_ranking_sample(self, sample: int) -> bool:
        is_added = sample not in self._ranking_samples and len(self._ranking_samples) < _MAX_RANKING_SAMPLES
        self._ranking_samples += [sample] if is_added else []
        return is_added

    def _ranked(self, promotions: list[_Promotion]) -> tuple[list[_Promotion], np.ndarray]:
        """Sort by sensitivity per cost. Also return the predicted error after taking the first 0, 1, 2... of them."""
        squared_errors = self._sensitivities(list(dict.fromkeys(site for each in promotions for site in each.removed)))
        ranked = sorted(promotions, key=lambda p: -sum(squared_errors[site].sum() for site in p.removed) / p.cost)
        removed = np.zeros((len(promotions) + 1, len(self._ranking_samples)))
        for position, promotion in enumerate(ranked):
            removed[position] = sum(squared_errors.pop(site, 0) for site in promotion.removed)
        return ranked, np.sqrt(removed[::-1].cumsum(0)[::-1].max(1))

    def _sensitivities(self, sites: list[QuantSite]) -> dict[QuantSite, np.ndarray]:
        known, samples = self._squared_errors, self._ranking_samples
        if missing := [(site, sample) for site in sites for sample in samples if (site, sample) not in known]:
            new_sites, new_samples = (list(dict.fromkeys(column)) for column in zip(*missing, strict=True))
            errors = self._runner.sensitivities(new_sites, new_samples).ravel()
            known.update(zip(itertools.product(new_sites, new_samples), errors**2, strict=True))
        return {site: np.array([known[site, sample] for sample in samples]) for site in sites}

    def _promotions_to_16_bits(self) -> Iterator[_Promotion]:
        for layer in self._layers:
            precision = self._start[layer.name]
            if precision.activations == 8:
                yield _Promotion(layer.name, self._activation_sites(layer, 8), replace(precision, activations=16))
            if precision.weights == 8 and layer.weight is not None:
                yield _Promotion(layer.name, (QuantSite("weights", layer.name, 8),), _INT16, self._costs[layer.name])

    def _promotions_to_float(self) -> Iterator[_Promotion]:
        for layer in self._layers:
            weights = () if layer.weight is None else (QuantSite("weights", layer.name, 16),)
            yield _Promotion(layer.name, (*self._activation_sites(layer, 16), *weights), FLOAT, self._costs[layer.name])

    def _activation_sites(self, layer: Layer, bits: Bits) -> tuple[QuantSite, ...]:
        """Return the sites of a layer's inputs, and of its output unless a later layer reads it."""
        is_read = any(layer.output in other.inputs for other in self._layers)
        values = filter(None, (*layer.inputs, None if is_read else layer.output))
        return tuple(QuantSite("activation", value.name or "", bits) for value in values)

    def _plan_with(self, promotions: list[_Promotion]) -> Plan:
        plan = dict(self._start)
        for promotion in promotions:
            if promotion.precision == FLOAT or plan[promotion.layer] not in (_INT16, FLOAT):
                plan[promotion.layer] = promotion.precision
        return plan

"""Mixed-precision search: finds the fastest plan whose loss stays under a limit.

Each layer stands on a rung of its runtime's ladder of precisions. The losses of separate sites nearly add up, which
predicts how many sites must go, the cheapest gains first. Runs confirm that.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import cast

import numpy as np

from studio.core.steps.quantize.candidates import CandidateRunner
from studio.core.steps.quantize.insert_qdq import QDQWriter
from studio.core.steps.quantize.layers import Layer
from studio.core.steps.quantize.placement import Placer, Plan
from studio.core.steps.quantize.range_fitting import best_range_factors
from studio.core.steps.quantize.runtimes import Bits, Ladder, Precision
from studio.core.steps.quantize.sites import QuantSite, Rounding

Rungs = dict[str, int]  # by layer

_RANKING_WORK = 4e11  # multiply-adds to spend on measuring the sites, which a few samples always get
_MIN_RANKING_SAMPLES, _MAX_RANKING_SAMPLES = 2, 12
_RESOLUTION = 40  # the number of promotions is found to within one in this many
_FLOAT_BITS = 32
_SIZE_COST = 0.25  # of doubling the file, beside that of running the whole model in float


class MixedPrecisionSearch:
    def __init__(
        self,
        placer: Placer,
        layers: Mapping[Layer, Precision],
        ladder: Ladder,
        work: Mapping[str, float],
        writer: QDQWriter,
        runner: CandidateRunner,
    ) -> None:
        """`layers` are those to quantize, with the precision that each starts from. `work` has their costs in float."""
        self._placer, self._layers, self._ladder = placer, {layer.name: layer for layer in layers}, ladder
        self._work, self._writer, self._runner = work, writer, runner
        self._total_work = sum(work[layer.name] for layer in layers) or 1
        self._total_weights = sum(layer.weight_count for layer in layers)
        self._rungs: Rungs = {
            layer.name: [self._precision(layer.name, rung) for rung in range(len(ladder))].index(start)
            for layer, start in layers.items()
        }
        self._losses: np.ndarray | None = None  # of the present plan, on each sample
        self._sensitivities: dict[QuantSite, np.ndarray] = {}
        self._ranking_samples: list[int] = []

    @property
    def plan(self) -> Plan:
        return self._plan(self._rungs)

    def tighten(self, factor: float) -> bool:
        """Go on to a plan with at most `factor` of the present one's loss. False if no layer can be raised."""
        losses = self._present_losses()
        limit, before = factor * float(self._runner.total(losses)), self._rungs
        while self._runner.total(losses) > limit and (needs := self._sites()):
            losses = self._promote(self._with_successors(needs, limit), losses, limit)
        self._losses = losses
        return self._rungs != before

    def refit_ranges(self, min_loss: float) -> bool:
        """Fit the ranges of the activations that each add `min_loss` to the answers. False if none changes."""
        harmful = [site for site, share in self._shares().items() if site.kind == "activation" and share >= min_loss]
        if factors := best_range_factors(harmful, self._writer, self._runner, self._total_work):
            self._writer.scale_ranges(factors)
            self._sensitivities = {site: each for site, each in self._sensitivities.items() if site.name not in factors}
            self._losses = None
        return bool(factors)

    def use_all_bits(self, min_gain: float) -> bool:
        """Give 8 bits to the 7-bit weights that each add at least `min_gain` to the loss. False if there are none."""
        needs, before = self._sites(), self._rungs
        for site, share in self._shares().items():
            if share >= min_gain and all(self._precision(*need).uses_all_bits for need in needs[site].items()):
                self._rungs, self._losses = self._rungs | needs[site], None
        return self._rungs != before

    def spare(self, most_layers: int, most_work: float, min_gain: float) -> bool:
        """Raise the layers at sites that each add at least `min_gain` to the loss. False if there are none.

        `most_work` is a share of the model's.
        """
        needs, shares, before = self._sites(), self._shares(), self._rungs
        worthwhile = (site for site in needs if shares[site] >= min_gain)
        for site in sorted(worthwhile, key=lambda site: -shares[site] / len(needs[site])):
            raised = self._rungs | {name: max(rung, self._rungs[name]) for name, rung in needs[site].items()}
            spared = [name for name, rung in raised.items() if self._ladder[rung][0].activations != 8]
            if len(spared) <= most_layers and sum(map(self._work.__getitem__, spared)) <= most_work * self._total_work:
                self._rungs, self._losses = raised, None
        if self._rungs != before:  # one rung may not be enough for a layer
            self.spare(most_layers, most_work, min_gain)
        return self._rungs != before

    def _shares(self) -> dict[QuantSite, float]:
        """What each site adds to the present loss, the most first."""
        self._measure(sites := self._sites())
        own = {site: float(self._sensitivities[site].sum()) for site in sites}
        unit = float(self._runner.total(self._present_losses())) / (sum(own.values()) or 1)
        return {site: own[site] * unit for site in sorted(own, key=own.__getitem__, reverse=True)}

    def _present_losses(self) -> np.ndarray:
        if self._losses is None:
            self._losses = self._runner.losses(self._writer, self.plan, list(range(self._runner.sample_count)))
        return self._losses

    def _measure(self, sites: Collection[QuantSite]) -> None:
        """Each site's loss by itself, on the samples that were the hardest when this was first asked."""
        count = np.clip(
            _RANKING_WORK / self._total_work / max(len(sites), 1), _MIN_RANKING_SAMPLES, _MAX_RANKING_SAMPLES
        )
        self._ranking_samples = self._ranking_samples or np.argsort(-self._present_losses())[: int(count)].tolist()
        if unknown := {site: self._rounding(site) for site in sites if site not in self._sensitivities}:
            found = self._runner.sensitivities(unknown, self._ranking_samples, self._writer.runtime, self._writer.exact)
            self._sensitivities.update(zip(unknown, found, strict=True))

    def _with_successors(self, needs: dict[QuantSite, Rungs], limit: float) -> dict[QuantSite, Rungs]:
        """A higher rung may only give a site more bits. Where it alone exceeds the limit, that too may be too few."""
        self._measure(needs)
        successors = {}
        for site, need in needs.items():
            bits = max(self._bits(site, *each) for each in need.items())
            if bits < _FLOAT_BITS and self._runner.total(self._sensitivities[site]) > limit:
                finer = replace(site, bits=cast(Bits, bits))
                successors[finer] = {name: self._rung_without(finer, name) for name in need}
        return needs | self._with_successors(self._removable(successors), limit) if successors else needs

    def _promote(self, needs: dict[QuantSite, Rungs], losses: np.ndarray, limit: float) -> np.ndarray:
        """Bisect for the shortest start of the ranking that will do, guided by predictions. Return its losses."""
        steps, predicted = self._ranked(needs)
        order = np.argsort(-losses)  # the hardest first, which may end a run early
        correction = float(self._runner.total(losses)) / max(predicted[0], 1e-30)
        too_few, enough, tried = 0, len(steps), dict[int, np.ndarray]()
        stride = min_stride = max(len(steps) // _RESOLUTION, 1)
        while too_few < len(steps) - 1 and (enough == len(steps) or enough - too_few > min_stride):
            wanted = int(np.argmax(predicted * correction <= limit))
            stride = min(stride, (enough - too_few) // 2)
            count = min(max(wanted, too_few + stride), enough - stride)
            stride = stride * 2 if count != wanted else min_stride
            is_last = count == len(steps) - 1
            found = self._runner.losses(
                self._writer, self._plan(steps[count]), order.tolist(), np.inf if is_last else limit
            )
            total = float(self._runner.total(found))
            too_few, enough = (too_few, count) if total <= limit else (count, enough)
            tried[count], correction = found, total / predicted[count] if predicted[count] else correction
        count = min(enough, len(steps) - 1)
        self._rungs = steps[count]
        return np.asarray(tried[count][np.argsort(order)])

    def _ranked(self, needs: dict[QuantSite, Rungs]) -> tuple[list[Rungs], np.ndarray]:
        """The plans that take away one site after another, by gain for cost, and the loss predicted for each."""
        self._measure(needs)
        gains = {site: float(self._sensitivities[site].sum()) for site in needs}
        rungs, left, steps, remaining = self._rungs, dict(needs), [], []

        def cost(site: QuantSite) -> float:
            raised = ((name, rung) for name, rung in left[site].items() if rung > rungs[name])
            return sum(self._cost(name, rung) - self._cost(name, rungs[name]) for name, rung in raised)

        while True:
            left = {site: need for site, need in left.items() if any(rungs[name] < at for name, at in need.items())}
            steps.append(rungs)
            remaining.append(sum((self._sensitivities[site] for site in left), np.zeros(len(self._ranking_samples))))
            if not left:
                return steps, self._runner.total(np.array(remaining))
            best = left[max(left, key=lambda site: gains[site] / max(cost(site), 1e-9))]
            rungs = rungs | {name: max(rung, rungs[name]) for name, rung in best.items()}

    def _sites(self) -> dict[QuantSite, Rungs]:
        """The present plan's sites, each with the rungs at which it is gone."""
        needs: dict[QuantSite, Rungs] = defaultdict(dict)
        placement, runtime = self._placer.place(self.plan), self._placer.runtime
        inputs = {layer.input for layer in self._layers.values()}
        for name, layer in self._layers.items():
            precisions = [self._precision(name, rung) for rung in range(self._rungs[name], len(self._ladder))]
            result = self._placer.integer_result(layer)
            # A wider reader widens the tensor, but a float one reads the integers of a layer that must write them.
            is_tied = runtime.needs_integer_results and not any(each.activations == 16 for each in precisions)
            for value in (layer.input, result if is_tied or result not in inputs else None):
                if value and placement.uses.get(value):
                    site = QuantSite("activation", value.name or "", placement.bits[value])
                    needs[site][name] = self._rung_without(site, name)
            if bits := layer.weight_bits(precisions[0], runtime):
                site = QuantSite("weights", name, bits)
                needs[site][name] = self._rung_without(site, name)
        return self._removable(needs)

    def _removable(self, needs: dict[QuantSite, Rungs]) -> dict[QuantSite, Rungs]:
        return {site: need for site, need in needs.items() if max(need.values()) < len(self._ladder)}

    def _rung_without(self, site: QuantSite, name: str) -> int:
        """The layer's first rung that is finer than the site, or one past the ladder."""
        rungs = range(self._rungs[name], len(self._ladder))
        return next((rung for rung in rungs if self._bits(site, name, rung) > site.bits), len(self._ladder))

    def _bits(self, site: QuantSite, name: str, rung: int) -> int:
        """Those that the site would have with the layer on that rung."""
        precision = self._precision(name, rung)
        weights = self._layers[name].weight_bits(precision, self._placer.runtime)
        return (precision.activations if site.kind == "activation" else weights) or _FLOAT_BITS

    def _rounding(self, site: QuantSite) -> Rounding:
        if site.kind == "activation":
            return self._writer.qparams(site.name, site.bits)
        layer = self._layers[site.name]
        return [self._writer.weights.quantized(layer, slot, site.bits) for slot in layer.weight_slots]

    def _cost(self, name: str, rung: int) -> float:
        precision, time = self._ladder[rung]
        size = self._layers[name].weight_count / self._total_weights * (precision.weights or 32) / 8
        return time * self._work[name] / self._total_work + _SIZE_COST * size

    def _precision(self, name: str, rung: int) -> Precision:
        return self._layers[name].limited(self._ladder[rung][0], self._placer.runtime)

    def _plan(self, rungs: Rungs) -> Plan:
        return {name: self._precision(name, rung) for name, rung in rungs.items()}

"""Searches for a scale: too small a one loses precision, and too large a one overflows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from studio.core.backends.athos.engine import FixedPointEngine
from studio.core.backends.athos.legalize import LegalizedModel
from studio.core.backends.athos.program import Program
from studio.core.backends.athos.simulation import Simulation
from studio.core.compare import DiffStats, diff_stats
from studio.core.compare.metrics import FAR_OFF
from studio.core.compare.report.messages import percent_text
from studio.core.data import Samples
from studio.core.jobs import StudioError, report
from studio.core.model.formatting import plural
from studio.core.runtime import Arrays, OnnxEngine

SPARE_BITS = 2  # so that inputs which were not tried may give numbers four times as large
_MIN_SCALE = 4
_MAX_SAMPLES = 16
_MAX_WORK = 1e11  # about ten seconds; see `Program.work`


@dataclass(frozen=True)
class ScaleTrial:
    scale: int
    error: float  # relative, of the worst output
    bits_needed: int
    spare_bits: int
    overflows: dict[str, int]  # the bits needed by each layer that lacks some, in running order

    @property
    def is_safe(self) -> bool:
        return self.spare_bits >= SPARE_BITS

    def sentence(self) -> str:
        if self.overflows:
            return overflow_sentence(self.scale, self.overflows)
        tight = "" if self.is_safe else " That leaves little room: another input could overflow."
        return (
            f"At scale {self.scale} the outputs are off by {percent(self.error)}, and the largest number needs "
            f"{self.bits_needed} bits.{tight}"
        )


@dataclass(frozen=True)
class ScaleSweep:
    trials: list[ScaleTrial]  # by scale
    bits: int
    goal: float  # a fraction
    sample_count: int
    synthetic: bool

    @property
    def recommended(self) -> ScaleTrial | None:
        safe = [trial for trial in self.trials if trial.is_safe and trial.error < FAR_OFF]
        best = min(safe, key=lambda trial: trial.error, default=None)
        return next((trial for trial in safe if trial.error <= self.goal), best)

    def trial(self, scale: int) -> ScaleTrial | None:
        return next((trial for trial in self.trials if trial.scale == scale), None)

    def sentence(self) -> str:
        more_bits = " 64-bit integers would do better." if self.bits < 64 else ""
        if (best := self.recommended) is None:
            first = next((f" {trial.sentence()}" for trial in self.trials if trial.overflows), "")
            return f"No scale is both precise enough and safe from overflow in {self.bits} bits.{first}{more_bits}"
        if best.error <= self.goal:
            data = "made-up values" if self.synthetic else plural(self.sample_count, "sample")
            goal = percent(self.goal)
            return f"Scale {best.scale} is recommended: the smallest that keeps the error under {goal} on {data}."
        return (
            f"Scale {best.scale} is recommended: it is the most precise that is safe from overflow, though its error "
            f"of {percent(best.error)} is above the goal of {percent(self.goal)}.{more_bits}"
        )

    def require_recommended(self) -> int:
        if self.recommended is None:
            raise StudioError(self.sentence(), "Check the test data and its preprocessing, or choose a scale yourself.")
        return self.recommended.scale


def percent(error: float) -> str:
    return f"{float(f'{100 * error:.2g}'):f}".rstrip("0").rstrip(".") + "%" if 1e-8 < error < 1 else percent_text(error)


def overflow_sentence(scale: int, overflows: dict[str, int]) -> str:
    (layer, needed), *rest = overflows.items()
    others = f" So do {len(rest)} later layers." if len(rest) > 1 else " So does a later layer." * len(rest)
    return f"At scale {scale} the layer “{layer}” overflows: its numbers need {needed} bits.{others}"


def scales_for(bits: int) -> range:
    """The scales worth trying. A product has twice the scale."""
    return range(_MIN_SCALE, bits // 2)


def affordable_runs(program: Program) -> int:
    return int(_MAX_WORK // program.work)


def sweep_scales(
    legalized: LegalizedModel, samples: Samples, bits: int, goal: float, thorough: bool = True
) -> ScaleSweep:
    """Try every scale on a small model. On a large one, try a few far apart, and then bisect.

    Unless `thorough`, it stops at the first scale that meets the goal.
    """
    program, scales = legalized.for_check(), scales_for(bits)
    runs = affordable_runs(program)
    feeds = [sample.feeds for sample in samples.spread(min(max(runs // len(scales), 2), _MAX_SAMPLES))]
    report("Running the model in floating point")
    with OnnxEngine(legalized.reference, "the float model") as engine:
        pairs = [(each, engine.run(each)) for each in feeds]
    trials: dict[int, ScaleTrial] = {}

    def so_far() -> ScaleSweep:
        return ScaleSweep([trials[scale] for scale in sorted(trials)], bits, goal, len(pairs), samples.synthetic)

    def try_scale(scale: int) -> ScaleTrial:
        report(f"Trying scale {scale}", min(len(trials) / (len(spread) + 2), 0.95))
        return trials.setdefault(scale, _trial(Simulation(program, scale, bits), pairs))

    spread = scales if runs >= len(scales) * len(pairs) and thorough else [*scales[4::4], scales[-1]]
    for scale in spread:
        trial = try_scale(scale)
        if spread is not scales and (trial.overflows or (not thorough and trial.error <= goal)):
            break
    while (untried := _next_scale(so_far())) is not None:
        try_scale(untried)
    return so_far()


def _next_scale(sweep: ScaleSweep) -> int | None:
    """Halves the gap below the first scale that is precise enough, or too large."""
    below = _MIN_SCALE - 1
    for trial in sweep.trials:
        if trial.error <= sweep.goal or not trial.is_safe:
            return (below + trial.scale) // 2 if trial.scale - below > 1 else None
        below = trial.scale
    return None


def _trial(simulation: Simulation, pairs: Sequence[tuple[Arrays, Arrays]]) -> ScaleTrial:
    engine, totals = FixedPointEngine(simulation), dict[str, DiffStats]()
    for feeds, wanted in pairs:
        for name, result in engine.run(feeds).items():
            totals[name] = totals.get(name, DiffStats()) + diff_stats(wanted[name], result)
    error = max(math.inf if figures.has_nan else figures.relative for figures in totals.values())
    return ScaleTrial(simulation.scale, error, simulation.bits_needed, simulation.spare_bits, simulation.overflows)

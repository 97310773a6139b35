"""Exports a model in fixed point, and checks the files by running them in integers."""

import dataclasses
import math
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import onnx_ir as ir

from studio.core.backends.athos.engine import FixedPointEngine
from studio.core.backends.athos.legalize import legalize
from studio.core.backends.athos.manifest import read_program, require_same_graph
from studio.core.backends.athos.options import FixedPointOptions, FixedPointSettings
from studio.core.backends.athos.scale_search import (
    SPARE_BITS,
    ScaleSweep,
    affordable_runs,
    overflow_sentence,
    sweep_scales,
)
from studio.core.backends.athos.simulation import Simulation
from studio.core.backends.athos.writing import Export
from studio.core.backends.base import Backend, model_samples
from studio.core.backends.outcome import Outcome
from studio.core.compare import Comparison, Effect, Verdict, check
from studio.core.compare.inputs.adapter import in_types_of, input_adapters
from studio.core.compare.metrics import WORTH_ADVICE
from studio.core.data import SampleOptions, Samples, expected_preprocessing, set_preprocessing
from studio.core.jobs import StudioError, atomic_write
from studio.core.model import copy_model
from studio.core.runtime import Engine, OnnxEngine
from studio.core.steps.optimize.input_ranges import InputRanges

MIN_CHECKED_SAMPLES, _MAX_CHECKED_SAMPLES = 4, 64
_AMPLE_BITS = 16  # to spare: inputs 65,000 times as large as the made-up ones would fit


@dataclass(frozen=True)
class FixedPointExport(Outcome):
    scale: int = 0
    overflows: dict[str, int] = field(default_factory=dict)  # the bits needed by each layer that lacks some


class AthosBackend(Backend):
    """After `lower`, `sweep` tries scales and `export` writes at one of them, each as often as needed."""

    options = FixedPointSettings
    settings: FixedPointOptions
    samples: Samples

    def __init__(self, model: ir.Model, settings: FixedPointOptions) -> None:
        super().__init__(model, settings, settings.out or Path())
        if settings.part == "input" and not (settings.inputs or settings.text):
            raise StudioError(
                "There is no input to write.", "Choose the pictures or arrays as the test data (--inputs)."
            )
        self.samples = model_samples(model, SampleOptions.from_options(settings))

    def lower(self) -> None:
        model = copy_model(self.model)
        set_preprocessing(model, self.settings.merged_over(expected_preprocessing(model)))
        self._legalized = legalize(model, self.samples[0].feeds, self.settings.original_layout)

    def sweep(self, thorough: bool = True) -> ScaleSweep:
        return sweep_scales(self._legalized, self.samples, self.settings.bits, self.settings.goal / 100, thorough)

    def export(self, scale: int | None) -> FixedPointExport:
        """With no `scale`, the recommended one is used."""
        settings, legalized = self.settings, self._legalized
        if settings.out and settings.part != "all":
            require_same_graph(settings.out, legalized.program)
        sweep = self.sweep(thorough=False) if scale is None else None
        scale = sweep.require_recommended() if sweep else scale or 0
        self._export, self.files = Export(legalized.program, self.samples, scale, settings), []
        self._simulation = Simulation(legalized.for_check(), scale, settings.bits)
        notes = [*legalized.notes, *([sweep.sentence()] if sweep else []), *self.samples.notes]
        done = self.check_and_write(partial(OnnxEngine, legalized.reference, "the float model"), "loses precision")
        notes += self._notes_on_files(scale) if done.files and settings.part == "all" else []
        overflows = self._simulation.overflows
        return FixedPointExport(legalized.reference, done.comparison, done.files, notes, scale, overflows)

    def emit(self, folder: Path) -> list[Path]:
        files = [folder / name for name in self._export.write_into(folder)]
        if self._export.can_be_read_back and not self.settings.no_check:
            self._simulation.program = self._legalized.for_check(read_program(folder))
        return files

    def engine(self) -> Engine:
        return FixedPointEngine(self._simulation)

    def check(self, open_source: Callable[[], Engine], effect: Effect) -> Comparison:
        count = min(max(affordable_runs(self._simulation.program), MIN_CHECKED_SAMPLES), _MAX_CHECKED_SAMPLES)
        comparison = check(open_source, self.engine, effect, self.samples, False, count, self.max_drop)
        is_open = comparison.synthetic and comparison.verdict.kind == "close"
        if is_open and self._simulation.spare_bits < _AMPLE_BITS and (unknown := self._try_extremes(open_source)):
            said = f"Not checked: made-up values cannot tell how large {unknown} gets, and so whether it overflows."
            comparison = dataclasses.replace(comparison, verdict=Verdict("not checked", f"{said} Give real test data."))
        return dataclasses.replace(comparison, verdict=_verdict(comparison, self._simulation))

    def _try_extremes(self, open_source: Callable[[], Engine]) -> str:
        """Run the ends of the inputs' range, for the simulation to note overflows. Return an input that has no ends."""
        with open_source() as source, self.engine() as engine:
            ranges = InputRanges(source, self.settings)
            adapter = input_adapters(source, engine, False)[0]
            for feeds in () if ranges.unknown else ranges.extremes(in_types_of(source, self.samples[0].feeds)):
                engine.run(adapter.for_b(feeds))
        return next(iter(ranges.unknown), "")

    def write(self, verify: Callable[[], None]) -> None:
        """The numbers may be appended to a file elsewhere, beside the folder or in place of it."""
        append_to = self.settings.append_to
        with ExitStack() as appending:
            if append_to:
                self._export.append(append_to, appending.enter_context(atomic_write(append_to)))
            if self.settings.out and (self.settings.part == "all" or not append_to):
                super().write(verify)
            else:
                verify()
        self.files += [append_to] if append_to else []

    def _notes_on_files(self, scale: int) -> list[str]:
        notes = []
        if self.samples.synthetic:
            notes.append("No test data was given, so the input file holds made-up values.")
        elif len(self.samples) > 1:
            notes.append(f"The input file holds the first sample, {self.samples[0].name}.")
        if not self.settings.floats:
            notes.append(f"Compile it in Athos with scale {scale} and bit length {self.settings.bits}.")
        return notes


def _verdict(comparison: Comparison, simulation: Simulation) -> Verdict:
    """An overflow is a fault even where the outputs hide it, and the usual advice on precision does not apply."""
    verdict, error, scale = comparison.verdict, comparison.relative_error, simulation.scale
    if simulation.overflows:
        advice = "Use a smaller scale" + (", or 64 bits." if simulation.bits < 64 else ".")
        return Verdict("different", f"{overflow_sentence(scale, simulation.overflows)} {advice}")
    if error is None or verdict.kind == "not checked" or not math.isfinite(error):
        return verdict
    if verdict.kind == "different":
        return Verdict("different", f"{verdict} Try a larger scale than {scale}.")
    said = [verdict.sentence]
    if error > WORTH_ADVICE:
        said.append("That is a large error: try a larger scale.")
    if simulation.spare_bits < SPARE_BITS:
        said.append("The largest number only just fits, so another input could overflow.")
    return Verdict(verdict.kind, " ".join(said))

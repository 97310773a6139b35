"""Builds for a microcontroller: with integer kernels if they take the whole model, or else with the general ones."""

import zipfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import onnx_ir as ir

from studio.core.backends.library.backend import LibraryBackend, quantize
from studio.core.backends.library.compiled import CompiledModel
from studio.core.backends.library.linking.elf import flash_bytes
from studio.core.backends.library.manifest import CheckEntry, Manifest
from studio.core.backends.library.micro.engine import MicroEngine, StandInEngine
from studio.core.backends.library.micro.files import write_files
from studio.core.backends.library.micro.footprint import Footprint, estimated_footprint, exact_footprint
from studio.core.backends.library.micro.lowering import IntegerModel, NotIntegers, lower
from studio.core.backends.library.micro.source import PlacedModel, place_ends, write_source
from studio.core.backends.library.verify import Verifier
from studio.core.compare import Comparison, Effect
from studio.core.data.arrays import write_arrays
from studio.core.devices.local import LocalDevice
from studio.core.devices.microcontrollers import BOARDS, CORES
from studio.core.devices.processor import Processor
from studio.core.devices.target import Target, this_computer
from studio.core.jobs import scratch_folder
from studio.core.runtime import CannotRun, Engine

_MAX_LEVEL = 2  # above it, weights are transformed into RAM
_FAR_TOO_LARGE = 4  # times the board's flash
_AMPLE_FLASH_BYTES = 8 << 20  # where only the core is known


class MicroVerifier(Verifier):
    finish = "Only the emulator can finish the check."

    def _without_running(self, library: Path, reason: CannotRun) -> CheckEntry:
        summary = f"The library was built, but not run: {reason.message}"
        if self.code.objects:  # of the general compiler
            return CheckEntry(summary=summary)
        (folder := self.code.folder / "here").mkdir()
        placed = write_source(lower(self.model, "portable"), self.manifest.model.name, folder)
        manifest = self.manifest.model_copy(deep=True)
        _record_places(manifest, placed)
        _, found = self._run(
            lambda: StandInEngine(manifest, placed.compiled.code.sources[0], LocalDevice(this_computer()))
        )
        return CheckEntry(
            verdict="different" if found.verdict == "different" else "not checked",
            summary=f"{summary} The same integer arithmetic was run on this computer instead: {found.summary}",
            method="the same integer arithmetic was run on the computer that built it",
            samples=found.samples,
        )


class MicroBackend(LibraryBackend):
    verifier = MicroVerifier

    @staticmethod
    def quantized_for(precision: str, target: Target) -> str:
        """LiteRT's rules leave no float between two layers."""
        return "litert" if precision in ("8bit", "auto") else "library"

    def _find_processor(self) -> Processor:
        return Processor(self.settings.target.triple, self.settings.target.cpu)

    def footprint(self) -> Footprint:
        """What the library will need, found without linking it. The RAM is planned as a build plans it.

        A model that is far too large for the board is only estimated, since planning it could take minutes.
        """
        self.lower()
        precision, board = self.settings.quant_bit, BOARDS.get(self.settings.board or "")
        self._quantizes = precision not in ("none", "half") and not self.source.is_quantized
        rough = estimated_footprint(self.model, self._quantizes)
        if rough.flash_bytes > _FAR_TOO_LARGE * (board.flash_bytes if board else _AMPLE_FLASH_BYTES):
            return rough
        self._tuning_device = {}
        with scratch_folder() as scratch:
            if self._quantizes:
                self._quantize_for_planning(scratch)
            compiled = self._compile(self._find_processor(), self.settings.opt_level, [], scratch)
        return replace(self._footprint, ram_bytes=compiled.memory_bytes)

    def _quantize_for_planning(self, scratch: Path) -> None:
        """Only `auto` chooses the layers' types by the samples. For the others, any values give the same layers."""
        settings = self.settings
        if settings.quant_bit != "auto":
            with zipfile.ZipFile(made_up := scratch / "sample.npz", "w") as archive:
                write_arrays(archive, "", self.source.samples(None)[0].feeds)
            settings = settings.replace(samples=str(made_up))
        quantize(self.model, settings, self.quantized_for(settings.quant_bit, settings.target))
        self.lower()

    def _integer_model(self) -> IntegerModel | None:
        try:
            return lower(self.model, CORES[self.settings.target.cpu].kernels)
        except NotIntegers as reason:
            self._obstacle = str(reason)
            return None

    def _compile(self, processor: Processor, level: int, further: list[ir.Model], folder: Path) -> CompiledModel:
        if integers := self._integer_model():
            self._footprint, self._placed = exact_footprint(integers), write_source(integers, self.name, folder)
            return self._placed.compiled
        if self._quantizes or self.source.is_quantized:
            self.notes.append(
                f"The integer kernels cannot take {self._obstacle}. So the slower, general ones were used."
            )
        else:
            self.notes.append(
                "It computes in floats. At 8 bits (--quant_bit 8bit) it would be much smaller and faster."
            )
        self._footprint = replace(
            estimated_footprint(self.model, False), in_integers=self._quantizes or self.source.is_quantized
        )
        self._placed = place_ends(super()._compile(processor, min(level, _MAX_LEVEL), further, folder))
        return self._placed.compiled

    def _add_picture_functions(self, processor: Processor) -> None:
        """It has none, since they need a heap."""

    def emit(self, folder: Path) -> list[Path]:
        _record_places(manifest := self._manifest, self._placed)
        files = super().emit(folder)
        footprint = replace(self._footprint, flash_bytes=flash_bytes(files[0]), ram_bytes=manifest.build.memory_bytes)
        manifest.build.flash_bytes, manifest.build.ram_bytes = footprint.flash_bytes, footprint.ram_bytes
        board = BOARDS.get(manifest.target.board or "")
        if board and (refusal := footprint.refusal(board)):
            raise refusal
        return files

    def check(self, open_source: Callable[[], Engine], effect: Effect) -> Comparison:
        def with_reference_kernels() -> Engine:
            (engine := open_source()).use_reference_kernels()
            return engine

        return super().check(open_source if self._compiled.code.objects else with_reference_kernels, effect)

    def emit_after_check(self, folder: Path) -> list[Path]:
        manifest = self._manifest
        if self.comparison and self.comparison.outputs:
            with self.engine() as engine:
                assert isinstance(engine, MicroEngine)
                manifest.check.count = engine.count(self._samples[0].feeds)
        return [*write_files(manifest, self.files[0]), manifest.write(folder)]


def _record_places(manifest: Manifest, placed: PlacedModel) -> None:
    manifest.build.memory_bytes = placed.compiled.memory_bytes
    for tensor, offset in zip((*manifest.model.inputs, *manifest.model.outputs), placed.offsets, strict=True):
        tensor.offset = offset

"""The time of a library on a device that is not here. An estimate ranks; it does not predict."""

from studio.core.backends.library.backend import find_processor
from studio.core.backends.library.manifest import Manifest, is_manifest, read_manifest
from studio.core.devices.microcontrollers import BOARDS
from studio.core.project.variants import Time, Variant
from studio.core.steps.quantize import Quantize
from studio.core.workflows.project.making import Maker

_VECTORS_PER_SECOND = 1e9  # multiply-adds of whole vectors: one in every other cycle at 2 GHz
_DOT_PRODUCT_GAIN = 0.8  # an exponent: four products in one instruction make a network about three times as fast
_USUAL_MEGAHERTZ = 100  # of a microcontroller whose board is not named
# For each multiply-add, where no emulator has counted them.
_INTEGER_INSTRUCTIONS, _GENERAL_INSTRUCTIONS = 2, 8


def estimated_time(maker: Maker, built: Variant, device: str) -> Time | None:
    """From the library's arithmetic and the processor's vector instructions."""
    if not (described := next(filter(is_manifest, maker.files(built)), None)):
        return None
    manifest, precision = read_manifest(described), _precision_of(maker, built)
    multiply_adds = max(sum(kernel.operations for kernel in manifest.build.kernels) / 2, 1)
    if manifest.target.os == "none":
        return Time(device=device, seconds=_seconds_on_microcontroller(manifest, multiply_adds, precision))
    processor = find_processor(manifest.target)
    narrow, wide = processor.isa.int8.depth, processor.isa.int16.depth
    depth = {"8bit": narrow, "auto": (narrow + wide) / 2, "16bit": wide}.get(precision, 1)
    gain = 1 if manifest.target.uses_opencl else depth**_DOT_PRODUCT_GAIN
    return Time(device=device, seconds=multiply_adds / (_VECTORS_PER_SECOND * processor.lanes * gain))


def _precision_of(maker: Maker, built: Variant) -> str:
    """That of the build, or of the step that quantized its model."""
    edits = maker.project.contents.lineage(built)[1:-1]
    quantized = [step.quant_bit for each in edits for step in maker.steps_of(each) if isinstance(step, Quantize)]
    return str(quantized[-1] if quantized else built.options.get("quant_bit"))


def _seconds_on_microcontroller(manifest: Manifest, multiply_adds: float, precision: str) -> float:
    """At one instruction in each cycle."""
    board, count = BOARDS.get(manifest.target.board or ""), manifest.check.count
    each = _INTEGER_INSTRUCTIONS if precision == "8bit" else _GENERAL_INSTRUCTIONS
    instructions = max(count.instructions, 1) if count else multiply_adds * each
    return instructions / ((board.megahertz if board else _USUAL_MEGAHERTZ) * 1e6)

"""Quantizes a model, and evaluates it on samples that it was not calibrated on."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from pydantic import Field

from studio.core.backends.onnx import OnnxBackend
from studio.core.backends.outcome import CheckOptions, Outcome
from studio.core.data import preprocessing_of, set_preprocessing
from studio.core.formats.loading import load
from studio.core.jobs import StudioError
from studio.core.model import copy_model
from studio.core.model.formatting import plural, size_text
from studio.core.project.document import Document, Version, with_declared_types
from studio.core.runtime import OnnxEngine
from studio.core.steps.quantize import Quantize
from studio.core.steps.quantize.options import QuantizeSettings
from studio.core.steps.quantize.runtimes import RUNTIMES
from studio.core.steps.quantize.summary import Quantized
from studio.core.workflows.model_stats import ModelStats, model_size, model_stats
from studio.core.workflows.options import OnnxOut, SourceOptions, without_recorded

_SLOWER = 1.1  # beyond the noise of a short timing


class QuantizeOptions(QuantizeSettings, CheckOptions, SourceOptions):
    out: OnnxOut = Field(None, title="Save as", description="The ONNX file to write.")


@dataclass(frozen=True)
class QuantizeResult(Outcome):
    version: Version | None = field(default=None, repr=False)
    figures: tuple[ModelStats, ModelStats] | None = None


def quantize(options: QuantizeOptions) -> QuantizeResult:
    """With no `out`, quantizes and checks without writing."""
    document = Document(load(options.source, options))
    step = without_recorded(Quantize.from_options(options), document.loaded)
    result = quantize_version(document, document.version, step, options.out, options)
    return replace(result, notes=[*document.loaded.reading.notes, *result.notes])


def quantize_version(
    document: Document,
    base: Version,
    step: Quantize,
    out: Path | None = None,
    checking: CheckOptions | None = None,
    every_layer: bool = False,
) -> QuantizeResult:
    """The document is not changed; commit the result's `version` for that."""
    checking = checking or CheckOptions.from_options(step)
    version = document.prepare(step, base)
    change = version.change
    assert isinstance(change, Quantized)
    before = copy_model(with_declared_types(base.model))
    if record := preprocessing_of(version.model):
        set_preprocessing(before, record)
    notes, samples = [change.summary + ".", *change.notes], step.sample_options()
    held_out = step.split_samples(before)[1] if step.samples else None
    if held_out:
        notes.append(f"Judged on {plural(len(held_out), 'sample')} held out from calibration.")
    elif step.samples:
        notes.append("Judged on the calibration samples themselves, since there are too few to hold any out.")
    notes += _size_notes(model_size(before), model_size(version.model), change, checking.keep)
    is_timed = RUNTIMES[step.runtime].is_timed  # the time in ONNX Runtime says nothing of another
    figures = None if checking.no_check else model_stats(before, version.model, samples if is_timed else None)
    notes += _speed_notes(step, change, figures) if figures else []
    backend = OnnxBackend(version.model, checking, out)
    backend.samples, backend.every_layer = held_out or samples, every_layer
    outcome = backend.check_and_write(lambda: OnnxEngine(before, "the float model"), step.effect)
    error = outcome.comparison.relative_error if outcome.comparison else None
    if error and step.quant_bit == "auto" and step.goal and error > step.goal / 100:
        notes.append(
            f"On those the error is above the goal of {step.goal:g}%. More samples, or more varied ones, help."
        )
    if outcome.verdict.kind == "different" and step.quant_bit in ("8bit", "16bit"):
        notes.append("Try the automatic precision (--quant_bit auto), which spares the most sensitive layers.")
    return QuantizeResult(outcome.model, outcome.comparison, outcome.files, notes, version, figures)


def _size_notes(before: int, after: int, change: Quantized, keep: bool) -> list[str]:
    """Raises if size was the only thing to gain, unless the result is to be kept anyhow."""
    if after < before:
        return []
    sentence = f"Quantized, the model is no smaller: {size_text(after)} against {size_text(before)}."
    if not change.work_share and not keep:
        raise StudioError(sentence, "Its layers are so small that their scales outweigh the gain. Use the float model.")
    return [f"{sentence} Only its speed can gain." if change.work_share else sentence]


def _speed_notes(step: Quantize, change: Quantized, figures: tuple[ModelStats, ModelStats]) -> list[str]:
    before, after = (each.seconds or 0 for each in figures)
    if not RUNTIMES[step.runtime].is_timed:
        return [f"It is made for {RUNTIMES[step.runtime].title}, and so is not timed in ONNX Runtime."]
    if any(layer.precision.activations == 16 for layer in change.layers):
        return ["ONNX Runtime is slow with 16-bit layers. Their speed comes in a built library."]
    if step.quant_bit == "8bit" and after > _SLOWER * before:
        return ["In ONNX Runtime it is slower than float here. The automatic precision avoids that."]
    return []

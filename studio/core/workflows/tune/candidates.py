"""What a search may try. It comes from the options of the workflows, so a new precision or writer joins by itself."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import onnx_ir as ir

from studio.core.backends.library.backend import LibraryBackend
from studio.core.backends.library.micro.backend import MicroBackend
from studio.core.compare.verdict import DEFAULT_MAX_DROP
from studio.core.data.images import image_input_of
from studio.core.jobs import StudioError
from studio.core.jobs.options import choices
from studio.core.model import InputShape
from studio.core.project.export_jobs import ExportJob
from studio.core.steps.edit import SetInputShapes
from studio.core.steps.quantize import Quantize
from studio.core.workflows.build_plan import BuildSettings
from studio.core.workflows.convert import WRITERS
from studio.core.workflows.tune.destination import Destination
from studio.core.workflows.tune.options import LIBRARY, ONNX, RUNTIMES, TuneSettings

FLOAT = "none"
# The fastest first. Each is tried only if those before it lose too much.
_INTEGERS: list[dict[str, Any]] = [
    {"quant_bit": "8bit"},
    {"quant_bit": "8bit", "calibration": "percentile"},
    {"quant_bit": "8bit", "calibration": "min-max"},
    {"quant_bit": "auto"},
    {"quant_bit": "16bit"},
]
_SCALES = (0.9, 0.8, 0.7, 0.6, 0.5)
_SMALLEST_SIDE = 32


@dataclass(frozen=True)
class Candidate:
    """Either may be missing: with neither, it is the model as it is, in ONNX Runtime."""

    precision: str = FLOAT
    step: Quantize | None = None
    job: ExportJob | None = None


@dataclass(frozen=True)
class Runtime:
    name: str
    plain: Candidate
    integers: list[Candidate]  # as `_INTEGERS` orders them
    others: list[Candidate]  # precisions that the job itself gives, such as half


def runtime_names(settings: TuneSettings, destination: Destination) -> tuple[list[str], list[str]]:
    """Those to try, and those that are left out since they are not installed. One that was asked for must be there."""
    if not (destination.is_here and destination.target.accelerator == "cpu"):
        if other := next((name for name in settings.runtime if name != LIBRARY), None):
            raise StudioError(
                f"{RUNTIMES[other]} can be timed only on this computer's processor, and not on {destination.name}.",
                "Search among built libraries, or for this computer.",
            )
        return [LIBRARY], []
    names = [name for name in RUNTIMES if name in (settings.runtime or RUNTIMES)]
    extras = {name: extra for name in names if name in WRITERS and (extra := WRITERS[name].extra)}
    missing = [name for name, extra in extras.items() if not extra.is_installed()]
    if missing and settings.runtime:
        extras[missing[0]].require()
    return [name for name in names if name not in missing], missing


def runtimes_for(settings: TuneSettings, destination: Destination, samples: Path, is_quantized: bool) -> list[Runtime]:
    found = [_runtime(name, settings, destination, samples) for name in runtime_names(settings, destination)[0]]
    return [Runtime(each.name, each.plain, [], []) for each in found] if is_quantized else found


def verdict_limit(settings: TuneSettings) -> float:
    """Each stage gets the usual verdict, against the stage before it. The user's limit is on the whole."""
    return max(settings.max_drop, DEFAULT_MAX_DROP)


def _runtime(name: str, settings: TuneSettings, destination: Destination, samples: Path) -> Runtime:
    data: dict[str, Any] = {"samples": str(samples), "max_drop": settings.max_drop}
    limit = verdict_limit(settings)
    if name == ONNX:
        steps = [Quantize(**each, **data) for each in (*_INTEGERS[:-1], {"quant_bit": "weights"})]
        return Runtime(name, Candidate(), [Candidate(step.quant_bit, step) for step in steps], [])
    if name == LIBRARY:
        build = ExportJob("build", {**destination.values, **data, "max_drop": limit})
        backend = MicroBackend if destination.target.os == "none" else LibraryBackend
        rules = partial(backend.quantized_for, target=destination.target)
        steps = [Quantize(**each, **data, runtime=rules(each["quant_bit"])) for each in _INTEGERS]
        # What such a precision costs shows only in the library itself.
        own = choices(BuildSettings.model_fields["quant_bit"]) if destination.is_here else ()
        others = [
            _with(build, each) for each in own if each not in (FLOAT, *choices(Quantize.model_fields["quant_bit"]))
        ]
        return Runtime(name, Candidate(job=build), [Candidate(step.quant_bit, step, build) for step in steps], others)
    export = ExportJob("convert", {"to": name, "inputs": data["samples"], "max_drop": limit})
    offered = WRITERS[name].precisions
    calibrated = ExportJob("convert", {**export.values, "samples": data["samples"]})
    integers = [_with(calibrated, bits) for bits in ("8bit", "auto") if bits in offered]
    # These are computed in float, so they are smaller and no faster.
    smaller = [_with(export, bits) for bits in ("half", "weights") if bits in offered and settings.max_mb]
    return Runtime(name, Candidate(job=export), integers, smaller)


def _with(job: ExportJob, precision: str) -> Candidate:
    return Candidate(precision, job=ExportJob(job.kind, {**job.values, "quant_bit": precision}))


def smaller_pictures(model: ir.Model) -> list[SetInputShapes]:
    """The largest first, in multiples of the stride that networks of that size usually have."""
    picture = image_input_of(model)
    if picture is None or not picture.spec.is_static or not picture.spec.shape:
        return []
    shape = [int(size or 1) for size in picture.spec.shape]
    first = len(shape) - (2 if picture.layout == "NCHW" else 3)
    sides = tuple(shape[first : first + 2])
    stride = 32 if min(sides) >= 160 else 8
    sizes = dict.fromkeys(tuple(round(side * scale / stride) * stride for side in sides) for scale in _SCALES)
    return [
        SetInputShapes(inputs=[InputShape(picture.spec.name, (*shape[:first], *size, *shape[first + 2 :]))])
        for size in sizes
        if min(size) >= _SMALLEST_SIDE and size[0] * size[1] < sides[0] * sides[1]
    ]

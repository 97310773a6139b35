"""Compares any two things that run, layer by layer."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from studio.core.compare import CompareSettings, Comparison, Sides, compare_sides
from studio.core.compare.options import MaxDropOptions
from studio.core.compare.report.writers import refuse_unknown_kind, write_report
from studio.core.data import SampleOptions
from studio.core.devices.options import DeviceOptions
from studio.core.formats import format_named, identify
from studio.core.formats.any_format import AnyFormatOptions
from studio.core.jobs import StudioError
from studio.core.jobs.options import Advanced, ChoiceLabels, FilePicker, Flag, Hidden, Options, Positional
from studio.core.model import InputShape, TensorSpec, real_inputs
from studio.core.workflows.on_device import sides_on_device
from studio.core.workflows.options import Paths
from studio.core.workflows.runnables import Runnable, runnable

Side = Runnable | Sequence[Path]
CLASSIC_LIMITS = (1e-3, 1e-1)  # of the mean and of the largest difference


class GpuOptions(Options):
    gpu: Annotated[int | None, Advanced()] = Field(
        None, ge=0, title="GPU", description="The number of the GPU to run on, from 0. If empty, the CPU is used."
    )


class ToleranceOptions(GpuOptions, MaxDropOptions, DeviceOptions):
    """How two sides are compared."""

    limits: Annotated[
        Literal["rounding", "absolute"],
        ChoiceLabels(
            {"rounding": "Rounding, for each tensor's scale and type", "absolute": "Absolute: mean 0.001, largest 0.1"}
        ),
        Advanced(),
    ] = Field("rounding", title="Limits", description="How much two tensors may differ. The two below win over this.")
    mean_diff_allowed: Annotated[float | None, Advanced()] = Field(
        None, ge=0, title="Mean difference", description="An absolute limit on each tensor's mean difference."
    )
    max_diff_allowed: Annotated[float | None, Advanced()] = Field(
        None, ge=0, title="Largest difference", description="An absolute limit on each tensor's largest difference."
    )
    swap_channels: Annotated[bool, Advanced()] = Field(
        False,
        title="B takes the colours in the other order",
        description="For BGR against RGB where the models do not say so, as with MXNet's own Caffe converter.",
    )
    pairs: Annotated[list[str], Flag("--pair"), Advanced(), Hidden()] = Field(
        [], title="Pairs", description="Two layers to compare with each other, as NAME_IN_A=NAME_IN_B."
    )

    def settings(self) -> CompareSettings:
        mean, largest = self.mean_diff_allowed, self.max_diff_allowed
        if self.limits == "absolute":
            mean, largest = (
                CLASSIC_LIMITS[0] if mean is None else mean,
                CLASSIC_LIMITS[1] if largest is None else largest,
            )
        pairs = tuple(map(_pair, self.pairs))
        return CompareSettings(True, None, mean, largest, self.gpu, self.swap_channels, pairs, self.max_drop)


class CompareOptions(SampleOptions, ToleranceOptions, AnyFormatOptions):
    models: Annotated[Paths, Positional(), Hidden()] = Field(
        title="Models",
        description="A, then B: models in any format, deploy files, or outputs in a .npz. Of a pair of files, name "
        "either or both. With a device, one model alone is compared with its own build there.",
    )
    report: Annotated[Path | None, FilePicker("save", "Web page (*.html);;Table (*.csv);;JSON (*.json)")] = Field(
        None, title="Report", description="A .html, .csv or .json file to write."
    )
    as_json: Annotated[bool, Flag("--json"), Hidden()] = Field(False, title="JSON", description="Print it all as JSON.")


def compare_models(options: CompareOptions) -> Comparison:
    if options.report:
        refuse_unknown_kind(options.report)
    a, b = _read_sides(options)
    comparison = compare_runnables(a, b, SampleOptions.from_options(options), options)
    if options.report:
        write_report(comparison, options.report)
    return comparison


def _read_sides(options: CompareOptions) -> tuple[Runnable, Runnable]:
    if options.device and len(options.models) == 1:
        alone = runnable(options.models, options)
        if alone.model is None:
            raise StudioError(f"There is nothing to compare {alone.title} with.", "Name its model first, and then it.")
        return alone, alone
    first, second = _two_sides(options.models)
    # The options of reading are for sources: an ONNX file that is compared with one stays as it is.
    reading = [
        options if not _is_onnx(side) or _is_onnx(other) else Options()
        for side, other in ((first, second), (second, first))
    ]
    return read_both(first, second, *reading)


def compare_runnables(a: Runnable, b: Runnable, samples: SampleOptions, limits: ToleranceOptions) -> Comparison:
    a, b = sides_on_device([a, b], limits.device, subject=1, debug=True)
    return compare_sides(Sides(a.open, b.open, None, samples), limits.settings())


def read_both(a: Side, b: Side, options_a: Options, options_b: Options) -> tuple[Runnable, Runnable]:
    if isinstance(b, Runnable) or _is_onnx(b):
        second = _read(b, options_b, None)
        return _read(a, options_a, second), second
    first = _read(a, options_a, None)
    return first, _read(b, options_b, first)


def _read(side: Side, options: Options, other: Runnable | None) -> Runnable:
    if isinstance(side, Runnable):
        return side
    try:
        return runnable(side, options)
    except StudioError:
        reading = AnyFormatOptions.from_options(options)
        if other and other.model and not reading.input_shapes and not _is_onnx(side):
            with suppress(StudioError):  # a file that lacks its input's shape borrows the other's
                return runnable(side, reading.replace(input_shapes=_input_shapes(other)))
        raise


def _input_shapes(side: Runnable) -> list[InputShape]:
    specs = map(TensorSpec.of, real_inputs(side.model)) if side.model else ()
    return [InputShape(spec.name, tuple(size or "size" for size in spec.shape or ())) for spec in specs]


def _is_onnx(side: Sequence[Path]) -> bool:
    return format_named("onnx").has_suffix(side[0])


def _two_sides(paths: list[Path]) -> tuple[list[Path], list[Path]]:
    if len(paths) not in (2, 3, 4):
        raise StudioError("A comparison takes two models.", "Name A and then B, as in: compare model.pth model.onnx")
    cut = len(paths) // 2
    if len(paths) == 3:
        with suppress(StudioError):
            cut = 2 if identify(paths[:2]) else 1
    return paths[:cut], paths[cut:]


def _pair(text: str) -> tuple[str, str]:
    mine, equals, theirs = (part.strip() for part in text.partition("="))
    if not (mine and equals and theirs):
        raise StudioError(f"The pair {text!r} does not name two layers.", "Write it as NAME_IN_A=NAME_IN_B.")
    return mine, theirs

"""The options of quantization, shared by the step and the workflow."""

from typing import Annotated, Literal

from pydantic import Field

from studio.core.compare.options import MaxDropOptions
from studio.core.data import FeedOptions, SampleOptions
from studio.core.data.options import Text
from studio.core.jobs import StudioError
from studio.core.jobs.options import Advanced, ChoiceLabels, FilePicker, Flag, RefersTo
from studio.core.steps.quantize.ranges import CalibrationMethod
from studio.core.steps.quantize.runtimes import INT8, RUNTIMES, WEIGHTS, WIDE_ACTIVATIONS, Precision, RuntimeName

ADVISED_SAMPLES = 100

_PRECISION_LABELS = {
    "auto": "Automatic: the fastest that keeps the answers",
    "8bit": "8 bits in every layer",
    "16bit": "16 bits: nearly exact",
    "weights": "8-bit weights only: a smaller file, with no samples needed",
    "4bit": "4-bit weights in large dense layers: the smallest file",
}
_STARTS = {"auto": INT8, "8bit": INT8, "16bit": WIDE_ACTIVATIONS, "weights": WEIGHTS, "4bit": Precision(None, 4)}
_RUNTIME_LABELS = {name: runtime.title for name, runtime in RUNTIMES.items()}
_METHOD_LABELS = {"least-error": "Least error", "min-max": "Min-max", "percentile": "Percentile", "entropy": "Entropy"}


class QuantizeSettings(FeedOptions, MaxDropOptions):
    quant_bit: Annotated[Literal["auto", "8bit", "16bit", "weights", "4bit"], ChoiceLabels(_PRECISION_LABELS)] = Field(
        "auto", title="Precision", description="How finely numbers are kept."
    )
    runtime: Annotated[RuntimeName, Flag("--for"), ChoiceLabels(_RUNTIME_LABELS)] = Field(
        "onnxruntime", title="For", description="What will run the result. Each needs a form of its own."
    )
    samples: Annotated[Text, FilePicker("either")] = Field(
        None,
        title="Samples",
        description=f"Real inputs that set the ranges: a folder of pictures, or of .npy or .npz files. "
        f"{ADVISED_SAMPLES} to 500 that cover what the model will meet are advisable.",
    )
    goal: Annotated[float | None, Advanced()] = Field(
        None,
        gt=0,
        lt=100,
        title="Largest error (%)",
        description="For auto: hold every output within this relative error, and do not go by the answers.",
    )
    keep_float: Annotated[list[str], Advanced(), RefersTo("node")] = Field(
        [], title="Keep in float", description="A layer that is not to be quantized, by its name or its output's."
    )
    calibration: Annotated[CalibrationMethod, Advanced(), ChoiceLabels(_METHOD_LABELS)] = Field(
        "least-error", title="Calibration", description="How each 8-bit range is chosen from the values seen."
    )
    percentile: Annotated[float, Advanced()] = Field(
        99.99, gt=50, le=100, title="Percentile", description="For that calibration: the share of values not clipped."
    )
    most_samples: Annotated[int, Advanced()] = Field(
        500, ge=1, title="Most samples", description="Of a larger folder, this many are used, evenly spread."
    )

    @property
    def starting_precision(self) -> Precision:
        return _STARTS[self.quant_bit]

    def refuse_contradictions(self) -> None:
        runtime = RUNTIMES[self.runtime]
        if self.starting_precision.activations and not self.samples:
            raise StudioError(
                "Quantizing activations needs samples: real inputs from which their ranges are measured.",
                f"Choose a folder of {ADVISED_SAMPLES} or more typical pictures or arrays (--samples), "
                "or quantize the weights only (--quant_bit weights).",
            )
        if self.quant_bit == "16bit" and not runtime.widest_weights:
            raise StudioError(f"{runtime.title} does not take these 16-bit activations.", "Choose auto or 8bit.")
        if self.quant_bit == "4bit" and not runtime.weight_block:
            raise StudioError(f"{runtime.title} does not take 4-bit weights in blocks.", "Choose 8-bit weights.")

    def sample_options(self) -> SampleOptions:
        return SampleOptions.from_options(self).replace(inputs=self.samples)

"""The options of quantization, shared by the step and the workflow."""

from typing import Annotated, Literal

from pydantic import Field

from studio.core.data import FeedOptions, SampleOptions
from studio.core.data.options import Text
from studio.core.jobs.options import Advanced, ChoiceLabels, FilePicker, RefersTo
from studio.core.steps.quantize.ranges import CalibrationMethod

ADVISED_SAMPLES = 100

_PRECISION_LABELS = {
    "auto": "Automatic: 8 bits wherever the error stays under the goal, usually 3%",
    "8bit": "8 bits: the smallest and fastest",
    "16bit": "16 bits: nearly exact",
    "weights": "8-bit weights only: a smaller file, with no samples needed",
}
_METHOD_LABELS = {"least-error": "Least error", "min-max": "Min-max", "percentile": "Percentile", "entropy": "Entropy"}


class QuantizeSettings(FeedOptions):
    quant_bit: Annotated[Literal["auto", "8bit", "16bit", "weights"], ChoiceLabels(_PRECISION_LABELS)] = Field(
        "auto", title="Precision", description="How finely numbers are kept."
    )
    samples: Annotated[Text, FilePicker("either")] = Field(
        None,
        title="Samples",
        description=f"Real inputs that set the ranges: a folder of pictures, or of .npy or .npz files. "
        f"{ADVISED_SAMPLES} to 500 that cover what the model will meet are advisable.",
    )
    goal: Annotated[float, Advanced()] = Field(
        3.0, gt=0, lt=100, title="Accuracy goal (%)", description="For auto: the relative error allowed on any output."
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

    def sample_options(self) -> SampleOptions:
        return SampleOptions.from_options(self).replace(inputs=self.samples)

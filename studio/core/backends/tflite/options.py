"""The options of a TFLite file."""

from typing import Annotated, Literal

from pydantic import Field

from studio.core.backends.precision import PrecisionOptions
from studio.core.jobs.options import Advanced, ChoiceLabels

_END_LABELS = {
    "float": "Floats",
    "integer": "Signed integers, as microcontrollers take",
    "uint8": "Bytes (uint8), as Coral takes",
}


class TFLiteWriteOptions(PrecisionOptions):
    io_type: Annotated[Literal["float", "integer", "uint8"], ChoiceLabels(_END_LABELS)] = Field(
        "float", title="Inputs and outputs", description="Their type, in a TFLite file that computes in integers."
    )
    keep_layout: Annotated[bool, Advanced()] = Field(
        False,
        title="Keep the channels first (NCHW)",
        description="A TFLite file takes and gives its maps as the source does, at the cost of a Transpose for each.",
    )

"""The places where quantization adds error."""

from dataclasses import dataclass
from typing import Literal

from studio.core.steps.quantize.qparams import QParams, QuantizedWeights
from studio.core.steps.quantize.runtimes import Bits

Rounding = QParams | list[QuantizedWeights]  # of an activation, or of each of a layer's weights


@dataclass(frozen=True)
class QuantSite:
    kind: Literal["activation", "weights"]
    name: str  # of the tensor, or of the weights' layer
    bits: Bits

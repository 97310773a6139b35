"""What each runtime takes in a quantized model, and what it runs fast."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

RuntimeName = Literal["onnxruntime", "library", "library-avx2", "tensorrt", "openvino", "litert", "qualcomm"]
Bits = Literal[4, 7, 8, 12, 16]


@dataclass(frozen=True)
class Precision:
    activations: Bits | None  # None is float
    weights: Bits | None
    uses_all_bits: bool = False  # also where 7-bit weights would be faster

    def __str__(self) -> str:
        if self.activations is None:
            return "float" if self.weights is None else f"{self.weights}-bit weights"
        return f"{self.activations}-bit" + (f", {self.weights}-bit weights" if self.weights != self.activations else "")


Ladder = Sequence[tuple[Precision, float]]  # the fastest first, each with its time as a share of float's
INT8, WEIGHTS, FLOAT = Precision(8, 8), Precision(None, 8), Precision(None, None)
FULL_INT8 = Precision(8, 8, uses_all_bits=True)
WIDE_ACTIVATIONS, INT16 = Precision(16, 8), Precision(16, 16)
# Products of 12-bit weights can be summed in 32 bits. Those of 16-bit weights are computed in float.
_WIDE_IN_A_LIBRARY = ((WIDE_ACTIVATIONS, 0.6), (Precision(16, 12), 0.65), (INT16, 1.0), (FLOAT, 1.0))

# These only move or select values, so their result can keep the qparams of their input.
SAME_SCALE_OPS = frozenset({"MaxPool", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Resize", "Slice"})
_BETWEEN_CONVOLUTIONS = SAME_SCALE_OPS - {"Resize", "Slice"} | {"Add", "Concat", "AveragePool", "GlobalAveragePool"}
_EVERY_OP = _BETWEEN_CONVOLUTIONS | SAME_SCALE_OPS | {
    "Clip", "DepthToSpace", "HardSigmoid", "HardSwish", "LeakyRelu", "Mul", "Pad", "PRelu", "ReduceMean", "Relu",
    "Sigmoid", "Split", "Sub", "Tanh",
}  # fmt: skip


@dataclass(frozen=True)
class Runtime:
    title: str
    ladder: Ladder = ((INT8, 0.4), (WEIGHTS, 1.0), (FLOAT, 1.0))  # of `auto`
    # Whose results are integers: no layer's, those of convolutions that feed another, or every layer's.
    integer_results: Literal["none", "inner", "all"] = "inner"
    needs_integer_results: bool = True  # if not, it can apply an activation before it rounds
    integer_ops: frozenset[str] = _BETWEEN_CONVOLUTIONS  # those without weights that it runs on integers
    same_scale_ops: frozenset[str] = SAME_SCALE_OPS  # whose inputs and results share their qparams
    fixed_ranges: tuple[tuple[str, float, float], ...] = ()  # of the 8-bit results of these operators
    signed: bool = False  # its activations are int8, and not uint8
    symmetric: bool = False  # their zero point is 0
    # x86 without VNNI adds two uint8 x int8 products in 16 bits, which 7-bit weights cannot overflow.
    # Where ONNX Runtime itself runs 8-bit weights they are uint8, which is exact but slower, and which a build undoes.
    weight_bits: Bits = 8
    has_integer_winograd: bool = False  # which makes a 3x3 convolution as fast with all 8 bits
    requantizes_by_shift: bool = False  # which is faster, where a power of two leads from a sum to its result
    sums_before_rounding: bool = False  # a convolution's kernel adds the shortcut, and rounds only their sum
    integer_bias: bool = True
    folds_weights: bool = False  # a float layer is fast only if its weights become constants when the model loads
    multiplies: bool = True  # a float Mul may stand between its integer nodes, to equalize channels
    # An integer Mul may restore the channels' scales before a gate, so that they pass through SiLU and hard swish.
    equalizes_gates: bool = False
    widest_weights: Bits | None = 16  # beside 16-bit activations; None if it has none of those
    # Operators that are faster on integers, where the answers allow: they round again, and leave no place for a Mul.
    integer_activations: frozenset[str] = frozenset()
    weight_block: int | None = 32  # of 4-bit weights; None if it has none
    is_stand_in: bool = True  # ONNX Runtime only imitates it in a check
    is_timed: bool = False  # `auto` makes sure, by running both, that its plan is no slower than float

    def with_integer_activations(self) -> "Runtime":
        return replace(self, integer_ops=self.integer_ops | self.integer_activations, multiplies=False)

    def is_symmetric(self, bits: Bits) -> bool:
        return self.symmetric or (self.signed and bits == 16)


RUNTIMES: dict[RuntimeName, Runtime] = {
    "onnxruntime": Runtime(
        "ONNX Runtime",
        integer_ops=_BETWEEN_CONVOLUTIONS | {"Resize", "Slice", "Split"},
        weight_bits=7,
        folds_weights=True,
        integer_activations=frozenset({"LeakyRelu", "Mul", "Sigmoid"}),
        is_stand_in=False,
        is_timed=True,
    ),
    "library": Runtime(
        "Model Studio's libraries",
        ladder=((INT8, 0.3), *_WIDE_IN_A_LIBRARY),
        needs_integer_results=False,
        requantizes_by_shift=True,
        sums_before_rounding=True,
        is_stand_in=False,
    ),
    "library-avx2": Runtime(
        "Model Studio's libraries, on AVX2 without VNNI",
        ladder=((INT8, 0.5), (FULL_INT8, 0.58), *_WIDE_IN_A_LIBRARY),
        needs_integer_results=False,
        weight_bits=7,
        has_integer_winograd=True,
        sums_before_rounding=True,
        is_stand_in=False,
    ),
    "tensorrt": Runtime(
        "NVIDIA TensorRT",
        integer_results="none",
        needs_integer_results=False,
        integer_ops=frozenset(),
        signed=True,
        symmetric=True,
        integer_bias=False,
        widest_weights=None,
        weight_block=64,
    ),
    "openvino": Runtime("Intel OpenVINO", needs_integer_results=False, weight_bits=7, integer_bias=False),
    "litert": Runtime(
        "LiteRT (TFLite, microcontrollers)",
        integer_results="all",
        integer_ops=_EVERY_OP,
        same_scale_ops=SAME_SCALE_OPS | {"AveragePool", "Concat", "DepthToSpace", "Pad", "Split"},
        fixed_ranges=(("Sigmoid", 0, 255 / 256), ("Tanh", -1, 127 / 128)),
        signed=True,
        multiplies=False,
        equalizes_gates=True,
        widest_weights=8,
        weight_block=None,
    ),
    "qualcomm": Runtime(
        "Qualcomm's NPU",
        ladder=((INT8, 0.25), (WIDE_ACTIVATIONS, 0.5), (FLOAT, 1.0)),
        integer_results="all",
        integer_ops=_EVERY_OP,
        multiplies=False,
        equalizes_gates=True,
        weight_block=None,
    ),
}

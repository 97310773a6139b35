"""The lowest version of an operator that serves each use of it. An older LiteRT refuses versions that it lacks."""

from studio.core.backends.tflite.graph import BOOL, FLOAT, INT8, INT16, INT32, INT64, UINT8, Operator

_WITH_INT8 = {
    **dict.fromkeys((
        "ADD", "ARG_MAX", "ARG_MIN", "AVERAGE_POOL_2D", "BATCH_MATMUL", "CONCATENATION", "DEPTH_TO_SPACE", "DEQUANTIZE",
        "GATHER", "GELU", "LOGISTIC", "MAX_POOL_2D", "MEAN", "MIRROR_PAD", "MUL", "PAD", "PADV2", "REDUCE_MAX",
        "REDUCE_MIN", "RELU", "RELU6", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", "SOFTMAX", "SPACE_TO_DEPTH",
        "SPLIT", "STRIDED_SLICE", "SUB", "SUM", "TANH", "TRANSPOSE", "TRANSPOSE_CONV",
    ), 2),
    **dict.fromkeys(("BROADCAST_TO", "CONV_2D", "DEPTHWISE_CONV_2D", "FILL", "TILE"), 3),
    "FULLY_CONNECTED": 4,
}  # fmt: skip
_WITH_INT16 = {
    "LEAKY_RELU": 2,
    **dict.fromkeys((
        "ADD", "AVERAGE_POOL_2D", "BATCH_MATMUL", "BROADCAST_TO", "CONCATENATION", "DEQUANTIZE", "FILL", "LOGISTIC",
        "MAX_POOL_2D", "MEAN", "MIRROR_PAD", "PAD", "PADV2", "REDUCE_MAX", "REDUCE_MIN", "RELU", "RELU6", "SOFTMAX",
        "TANH",
    ), 3),
    **dict.fromkeys(("CONV_2D", "GATHER", "MUL", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", "SPLIT"), 4),
    **dict.fromkeys(("DEPTHWISE_CONV_2D", "SUB", "TRANSPOSE"), 5),
    "FULLY_CONNECTED": 7,
}  # fmt: skip
_BY_TYPE = {
    INT8: _WITH_INT8,
    INT16: _WITH_INT16,
    UINT8: {"GELU": 2, "RELU": 2},
    INT32: {"SPLIT": 3},
    INT64: {"ADD": 4, "MUL": 5, "RANGE": 2, "SUB": 4},
    BOOL: {"FILL": 2, "GATHER": 3, "GATHER_ND": 5, "PAD": 5, "PADV2": 5, "STRIDED_SLICE": 3, "TRANSPOSE": 3},
}
_WITH_FIVE_AXES = {
    "DIV": 2,
    "MAXIMUM": 3,
    "MINIMUM": 3,
    "PAD": 4,
    "PADV2": 4,
    "STRIDED_SLICE": 4,
    "SUB": 3,
    "TRANSPOSE": 4,
}
_DATA_SLOTS = {"FILL": 1, "SPLIT": 1, "TRANSPOSE_CONV": 2}


def version_of(op: Operator) -> int:
    x = op.inputs[_DATA_SLOTS.get(op.kind, 0)]
    by_rank = _WITH_FIVE_AXES.get(op.kind, 1) if len(op.output.shape) > 4 else 1
    return max(
        _BY_TYPE.get(x.dtype, {}).get(op.kind, 1), by_rank, *(version for is_used, version in _features(op) if is_used)
    )


def _features(op: Operator) -> list[tuple[object, int]]:
    x, option = op.inputs[0], op.options.get
    weights = op.inputs[1] if len(op.inputs) > 1 else x
    is_hybrid = x.dtype == FLOAT and weights.dtype == INT8
    per_channel = weights.quantization and weights.quantization.per_channel
    match op.kind:
        case "CONV_2D":
            return [(is_hybrid, 5 if per_channel else 2), (x.shape[3] != weights.shape[3], 6)]
        case "DEPTHWISE_CONV_2D":
            is_dilated = (option("dilationHFactor"), option("dilationWFactor")) != (1, 1)
            return [(is_dilated, 2), (is_hybrid, 6 if per_channel else 4)]
        case "FULLY_CONNECTED":
            return [(option("keepNumDims"), 5), (is_hybrid, 12 if per_channel else 9)]
        case "TRANSPOSE_CONV":
            return [(len(op.inputs) > 3, 3), (option("fusedActivationFunction"), 4)]
        case "RESIZE_BILINEAR":
            return [(option("halfPixelCenters"), 3)]
        case "RESIZE_NEAREST_NEIGHBOR":
            return [(option("halfPixelCenters") or option("alignCorners"), 3)]
        case "MUL" if x.quantization and weights.quantization and op.output.quantization:
            return [(x.quantization.scale * weights.quantization.scale >= op.output.quantization.scale, 3)]
        case "CAST":
            names = {x.dtype.name, op.output.dtype.name}
            return [("int8" in names, 3), ("float16" in names, 5)]
        case "DEQUANTIZE":
            return [(x.dtype.name == "float16", 3), (per_channel, 5)]
        case "QUANTIZE":
            return [(op.output.dtype == INT16, 2)]
        case "GATHER":
            return [(option("batchDims"), 5)]
        case "TRANSPOSE":
            return [(len(x.shape) > 5, 6)]
    return [(op.kind == "BROADCAST_TO", 2)]  # whose first version was withdrawn

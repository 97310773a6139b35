"""What TensorRT 10's ONNX parser documents that it does not take."""

import onnx
import onnx_ir as ir

from studio.core.model import constant_of
from studio.core.passes.matching import attribute, is_constant, is_op, is_used, operand, rank_of

NEWEST_OPSET = 20
LACKING = frozenset({
    "AffineGrid", "Bernoulli", "BitShift", "BitwiseAnd", "BitwiseNot", "BitwiseOr", "BitwiseXor", "BlackmanWindow",
    "CenterCropPad", "Col2Im", "Compress", "ConcatFromSequence", "ConvInteger", "DFT", "Det", "DynamicQuantizeLinear",
    "HammingWindow", "HannWindow", "ImageDecoder", "MatMulInteger", "MaxRoiPool", "MaxUnpool", "MelWeightMatrix",
    "Multinomial", "NegativeLogLikelihoodLoss", "Optional", "OptionalGetElement", "OptionalHasElement", "QLinearConv",
    "QLinearMatMul", "RegexFullMatch", "STFT", "SequenceAt", "SequenceConstruct", "SequenceEmpty", "SequenceErase",
    "SequenceInsert", "SequenceLength", "SequenceMap", "SoftmaxCrossEntropyLoss", "SplitToSequence", "StringConcat",
    "StringNormalizer", "StringSplit", "TfIdfVectorizer", "Unique",
})  # fmt: skip
_TYPES = {"DOUBLE", "FLOAT", "FLOAT16", "BFLOAT16", "INT32", "INT64", "BOOL", "INT8", "INT4", "UINT8", "FLOAT8E4M3FN"}
_CONSTANT_INPUTS = {"CumSum": 1, "Dropout": 2, "OneHot": 1, "Pad": 3, "Slice": 3, "Squeeze": 1, "Unsqueeze": 1}
_RESIZE_GRIDS = ("half_pixel", "pytorch_half_pixel", "tf_half_pixel_for_nn", "asymmetric", "align_corners")
_MAX_TOP_K = 3840


def is_lacking(node: ir.Node) -> bool:
    return bool(node.domain) or node.op_type in LACKING or not onnx.defs.has(node.op_type, NEWEST_OPSET)


def objection_to(node: ir.Node) -> str | None:
    """Why it does not take the node, which may be an empty text. None if it does."""
    if is_lacking(node):
        return ""
    for value in (value for value in (*node.inputs, *node.outputs) if value and value.dtype):
        if (name := value.dtype.name if value.dtype else "") not in _TYPES:
            return f"it has no {name.lower()}"
        is_at_an_end = is_op(node, "Cast", "Identity") and (value.is_graph_input() or value.is_graph_output())
        if name == "UINT8" and not is_at_an_end:
            return "it has uint8 only as an input or an output that is cast"
    index = 1 if node.op_type.startswith("Reduce") else _CONSTANT_INPUTS.get(node.op_type)
    if index and (setting := operand(node, index)) and not is_constant(setting):
        return f"{setting.name} must be a constant"
    return next((reason for applies, reason in _restrictions(node) if applies), None)


def _restrictions(node: ir.Node) -> list[tuple[object, str]]:
    has_more_outputs = (any(map(is_used, node.outputs[1:])), "it gives only the first output")
    match node.op_type:
        case "QuantizeLinear" | "DequantizeLinear":
            zero_point = constant_of(operand(node, 2))
            is_bias = (source := node.inputs[0]) is not None and source.dtype == ir.DataType.INT32
            return [
                (zero_point is not None and zero_point.any(), "its zero point must be 0; start from the float model"),
                (is_bias, "its biases must be floats; start from the float model"),
            ]
        case "AveragePool" | "LpPool" | "MaxPool":
            return [(max(attribute(node, "dilations", [1])) > 1, "its pools have no dilation"), has_more_outputs]
        case "LayerNormalization":
            return [has_more_outputs]
        case "GridSample":
            return [(rank_of(node.inputs[0]) not in (None, 4), "its input must have four axes")]
        case "LSTM" | "GRU" | "RNN":
            functions = list(attribute(node, "activations", []))
            differ = (
                attribute(node, "direction") == "bidirectional" and functions != functions[: len(functions) // 2] * 2
            )
            is_unusual = attribute(node, "input_forget") or attribute(node, "layout")
            return [
                (differ, "both directions must have the same activations"),
                (is_unusual, "input_forget and layout must be 0"),
            ]
        case "Resize":
            is_plain = attribute(node, "keep_aspect_ratio_policy", "stretch") == "stretch" and not attribute(
                node, "antialias"
            )
            has_grid = attribute(node, "coordinate_transformation_mode", "half_pixel") in _RESIZE_GRIDS
            return [
                (attribute(node, "mode") == "cubic" or not (is_plain and has_grid), "it does not resize in that way")
            ]
        case "ScatterND":
            return [(attribute(node, "reduction", "none") != "none", "it has no reduction")]
        case "TopK":
            count = constant_of(operand(node, 1))
            return [
                (count is not None and count.item() >= _MAX_TOP_K, f"it takes fewer than {_MAX_TOP_K}"),
                (not attribute(node, "sorted", 1), "it must be sorted"),
            ]
    return []

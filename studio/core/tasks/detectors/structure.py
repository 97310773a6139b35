"""What the end of a detector's graph says about its outputs. Only small constants are read, and nothing is run."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
import onnx_ir as ir

from studio.core.jobs import StudioError
from studio.core.model.graphs import subgraphs
from studio.core.passes.matching import sole_consumer
from studio.core.tasks.facts import TRANSPARENT, WEIGHTED, ModelFacts, Output, computing_node, is_last_layer

_MAX_CONSTANT_SIZE = 1 << 21
_MAX_DEPTH = 100
_SOME_PIXELS = 64.0  # stands for a size or an index that is only known when the model runs
_LARGEST_FRACTION = 10.0  # boxes whose magnitude is above it are in pixels
_SELECTING = {"Concat", "Slice", "Split", "Gather", "GatherND", "GatherElements", "Clip", "Min", "Max", "Relu", "Tile"}


def operators(*outputs: Output) -> set[str]:
    """The operators from the last layers with weights on. Quantized ones have their plain names."""
    return {name.removeprefix("QLinear") for output in outputs for name in output.head_operators}


def picks_rows(*outputs: Output) -> bool:
    return bool(operators(*outputs) & {"NonMaxSuppression", "TopK"})


def has_operator(facts: ModelFacts, op_type: str) -> bool:
    return facts.model is not None and any(node.op_type == op_type for node in facts.model.graph)


def last_layers(outputs: Sequence[Output]) -> list[ir.Node]:
    """The last layers with weights, in the order in which their results are joined."""
    found = (node for output in outputs for node in output.head_nodes if is_last_layer(node))
    return list(dict.fromkeys(found))


def result_of(value: ir.Value) -> ir.Value:
    """A layer's output after any bias or scale for each channel, and after its quantization."""
    while node := sole_consumer(value):
        shapes = [numbers.shape for numbers in map(constant, node.inputs) if numbers is not None]
        is_per_channel = node.op_type in ("Add", "Mul") and any(shape[-2:] == (1, 1) for shape in shapes)
        if not (is_per_channel or node.op_type in ("QuantizeLinear", "DequantizeLinear")):
            break
        value = node.outputs[0]
    return value


def kernel_shape(layer: ir.Node) -> tuple[object, ...]:
    """The shape of a convolution's weights: its output channels come first."""
    position = 3 if layer.op_type == "QLinearConv" else 1
    *_, weights = _same_values(layer.inputs[position] if len(layer.inputs) > position else None)
    tensor = ir.convenience.get_const_tensor(weights) if weights else None
    return tuple(tensor.shape.numpy()) if tensor is not None and layer.op_type.endswith("Conv") else ()


def layer_widths(*outputs: Output) -> set[object]:
    return {shape[0] for layer in last_layers(outputs) if (shape := kernel_shape(layer))}


def is_transposed(output: Output) -> bool:
    """Whether a map was turned from the channels first, as convolutions give it, to the channels last."""
    nodes = [node for value in _same_values(output.value) if value and (node := value.producer())]
    return any(node.op_type == "Transpose" for node in nodes)


def is_whole(output: Output) -> bool:
    """Whether it holds integers, though perhaps as floats."""
    for value in _same_values(output.value, {"Pad", "Slice", "Expand"}):
        if value and value.dtype in (ir.DataType.INT32, ir.DataType.INT64):
            return True
    return output.dtype in ("int32", "int64")


def leading_operator(output: Output) -> str:
    """The operator that computes the first column, apart from selecting, clipping and scaling."""
    node = output.last_node
    for _ in range(_MAX_DEPTH):
        if node is None or not node.inputs:
            break
        variables = [value for value in node.inputs if constant(value) is None]
        if node.op_type in _SELECTING:
            node = computing_node(node.inputs[0])
        elif node.op_type in ("Mul", "Div") and len(variables) == 1:
            node = computing_node(variables[0])
        else:
            return node.op_type
    return ""


def is_normalized(boxes: Output, stated: bool | None) -> bool:
    """Whether the boxes are fractions of the input's size, and not pixels."""
    return stated if stated is not None else boxes.value is not None and magnitude(boxes.value) < _LARGEST_FRACTION


def magnitude(value: ir.Value | None) -> float:
    """Roughly the largest number in the first column, worked out from the constants on the way, with logits of 0."""
    known: dict[ir.Node, float] = {}

    def of(value: ir.Value | None, depth: int, is_factor: bool = False) -> float:
        if (numbers := constant(value)) is not None:
            numbers = np.abs(numbers[np.isfinite(numbers) & (numbers != 0)])
            return float(numbers[0] if is_factor else numbers.max()) if numbers.size else 0.0
        if (node := computing_node(value)) is None or depth > _MAX_DEPTH:
            return 1.0
        if node not in known:
            known[node] = computed(node, depth + 1)
        return known[node]

    def computed(node: ir.Node, depth: int) -> float:
        first, second, third = (*node.inputs, None, None, None)[:3]
        if node.op_type in ("QLinearMul", "QLinearAdd") and node.inputs[6:]:
            return 128 * of(node.inputs[6], depth)  # the scale of its result
        first = third if node.op_type == "QLinearConcat" else first
        match node.op_type.removeprefix("QLinear"):
            case "Sigmoid" | "Softmax":
                return 0.5
            case "Mul":
                return of(first, depth, True) * of(second, depth, True)
            case "Div":
                return of(first, depth) / (of(second, depth, True) or 1)
            case "Pow":
                return math.pow(min(of(first, depth), 1e6), min(of(second, depth), 4))
            case "Add" | "Sub":
                return max(of(first, depth), of(second, depth))
            case "Where":
                return max(of(second, depth), of(third, depth))
            case "ScatterND":
                return max(of(first, depth), of(third, depth))
            case "Range":
                return of(second, depth)
            case "ConstantOfShape":
                filling = node.attributes.get_tensor("value")
                return abs(float(filling.numpy().item())) if filling is not None else 0.0
        if node.op_type in ("Shape", "ArgMax") or any(subgraphs(node)):
            return _SOME_PIXELS
        return 1.0 if node.op_type in WEIGHTED or node.op_type == "Exp" else of(first, depth)

    return of(value, 0)


def yolo_anchors(output: Output, size: tuple[int, int] | None) -> tuple[float, ...] | None:
    """The anchors in YOLOv5's decoding, which multiplies them by a squared sigmoid."""
    levels = []
    for node in output.head_nodes:
        for squared, factor in (node.inputs, node.inputs[::-1]) if node.op_type == "Mul" and node.inputs[1:] else ():
            *_, unexpanded = _same_values(factor, {"Expand"})
            numbers = constant(factor) if constant(factor) is not None else constant(unexpanded)
            if numbers is not None and numbers.shape[-1:] == (2,) and _is_square(computing_node(squared)):
                pairs = numbers.reshape(-1, 2) * magnitude(squared)
                levels.append(pairs[np.sort(np.unique(pairs, axis=0, return_index=True)[1])])
    if len({len(level) for level in levels}) != 1 or len(levels[0]) > 8:
        return None
    anchors = np.array(sorted(levels, key=np.mean))
    if anchors.max() < 4 and size:  # the division by the input's size was folded into them
        anchors = anchors * size[::-1]
    return tuple(anchors.astype(float).round(4).ravel().tolist())


def constant(value: ir.Value | None) -> np.ndarray | None:
    """The real numbers of a small constant, which may be quantized."""
    chain = list(_same_values(value))
    tensor = ir.convenience.get_const_tensor(chain[-1]) if chain[-1] else None
    if tensor is None or tensor.size > _MAX_CONSTANT_SIZE:
        return None
    with suppress(StudioError, OSError, TypeError, ValueError):  # a weight file may be missing
        numbers = tensor.numpy().astype(np.float32)
        node = chain[-2].producer() if len(chain) > 1 and chain[-2] else None
        if node and node.op_type == "DequantizeLinear":
            scale, zero = map(constant, (*node.inputs, None)[1:3])
            numbers = (numbers - (0 if zero is None else zero.mean())) * (1 if scale is None else scale.mean())
        return numbers
    return None


def _is_square(node: ir.Node | None) -> bool:
    if node is None or node.op_type != "Mul":
        return node is not None and node.op_type == "Pow"
    return len({computing_node(value) for value in node.inputs}) == 1


def _same_values(value: ir.Value | None, also: set[str] | None = None) -> Iterator[ir.Value | None]:
    """The value, and those that it was reshaped, cast or quantized from."""
    for _ in range(_MAX_DEPTH):
        yield value
        node = value.producer() if value else None
        if node is None or not node.inputs or not (node.op_type in TRANSPARENT or node.op_type in (also or ())):
            return
        value = node.inputs[0]

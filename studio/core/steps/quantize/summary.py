"""Says what was really quantized."""

import math
from collections import Counter
from dataclasses import dataclass, field

import onnx_ir as ir

from studio.core.jobs import StudioError
from studio.core.model import all_nodes
from studio.core.model.formatting import plural
from studio.core.passes.matching import is_constant, operands, static_shape
from studio.core.steps.base import Change
from studio.core.steps.quantize.layers import find_layers
from studio.core.steps.quantize.quantizer import Result
from studio.core.steps.quantize.runtimes import FLOAT, Precision


@dataclass(frozen=True)
class QuantizedLayer:
    name: str  # of its node's output
    node: str
    operator: str
    result: str  # the tensor after its activation
    precision: Precision


@dataclass(frozen=True)
class Quantized(Change):
    layers: list[QuantizedLayer] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    weight_share: float = 0.0  # of all the model's float numbers, that are integers now
    work_share: float = 0.0  # of its multiply-adds, that are done on integers


def summarize(model: ir.Model, result: Result, notes: list[str]) -> Quantized:
    """`model` is the float one. Raises `StudioError` if nothing was quantized."""
    layers = {layer: result.plan.get(name, FLOAT) for layer, name in zip(find_layers(model), result.names, strict=True)}
    if all(precision == FLOAT for precision in layers.values()):
        raise StudioError(
            "Every layer would stay in float.",
            "Allow a larger loss, keep fewer layers in float, or give samples in which the model finds something.",
        )
    constants = {each for node in all_nodes(model) for each in operands(node) if is_constant(each)}
    rounded = {layer.node.inputs[at] for layer, each in layers.items() if each.weights for at in layer.weight_slots}
    sizes = {each: math.prod(static_shape(each) or (0,)) for each in constants if each.dtype == ir.DataType.FLOAT}
    weight_share = sum(size for each, size in sizes.items() if each in rounded) / max(sum(sizes.values()), 1)
    on_integers = sum(work.macs for name, work in result.work.items() if result.plan.get(name, FLOAT).activations)
    work_share = on_integers / max(sum(work.macs for work in result.work.values()), 1)
    counts = Counter(map(str, layers.values())).most_common()
    breakdown = "; ".join(f"{count if len(counts) > 1 else 'all'} in {label}" for label, count in counts)
    described = [
        QuantizedLayer(each.name, each.node.name or each.name, each.node.op_type, each.result.name or "", precision)
        for each, precision in layers.items()
    ]
    shares = f"{_percent(weight_share)} of the weights, and {_percent(work_share)} of the work, are now in integers."
    summary = f"Quantized {plural(len(layers), 'layer')}: {breakdown}"
    return Quantized(
        summary, layers=described, notes=[shares, *notes], weight_share=weight_share, work_share=work_share
    )


def _percent(share: float) -> str:
    """Rounded down, so that 100% means all."""
    return f"{math.floor(share * 1000) / 10:g}%"

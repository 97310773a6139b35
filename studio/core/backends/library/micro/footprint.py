"""How much flash and RAM a model needs, layer by layer, and whether a board has that."""

import itertools
import math
from dataclasses import dataclass

import onnx_ir as ir

from studio.core.backends.library.micro.arena import plan_arena
from studio.core.backends.library.micro.lowering import IntegerModel
from studio.core.devices.microcontrollers import Board
from studio.core.jobs import StudioError
from studio.core.model import real_inputs
from studio.core.model.formatting import size_text
from studio.core.model.subgraphs import first_output_name
from studio.core.passes.matching import is_constant, is_op, operands, static_shape

_CODE_BYTES, _GENERAL_CODE_BYTES = 800, 1500  # of a typical layer
_CHANNEL_BYTES = 12  # of a quantized layer's bias and factor
_SHARE_MEMORY = {
    "Clip", "DequantizeLinear", "Flatten", "HardSwish", "Identity", "LeakyRelu", "QuantizeLinear", "Relu", "Reshape",
    "BatchNormalization", "Sigmoid", "Squeeze", "Transpose", "Unsqueeze",
}  # fmt: skip


@dataclass(frozen=True)
class Need:
    node: str
    flash_bytes: int
    ram_bytes: int  # of all that is alive while it runs


@dataclass(frozen=True)
class Footprint:
    needs: list[Need]
    flash_bytes: int
    ram_bytes: int
    in_integers: bool

    def refusal(self, board: Board) -> StudioError | None:
        quantize = "" if self.in_integers else "Choose the precision 8 bits (--quant_bit 8bit). "
        if self.ram_bytes > board.ram_bytes and self.needs:
            peak = max(self.needs, key=lambda need: need.ram_bytes)
            return StudioError(
                f"The layer {peak.node} does not fit: with it the model needs {size_text(self.ram_bytes)} of RAM, "
                f"and the {board.title} has {size_text(board.ram_bytes)}.",
                f"{quantize}A smaller input, or a board with more RAM, would help.",
            )
        if self.flash_bytes > board.flash_bytes and self.needs:
            totals = itertools.accumulate(need.flash_bytes for need in self.needs)
            late = (need for need, total in zip(self.needs, totals, strict=True) if total > board.flash_bytes)
            first = next(late, self.needs[-1])
            return StudioError(
                f"The layer {first.node} does not fit: the {board.title}'s {size_text(board.flash_bytes)} of flash "
                f"are full there, and the model needs {size_text(self.flash_bytes)}.",
                f"{quantize}A smaller model, or a board with more flash, would help.",
            )
        return None


def usage_text(used: int, there: int | None) -> str:
    return f"{size_text(used)} of {size_text(there)}" if there else size_text(used)


def exact_footprint(model: IntegerModel) -> Footprint:
    """Exact, but for the size of the code."""
    arena = plan_arena(model)
    needs = [
        Need(layer.node, _CODE_BYTES + sum(array.nbytes for array in layer.arrays), used)
        for layer, used in zip(model.layers, arena.used, strict=True)
    ]
    return Footprint(needs, sum(need.flash_bytes for need in needs), arena.size, True)


def estimated_footprint(model: ir.Model, in_integers: bool) -> Footprint:
    """From the shapes alone, as the model is or as it will be once it has been quantized to 8 bits."""

    def size(value: ir.Value) -> int:
        is_narrowed = in_integers and not value.is_graph_input()
        stored = value.dtype and not is_op(next(iter(value.consumers()), None), "QuantizeLinear")
        return math.prod(static_shape(value) or (0,)) * (
            int(value.dtype.itemsize) if value.dtype and stored and not is_narrowed else 1
        )

    nodes, owners = list(model.graph), {value: value for value in real_inputs(model)}
    lives = {value: [0, 0] for value in owners}
    for at, node in enumerate(nodes):
        read = [owners[value] for value in operands(node) if value in owners]
        for value in node.outputs if read else ():
            owners[value] = read[0] if node.op_type in _SHARE_MEMORY and not read[0].is_graph_input() else value
            lives.setdefault(owners[value], [at, at])[1] = len(nodes) if value.is_graph_output() else at
        for owner in read:
            lives[owner][1] = max(lives[owner][1], at)
    needs, flash, counted = [], 0, set[ir.Value]()
    for at, node in enumerate(nodes):
        constants = {value for value in operands(node) if is_constant(value)} - counted
        counted |= constants
        flash += sum(
            size(value) * (_CHANNEL_BYTES if in_integers and len(value.shape or ()) == 1 else 1) for value in constants
        )
        if node.op_type not in _SHARE_MEMORY and node.outputs[0] in owners:
            ram = sum(size(value) for value, (first, last) in lives.items() if first <= at <= last)
            code = _CODE_BYTES if in_integers else _GENERAL_CODE_BYTES
            needs.append(Need(node.name or first_output_name(node), flash + code, ram))
            flash = 0
    peak = max((need.ram_bytes for need in needs), default=0)
    return Footprint(needs, flash + sum(need.flash_bytes for need in needs), peak, in_integers)

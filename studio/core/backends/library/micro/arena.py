"""Packs an integer model's tensors into as little memory as it can. A microcontroller has no cache to care for."""

from dataclasses import dataclass

from studio.core.backends.library.micro.layers import Block
from studio.core.backends.library.micro.lowering import IntegerModel
from studio.core.backends.library.micro.packing import OVERRUN

ALIGNMENT = 16


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


@dataclass(frozen=True)
class Arena:
    offsets: dict[Block, int]
    size: int
    used: list[int]  # the bytes that are alive during each layer


@dataclass(eq=False)
class _Slot:
    """Memory for a block, and for the results that are written over it."""

    first: int
    last: int
    size: int
    offset: int = 0


def plan_arena(model: IntegerModel) -> Arena:
    """The largest slots are placed first, each as low as it fits."""
    steps = [[block for _, block in model.inputs], *(each.blocks for each in model.layers)]
    steps.append([block for _, block in model.outputs])
    last_use, slots = {block: at for at, blocks in enumerate(steps) for block in blocks}, dict[Block, _Slot]()
    for at, blocks in enumerate(steps):
        layer = model.layers[at - 1] if 0 < at <= len(model.layers) else None
        for block in (block for block in blocks if block.data is None and block not in slots):
            under = slots.get(layer.inputs[0]) if layer and layer.in_place and block is layer.output else None
            slot = slots[block] = under if under and under.last == at else _Slot(at, at, 0)
            slot.last, slot.size = last_use[block], max(slot.size, aligned(block.size))
    placed: list[_Slot] = []
    for slot in sorted(dict.fromkeys(slots.values()), key=lambda slot: -slot.size):
        for other in sorted(placed, key=lambda other: other.offset):
            if other.first <= slot.last and slot.first <= other.last and other.offset < slot.offset + slot.size:
                slot.offset = max(slot.offset, other.offset + other.size)
        placed.append(slot)
    used = [sum(slot.size for slot in placed if slot.first <= at + 1 <= slot.last) for at in range(len(model.layers))]
    size = max((slot.offset + slot.size for slot in placed), default=0) + OVERRUN
    return Arena({block: slot.offset for block, slot in slots.items()}, size, used)

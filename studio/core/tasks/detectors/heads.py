"""Outputs that are maps over a detector's grids, sorted into levels."""

from collections.abc import Sequence
from dataclasses import dataclass

import onnx_ir as ir

from studio.core.data.task_spec import TaskSpec
from studio.core.tasks.detectors.base import Decoding, Size
from studio.core.tasks.detectors.grids import stride_of
from studio.core.tasks.detectors.structure import is_transposed
from studio.core.tasks.facts import ModelFacts, Output


@dataclass(frozen=True)
class Heads:
    levels: dict[int, list[Output]]  # by stride, the finest first; each has the same widths in the same order
    widths: list[int]
    prototypes: Output | None
    mask_width: int

    @property
    def maps(self) -> list[Output]:
        return [output for level in self.levels.values() for output in level]


def has_channels_last(maps: Sequence[Output], spec: TaskSpec, facts: ModelFacts) -> bool:
    """Told by a map that is a grid in only one layout, or else by the graph."""
    for output in maps:
        if facts.image_size and len(output.shape) == 4:
            first, last = (stride_of(grid, facts.image_size) for grid in (output.shape[2:], output.shape[1:3]))
            if bool(first) != bool(last):
                return bool(last)
    if maps and maps[0].value is not None:
        return is_transposed(maps[0])
    return bool(facts.image and facts.image.layout == "NHWC") if spec.channels_last is None else spec.channels_last


def channels_of(output: Output, channels_last: bool | None) -> int:
    """Five axes are YOLOv5's: batch, anchors, height, width, columns."""
    if len(output.shape) == 5:
        return (output.shape[1] or 0) * (output.shape[4] or 0)
    return output.shape[3 if channels_last else 1] or 0


def sort_heads(outputs: Sequence[Output], size: Size | None, channels_last: bool | None) -> Heads | None:
    """None unless every output is a map over a grid, and all grids have the same maps."""
    levels: dict[int, list[Output]] = {}
    for output in outputs:
        grid = output.shape[1:3] if channels_last and len(output.shape) == 4 else output.shape[2:4]
        if not (size and len(output.shape) in (4, 5) and output.is_real and (stride := stride_of(grid, size))):
            return None
        levels.setdefault(stride, []).append(output)
    if not levels:
        return None

    def widths_at(stride: int) -> list[int]:
        return [channels_of(output, channels_last) for output in levels[stride]]

    strides, widths, prototypes = sorted(levels), widths_at(max(levels)), None
    if len(levels[strides[0]]) == 1 and widths_at(strides[0]) != widths:
        prototypes = levels[strides.pop(0)][0]
    if 0 in widths or any(sorted(widths_at(stride)) != sorted(widths) for stride in strides):
        return None
    ordered = {}
    for stride in strides:  # converters shuffle outputs
        left = dict(enumerate(widths_at(stride)))
        ordered[stride] = [levels[stride][position] for position in take_positions(left, widths)]
    return Heads(ordered, widths, prototypes, channels_of(prototypes, channels_last) if prototypes else 0)


def take_positions(left: dict[int, int], wanted: Sequence[int]) -> list[int]:
    """Remove from `left` the first position with each wanted width, where there is one."""
    taken = []
    for width in wanted:
        if (position := next((at for at in left if left[at] == width), None)) is not None:
            taken.append(position)
            del left[position]
    return taken


def read_map(d: Decoding, output: Output) -> ir.Value:
    """As batch x cells x channels."""
    value, channels = d.read(output), channels_of(output, d.spec.channels_last)
    if len(output.shape) == 5:
        return d.reshape(d.op("Transpose", value, perm=[0, 2, 3, 1, 4]), -1, channels)
    if d.spec.channels_last:
        return d.reshape(value, -1, channels)
    return d.op("Transpose", d.reshape(value, channels, -1), perm=[0, 2, 1])


def read_levels(d: Decoding, heads: Heads, position: int) -> ir.Value:
    """One map of every level, as batch x cells x channels."""
    return d.concat([read_map(d, level[position]) for level in heads.levels.values()], 1)


def read_prototypes(d: Decoding, output: Output) -> ir.Value:
    return d.op("Transpose", d.read(output), perm=[0, 3, 1, 2]) if d.spec.channels_last else d.read(output)

"""Equalizes channels: rescales those of an activation so that one 8-bit range suits them all.

The layers on both sides take the scales into their weights. Where an activation function stands between, a Mul does
the rest. A transformer's outliers are moved into its weights in the same way (SmoothQuant).
"""

from collections.abc import Collection, Iterable, Iterator

import onnx_ir as ir

from studio.core.jobs import report
from studio.core.model.channel_scales import ChannelScales
from studio.core.passes.rewriter import rewriting
from studio.core.runtime import OnnxEngine
from studio.core.steps.quantize.activations import activation_of
from studio.core.steps.quantize.calibration import Calibrator, saturation_of
from studio.core.steps.quantize.channel_groups import (
    ChannelGroup,
    group_after_gate,
    group_around,
    group_before_readers,
    rescale,
)
from studio.core.steps.quantize.noise import NoiseModel
from studio.core.steps.quantize.placement import Placement, Placer

_MAX_SAMPLES = 64
# The noise that equalizing must remove, as a share of the next layers' variance.
_MIN_GAIN, _MIN_GAIN_PER_MUL = 2e-5, 2e-4


def equalize(placer: Placer, calibrator: Calibrator, untouched: Collection[ir.Node]) -> set[str]:
    """Rewrite the placer's model, which keeps its results and the weights of the nodes `untouched`.

    Return the layers' results that are better left in float from now on.
    """
    exact = _equalize(placer, _groups(placer, placer.everything()), calibrator, untouched)
    if placer.runtime.equalizes_gates:
        readers = {layer.input: layer for layer in placer.layers}.values()
        _equalize(placer, filter(None, map(group_after_gate, readers)), calibrator, untouched)
    return exact


def _equalize(
    placer: Placer, candidates: Iterable[ChannelGroup], calibrator: Calibrator, untouched: Collection[ir.Node]
) -> set[str]:
    model, runtime, placement = placer.model, placer.runtime, placer.everything()
    groups = [
        group for group in candidates if not any(layer.node in untouched for layer in (*group.readers, *group.writers))
    ]
    if not groups:
        return set()
    axes = {value: axis for group in groups for value, axis in _observed(group).items()}
    # Half of the samples, so that the other half shows calibration how far new inputs exceed these ranges.
    channels = calibrator.channels(model, axes, calibrator.samples[::2].spread(_MAX_SAMPLES))
    report("Equalizing channels")
    groups = [group for group in groups if _observed(group).keys() <= channels.keys()]
    with OnnxEngine(model, "the model") as engine:
        bounds = {value: saturation_of(value, engine) for value in placement.bits}
    noise, chosen = NoiseModel(runtime, groups, channels, bounds), []
    for group in groups:
        scales, gain = noise.best_scales(group)
        if gain > _MIN_GAIN + group.multiplications * _MIN_GAIN_PER_MUL:
            chosen.append((group, scales))
    exact = set() if runtime.needs_integer_results else _before_activations(placer, [group for group, _ in chosen])
    with rewriting(model) as rewriter:
        for group, scales in chosen:
            if exact.isdisjoint(group.axes):
                nearest = ChannelScales.nearest(scales, -1)
                is_integer_factor = runtime.equalizes_gates and (group.exits or group.gates)
                rescale(rewriter, group, nearest.in_8_bits(bool(group.gates)) if is_integer_factor else nearest)
    return {value.name or "" for value in exact}


def _groups(placer: Placer, placement: Placement) -> Iterator[ChannelGroup]:
    """Disjoint groups, each with a tensor that is to be an integer."""
    taken = set[ir.Value]()
    for seed, axis, count in _seeds(placer):
        if seed in taken or seed not in placement.bits:
            continue
        group = group_around(seed, axis, count, placer.runtime.equalizes_gates)
        if seed not in placement.results and (group.multiplications > 1 or not taken.isdisjoint(group.axes)):
            group = group_before_readers(group, seed)
        # A Mul cannot give back what an earlier rounding has lost.
        is_useful = placement.results.isdisjoint(group.entries) and taken.isdisjoint(group.axes)
        is_gated = placer.runtime.equalizes_gates and group.multiplies_only_gates
        if is_useful and (placer.runtime.multiplies or is_gated or not group.multiplications):
            taken.update(group.axes)
            yield group


def _seeds(placer: Placer) -> Iterator[tuple[ir.Value, int, int]]:
    """Each layer's input and result, with its channel axis and their number."""
    for layer in placer.layers:
        if layer.input and (axis := layer.feature_axis):
            yield layer.input, axis, layer.weight_shape[1 - layer.channel_axis] * layer.groups
            yield layer.result, axis, layer.weight_shape[layer.channel_axis]


def _observed(group: ChannelGroup) -> dict[ir.Value, int]:
    """The tensors whose statistics tell how much the group's noise matters."""
    return group.axes | {layer.node.outputs[0]: layer.result_axis for layer in group.readers}


def _before_activations(placer: Placer, chosen: list[ChannelGroup]) -> set[ir.Value]:
    """Rounding before an activation buys a lookup table, which a Mul on either side would take away again."""
    multiplied = {value for group in chosen for value in (*group.entries, *group.exits)}
    activations = (activation_of(layer.result) for layer in placer.layers)
    return {each.input for each in activations if each and {each.input, each.output} & multiplied}

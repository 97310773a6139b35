"""Tells a layer that computes something else from one that merely lost precision."""

from contextlib import suppress

import numpy as np

from studio.core.compare.differences import Change, find_changes
from studio.core.compare.layerwise.runner import LayerwiseRun
from studio.core.compare.metrics import FAR_OFF, diff_stats
from studio.core.compare.result import Row
from studio.core.jobs import StudioError
from studio.core.runtime.engine import Arrays, Engine


def find_changed_layer(run: LayerwiseRun) -> Row | None:
    """The first layer with another operator or attribute that, by itself, makes other values of the same input."""
    rows = {row.a: row for row in run.layers}
    changes = [
        each
        for each in find_changes(run.pairing)
        if each.paired_at in rows and rows[each.paired_at].status != "same" and _can_be_run_alike(each)
    ]
    with suppress(StudioError):
        inputs_a = _inputs(run.a, run.feeds_a, [name for each in changes for name in each.a.inputs])
        inputs_b = _inputs(run.b, run.feeds_b, [name for each in changes for name in each.b.inputs])
        for change in changes:
            if _computes_otherwise(run, change, inputs_a, inputs_b):
                row = rows[change.paired_at]
                row.status, row.changed = "causes", True
                row.reason = change.reason if change.a.name == row.a else f"it comes after {change}"
                return row
    return None


def _can_be_run_alike(change: Change) -> bool:
    """An integer operator stands for a float one together with its rounding."""
    is_integer = any(layer.step or layer.operator.endswith(("Integer", "NBits")) for layer in (change.a, change.b))
    return not is_integer and len(change.a.inputs) == len(change.b.inputs)


def _inputs(engine: Engine, feeds: Arrays, names: list[str]) -> Arrays:
    inner = [name for name in dict.fromkeys(names) if name not in feeds]
    return feeds | dict(engine.trace(feeds, inner)) if inner else feeds


def _computes_otherwise(run: LayerwiseRun, change: Change, inputs_a: Arrays, inputs_b: Arrays) -> bool:
    mine, theirs = dict(run.feeds_a), dict(run.feeds_b)
    for name, other in zip(change.a.inputs, change.b.inputs, strict=True):
        first, second = inputs_a[name], inputs_b[other]
        if first.shape != second.shape or not diff_stats(first, second).relative < 2 * FAR_OFF:
            return False  # they do not stand in the same place after all
        mine[name], theirs[other] = second.astype(first.dtype), second
    expected, got = run.a.run_from(change.a.name, mine), run.b.run_from(change.b.name, theirs)
    if expected is None or got is None or np.shape(expected) != np.shape(got):
        return False
    weights = [row.relative for row in run.parameters if row.layer in (change.a.name, change.paired_at)]
    if (change.a.weighted or change.b.weighted) and not weights:
        return False
    stats = diff_stats(expected, got)
    return stats.relative > 10 * run.criteria.tolerance.rounding(stats.dtype) + 10 * max(weights, default=0)

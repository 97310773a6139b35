"""Finds a difference between two ONNX graphs that the test data did not exercise.

Wherever the two are written differently and yet agreed, that stretch is run by itself on noise at several scales. If
the two sides then differ, only the data hid it.
"""

import math

import numpy as np
import onnx_ir as ir

from studio.core.compare.inputs.variants import perturbed
from studio.core.compare.layerwise.root_cause import written_difference
from studio.core.compare.layerwise.runner import LayerwiseRun
from studio.core.compare.metrics import NOISE_FACTOR, diff_stats, is_sigmoid_rounding
from studio.core.compare.pairing.layouts import from_layout, to_layout
from studio.core.compare.result import Row
from studio.core.compare.structure import Structure, body_difference
from studio.core.jobs import StudioError, report
from studio.core.runtime.engine import Arrays
from studio.core.runtime.ort.layers import OnnxModelEngine

_SCALES = (1.0, 100.0, 1e4, 1e-3)
_SIZES_AND_SCALES = 8  # a float tensor of so few values may steer a Resize or a Range, and keeps its real ones
# Their constants say where values go. Equal results show that two ways of writing them mean the same.
_MOVES_DATA = {"Reshape", "Slice", "Expand", "Squeeze", "Unsqueeze", "Split", "Resize", "Pad", "Tile"}


def find_unreached(run: LayerwiseRun, a: OnnxModelEngine, b: OnnxModelEngine) -> Row | None:
    """The first such layer, with the difference as its reason. Call it once all layers have agreed."""
    structures = Structure(a.model), Structure(b.model)
    differing = {row.layer: row.reason for row in run.parameters if row.status != "same"}
    suspects = []
    for row in run.layers:
        mine, theirs = _node(a, row.a), _node(b, row.b)
        if inner := _inner_difference(a, mine, b, theirs):
            return _marked(row, inner)
        is_aligned = tuple(map(run.pairing.a.partner.get, run.pairing.a.layers[row.a].inputs)) == tuple(
            run.pairing.b.layers[row.b].inputs
        )
        is_alike = structures[0].local(mine, a.graph.varying) == structures[1].local(theirs, b.graph.varying)
        is_same_operation = is_aligned and mine.op_type == theirs.op_type and row.status == "same"
        if is_same_operation and row.a in differing and mine.op_type not in _MOVES_DATA and _inputs_agree(run, row):
            return _marked(row, differing[row.a])
        if not (is_aligned and is_alike) and row.status == "same":
            suspects.append(row)
    probe = _Probe(run, suspects)
    for index, row in enumerate(suspects):
        report("Trying the layers that are written differently", index / len(suspects))
        if probe.differs(row):
            return _marked(row, written_difference(row, run))
    return None


def _node(engine: OnnxModelEngine, name: str) -> ir.Node:
    node = engine.graph.values[name].producer()
    assert node
    return node


def _inner_difference(a: OnnxModelEngine, mine: ir.Node, b: OnnxModelEngine, theirs: ir.Node) -> str:
    """Which branch ran, and on what values, cannot be seen from outside, so no difference in a body counts as tried."""
    if mine.op_type != theirs.op_type or mine.op_type not in ("If", "Loop", "Scan"):
        return ""
    return body_difference(Structure(a.model, True), mine, Structure(b.model, True), theirs)


def _inputs_agree(run: LayerwiseRun, row: Row) -> bool:
    sources = run.pairing.a.layers[row.a].inputs
    return all(each.status == "same" and each.axes is None for each in run.layers if each.a in sources)


def _marked(row: Row, reason: str) -> Row:
    row.changed, row.reason = True, reason
    return row


class _Probe:
    def __init__(self, run: LayerwiseRun, rows: list[Row]) -> None:
        self._run, self._rows = run, {row.a: row for row in run.layers}
        sources = [name for row in rows for name in run.pairing.a.frontier(row.a)[0]]
        real = [name for name in dict.fromkeys(sources) if name in self._rows and not self._takes_noise(name)]
        self._real: Arrays = dict(run.a.trace(run.feeds_a, real)) if real else {}

    def differs(self, row: Row) -> bool:
        run = self._run
        sources = run.pairing.a.frontier(row.a)[0]
        if {run.pairing.a.partner[name] for name in sources} != set(run.pairing.b.frontier(row.b)[0]):
            return False  # one side reads from further back, so the stretch has no common inputs
        if not all(name in self._rows and self._rows[name].status == "same" for name in sources):
            return False
        for seed, scale in enumerate(_SCALES):
            mine, theirs = self._values(sources, scale, np.random.default_rng(seed))
            try:
                expected = run.a.run_from(row.a, mine)
            except StudioError:
                continue
            if expected is not None and self._mismatch(row, expected, mine, theirs):
                return True
        return False

    def _takes_noise(self, name: str) -> bool:
        row = self._rows[name]
        return row.stats is not None and row.stats.dtype == "float32" and row.stats.count > _SIZES_AND_SCALES

    def _values(self, sources: list[str], scale: float, rng: np.random.Generator) -> tuple[Arrays, Arrays]:
        """Each side's feeds, with noise in place of the stretch's inputs."""
        run = self._run
        mine, theirs = dict(run.feeds_a), dict(run.feeds_b)
        for name, feed in run.feeds_a.items():
            other = run.pairing.a.partner.get(name, "")
            if (
                feed.dtype == np.float32
                and feed.size > _SIZES_AND_SCALES
                and np.array_equal(feed, theirs.get(other, 0))
            ):
                mine[name] = theirs[other] = rng.standard_normal(feed.shape, np.float32) * np.float32(scale)
        for row in map(self._rows.__getitem__, sources):
            assert row.shape_a is not None and row.shape_b is not None
            if row.a in self._real:
                mine[row.a] = self._real[row.a]
            else:
                mine[row.a] = rng.standard_normal(row.shape_a, np.float32) * np.float32(scale)
            theirs[row.b] = np.ascontiguousarray(from_layout(mine[row.a], row.axes, row.shape_b)).reshape(row.shape_b)
        return mine, theirs

    def _mismatch(self, row: Row, expected: np.ndarray, mine: Arrays, theirs: Arrays) -> bool:
        run = self._run
        try:
            got = run.b.run_from(row.b, theirs)
        except StudioError:
            return True
        aligned = None if got is None else to_layout(got, row.axes, expected.shape)
        if aligned is None:
            return got is not None
        stats = diff_stats(expected, aligned)
        if stats.nans_a or stats.infinities_a or run.criteria.tolerance.allows(stats):
            return False
        if is_sigmoid_rounding(stats) and (run.pairing.a.is_sigmoid(row.a) or run.pairing.b.is_sigmoid(row.b)):
            return False
        again = run.a.run_from(row.a, perturbed(mine, 1e-6))
        noise = (
            diff_stats(expected, again).relative if again is not None and again.shape == expected.shape else math.inf
        )
        return stats.relative > NOISE_FACTOR * noise

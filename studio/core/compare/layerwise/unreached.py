"""Finds a difference between two ONNX graphs that the test data did not exercise.

Wherever the two are written differently and yet agreed, that stretch or body is run by itself, on other values. If the
two sides then differ, only the data hid it.
"""

from contextlib import closing

import numpy as np
import onnx_ir as ir

from studio.core.compare.layerwise.bodies import BodyPair, node_of, paired_bodies, taken_body
from studio.core.compare.layerwise.probe import Probe
from studio.core.compare.layerwise.root_cause import find_root_cause, written_difference
from studio.core.compare.layerwise.runner import LayerwiseRun
from studio.core.compare.metrics import diff_stats
from studio.core.compare.result import Row
from studio.core.compare.structure import Structure, body_difference
from studio.core.jobs import StudioError, log, report
from studio.core.runtime.ort.layers import OnnxModelEngine

# Their constants and attributes say where values go. Equal results show that two ways of writing them mean the same.
_MOVES_DATA = {"Reshape", "Flatten", "Expand", "Squeeze", "Unsqueeze", "Split", "Resize", "Pad", "Tile", "Identity"}
_MOVES_DATA |= {"Transpose", "Concat", "Gather", "Shape", "Cast", "Slice"}
_MAX_TURNS = 2000
_NO_END = 2**31 - 1  # of a Slice that goes to the end


def find_unreached(run: LayerwiseRun) -> Row | None:
    """The first such layer, with the difference as its reason. Call it once all layers have agreed."""
    a, b = run.a, run.b
    if not (isinstance(a, OnnxModelEngine) and isinstance(b, OnnxModelEngine)):
        return None
    structures = Structure(a.model), Structure(b.model)
    differing = {row.layer: row.reason for row in run.parameters if row.status != "same"}
    statuses = {row.a: row.status == "same" and row.axes is None for row in run.layers}
    suspects, rewritten = [], set()
    for row in (row for row in run.layers if row.status == "same"):
        mine, theirs = node_of(a, row.a), node_of(b, row.b)
        if inner := _difference_in_bodies(run, row, a, b):
            return _marked(row, inner)
        inputs = run.pairing.a.layers[row.a].inputs
        is_aligned = _reads(mine, a, run.pairing.a.partner) == _reads(theirs, b, None)
        is_aligned = is_aligned and all(statuses.get(name, True) for name in inputs)
        if is_aligned and structures[0].local(mine, a.graph.varying) == structures[1].local(theirs, b.graph.varying):
            if row.a in differing and not paired_bodies(run, row):
                return _marked(row, differing[row.a])
            continue
        if is_aligned and mine.op_type == theirs.op_type and row.a in differing and _constants_matter(run, row):
            return _marked(row, differing[row.a])
        suspects.append(row)
        first, second = run.pairing.a.layers[row.a], run.pairing.b.layers[row.b]
        is_set_alike = (first.operator, first.attributes) == (second.operator, second.attributes)
        if is_aligned and not (
            is_set_alike or {mine.op_type, theirs.op_type} <= _MOVES_DATA or paired_bodies(run, row)
        ):
            rewritten.add(row.a)
    probe = Probe(run, suspects)
    for index, row in enumerate(suspects):
        report("Trying the layers that are written differently", index / len(suspects))
        is_empty = row.stats is not None and not row.stats.count
        # Noise tries no integers, and no ties between the values that a comparison reads.
        is_untried = not probe.can_vary(row) or (row.stats is not None and row.stats.dtype == "bool")
        if (row.a in rewritten and (is_untried or is_empty)) or probe.differs(row):
            return _marked(row, written_difference(row, run))
    return None


def explain_inside(run: LayerwiseRun, row: Row) -> None:
    """Where the root cause is an If, a Loop or a Scan, name the first node that differs in the body that ran."""
    if not paired_bodies(run, row):
        return
    try:
        name = taken_body(run, row)
        found = _difference_by_value(run, row, name)
    except StudioError as error:
        log(f"The body of {row.label} could not be run by itself: {error}")
        return
    row.reason = f"in its {name}, {found}" if found else row.reason


def _reads(node: ir.Node, engine: OnnxModelEngine, partners: dict[str, str] | None) -> list[str | None]:
    """The layers that a node reads, under B's names, each in its place among the constants."""
    names = [value.name or "" if value in engine.graph.varying else "" for value in node.inputs]
    while names and not names[-1]:
        names.pop()
    captured = [x.name or "" for x in engine.graph.reads[node] if x in engine.graph.varying and x not in node.inputs]
    return [partners.get(name) if name and partners is not None else name for name in (*names, *captured)]


def _constants_matter(run: LayerwiseRun, row: Row) -> bool:
    """A Slice that stops at a large index is one that goes to the end only at the sizes that were tried."""
    if row.operator != "Slice" or all(spec.is_static for spec in run.a.inputs):
        return row.operator not in _MOVES_DATA - {"Gather"} and not paired_bodies(run, row)
    ends = [
        next((each.value for each in side.parameters_of(name) if each.role == "input 2"), np.zeros(0))
        for side, name in ((run.a, row.a), (run.b, row.b))
    ]
    mine, theirs = (np.clip(each, -_NO_END, _NO_END) for each in ends)
    return not np.array_equal(mine, theirs)


def _difference_in_bodies(run: LayerwiseRun, row: Row, a: OnnxModelEngine, b: OnnxModelEngine) -> str:
    """Bodies that are written differently must agree by value, whether or not the test data led into them."""
    for name, (mine, theirs) in paired_bodies(run, row).items():
        if found := body_difference(Structure(a.model, True), mine, Structure(b.model, True), theirs):
            try:
                found = _difference_by_value(run, row, name)
            except StudioError as error:  # a branch need not run on values that do not lead into it
                log(f"The {name} of {row.label} could not be run by itself: {error}")
        if found:
            return f"in its {name}, {found}"
    return ""


def _difference_by_value(run: LayerwiseRun, row: Row, name: str) -> str:
    """Raises `StudioError` if a body does not run to its end.

    The layers are compared on the first turn, and on the first one whose results differ.
    """
    with closing(BodyPair(run, row, name)) as pair:
        hidden = _first_difference(pair.compare_layers())
        while not (found := _result_difference(pair, run)) and pair.a.turn < _MAX_TURNS and pair.advance():
            report("Comparing a loop turn by turn")
        if found and pair.a.turn:
            return f"on turn {pair.a.turn + 1}, {_first_difference(pair.compare_layers()) or found}"
        return hidden or found


def _first_difference(inner: LayerwiseRun) -> str:
    if root_cause := find_root_cause(inner, (), True):
        explain_inside(inner, root_cause)
    row = root_cause or find_unreached(inner)
    return f"at {row.label}, {row.reason}" if row else ""


def _result_difference(pair: BodyPair, run: LayerwiseRun) -> str:
    mine, theirs = pair.a.results, pair.b.results
    if len(mine) != len(theirs):
        return "the number of results differs"
    for name, first, second in zip(pair.a.engine.outputs, mine, theirs, strict=True):
        if first.shape != second.shape or not run.criteria.tolerance.allows(diff_stats(first, second)):
            return f"the result {name} differs"
    return ""


def _marked(row: Row, reason: str) -> Row:
    row.changed, row.reason = True, reason
    return row

"""Finds the first layer that causes a mismatch, and the reason."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection

from studio.core.compare.differences import attribute_difference
from studio.core.compare.layerwise.runner import LayerwiseRun
from studio.core.compare.metrics import DRIFT
from studio.core.compare.pairing.layers import Pairing
from studio.core.compare.result import Row
from studio.core.model.specs import format_shape
from studio.core.runtime.engine import INNER_WEIGHT

_IGNORES_SCALE_OR_SHIFT = re.compile(r"softmax|norm|argmax|shape", re.IGNORECASE)
_UNDOES_NOTHING = re.compile(r"concat|sigmoid|logistic", re.IGNORECASE)
_ACTIVATES = re.compile(r"elu|sigmoid|logistic|tanh|swish|silu|mish|clip|softmax|activation", re.IGNORECASE)
_LEAP = 1000  # an error so many times that of the layers before is not merely handed on


def find_root_cause(layerwise: LayerwiseRun, weak_outputs: Collection[str], nan_in_outputs: bool) -> Row | None:
    """Set every row's status and reason, and return the root cause.

    `weak_outputs` could agree whatever came before them.
    """
    rows, pairing = layerwise.layers, layerwise.pairing
    before = _predecessors(rows, pairing)
    _excuse_rearranged(rows, before, pairing, weak_outputs)
    parameters = defaultdict(list)
    for parameter in layerwise.parameters:
        parameters[parameter.layer].append(parameter)
    for row in rows:
        if row.stats and row.stats.has_nan and nan_in_outputs:
            row.status, row.reason = "differs", f"it gives NaN{_where_nan(row)}"
        if row.status == "differs" and any(_explains(earlier, row) for earlier in before[row.a]):
            row.status = "inherits"
        mine, theirs = pairing.a.layers[row.a], pairing.b.layers[row.b]
        is_rewritten = bool(mine.signature and theirs.signature) and mine.signature != theirs.signature
        row.changed = is_rewritten or any(parameter.status != "same" for parameter in parameters[row.a])
        _judge_parameters(row, parameters[row.a], layerwise)
        if row.status in ("causes", "differs") and not row.reason:
            row.reason = _reason(row, parameters[row.a], pairing)
    faults = [row for row in rows if row.status in ("causes", "differs")]
    if layerwise.criteria.tolerance.absolute:  # the user's limits hold for the error that has built up, too
        faults = [row for row in rows if not row.passes]
        for row in faults:
            row.reason = row.reason or "the error that has built up there is over the limit"
    return faults[0] if faults else None


def _explains(earlier: Row, row: Row) -> bool:
    """Rounding that has built up explains neither another shape nor a leap in the error."""
    return not earlier.passes and (earlier.relative > DRIFT or row.relative <= _LEAP * earlier.relative)


def _predecessors(rows: list[Row], pairing: Pairing) -> dict[str, list[Row]]:
    """The nearest compared layers before each, on either side; or the row above, if neither tells its structure."""
    by_a, by_b = {row.a: row for row in rows}, {row.b: row for row in rows}
    if not any(layer.inputs for side in (pairing.a, pairing.b) for layer in side.layers.values()):
        return {row.a: rows[max(index - 1, 0) : index] for index, row in enumerate(rows)}
    found = {}
    for row in rows:
        names = {name for name in pairing.a.frontier(row.a)[0] if name in by_a}
        names |= {by_b[name].a for name in pairing.b.frontier(row.b)[0] if name in by_b}
        found[row.a] = [by_a[name] for name in names]
    return found


def _excuse_rearranged(rows: list[Row], before: dict[str, list[Row]], pairing: Pairing, weak: Collection[str]) -> None:
    """A difference that the next layers undo exactly is another way to write the same model."""
    after = defaultdict(list)
    for row in rows:
        for earlier in before[row.a]:
            after[earlier.a].append(row)

    def undoes(later: Row, row: Row) -> bool:
        if later.status == "rearranged":
            return True
        if (
            not later.passes
            or later.a in weak
            or later.relative > row.relative * (0.01 if later.status == "same" else 0.3)
        ):
            return False
        # An unchanged layer undoes nothing, though it may hide a fault on this one sample.
        has_values = row.stats is not None and not row.stats.discrete
        hides = pairing.are_identical(later.a, later.b) and not _IGNORES_SCALE_OR_SHIFT.search(later.operator)
        return not (has_values and (hides or _UNDOES_NOTHING.search(later.operator)))

    for row in reversed(rows):
        is_inner = row.a not in pairing.a.outputs and row.paired_by != "hand"
        if not row.passes and is_inner and after[row.a] and all(undoes(later, row) for later in after[row.a]):
            row.status, row.reason = "rearranged", "the layers after it make up for the difference"


def _judge_parameters(row: Row, parameters: list[Row], layerwise: LayerwiseRun) -> None:
    """Parameters may differ in a layer that agrees, unless it is the very same layer and the sample missed them."""
    if not row.passes:
        return
    mine, theirs = layerwise.pairing.a.layers[row.a], layerwise.pairing.b.layers[row.b]
    same_inputs = tuple(map(layerwise.pairing.a.partner.get, mine.inputs)) == theirs.inputs
    same_operation = bool(mine.signature) and (mine.operator, mine.attributes) == (theirs.operator, theirs.attributes)
    for parameter in parameters:
        if parameter.status != "differs":
            continue
        is_weight = parameter.operator == "weight" or parameter.operator.startswith(INNER_WEIGHT)
        is_missed = same_inputs and same_operation and is_weight and not layerwise.criteria.approximate
        is_alone = row.status == "same" and parameter.stats and row.own is None
        if is_missed and is_alone and _inputs_agree(mine.inputs, layerwise):
            row.status, row.reason = "causes", f"{parameter.reason}, though the test data hardly shows it"
        else:
            parameter.status = "rearranged"


def _inputs_agree(names: tuple[str, ...], layerwise: LayerwiseRun) -> bool:
    return all(row.status == "same" and row.axes is None for row in layerwise.layers if row.a in names)


def _where_nan(row: Row) -> str:
    assert row.stats
    return " on both sides" if row.stats.nans_a and row.stats.nans_b else " in A" if row.stats.nans_a else " in B"


def written_difference(row: Row, layerwise: LayerwiseRun) -> str:
    """How the two layers are written differently, in words."""
    reason = _reason(row, [each for each in layerwise.parameters if each.layer == row.a], layerwise.pairing)
    return "it is written differently" if reason.startswith("it gives other values") else reason


def _reason(row: Row, parameters: list[Row], pairing: Pairing) -> str:
    mine, theirs = pairing.a.layers[row.a], pairing.b.layers[row.b]
    between = [
        [side.layers[each].operator for each in side.frontier(name)[1] if not side.is_pass_through(each)]
        for side, name in ((pairing.a, row.a), (pairing.b, row.b))
    ]
    both_onnx = bool(mine.signature and theirs.signature)
    attribute = attribute_difference(mine, theirs) if both_onnx and mine.operator == theirs.operator else ""
    if row.stats is None:
        shapes = f"its shape is {format_shape(row.shape_a)} in A and {format_shape(row.shape_b)} in B"
        return f"{shapes} ({attribute})" if attribute else shapes
    if row.stats.infinities_b > row.stats.infinities_a and row.stats.dtype == "float16":
        return "its values outgrow float16, which ends at 65,504"
    if both_onnx and mine.operator != theirs.operator and not any(between):
        return f"it is {mine.operator} in A and {theirs.operator} in B"
    if differing := [parameter.reason for parameter in parameters if parameter.status == "differs"]:
        return differing[0]
    if attribute:
        return attribute
    if row.stats.mismatches and not row.stats.discrete:
        return "it gives NaN or infinity on one side only"
    # Between frameworks, a layer without a partner may just be folded into another. An activation cannot be.
    is_telling = both_onnx or all(_ACTIVATES.search(each) for side in between for each in side)
    counts = [Counter(layer.operator for layer in side.layers.values()) for side in (pairing.a, pairing.b)]
    is_extra = any(counts[0][operator] != counts[1][operator] for side in between for operator in side)
    if is_telling and is_extra and bool(between[0]) != bool(between[1]):
        side, operators = ("A", between[0]) if between[0] else ("B", between[1])
        return f"only {side} has {' and '.join(dict.fromkeys(operators[:3]))} just before it"
    return "it gives other values from the same input" if row.own else "it gives other values"

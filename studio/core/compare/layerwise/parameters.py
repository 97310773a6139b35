"""The parameters of two paired layers, side by side."""

from collections.abc import Iterator

import numpy as np

from studio.core.compare.metrics import FAR_OFF, Tolerance, diff_stats
from studio.core.compare.pairing.layers import LayerGraph
from studio.core.compare.pairing.layouts import all_permutations, find_permutation, to_layout
from studio.core.compare.result import Row
from studio.core.data.preprocessing import swap_red_blue
from studio.core.runtime.engine import INNER_WEIGHT, Engine, Parameter

Roles = dict[str, Parameter]
_NORM = {"gamma", "beta", "mean", "variance"}
_OTHER_WORDS = {"factor": "gamma", "bias": "beta", "gamma": "slope"}
_USUAL_EPSILON = "1e-5"
_LONGEST_CHAIN = 6


def gather_parameters(engine: Engine, side: LayerGraph, name: str) -> tuple[Roles, float]:
    """The parameters by role of a layer and of the unpaired layers just before it, and its batch norm's epsilon."""
    roles: Roles = {}
    epsilon = _USUAL_EPSILON
    for _ in range(_LONGEST_CHAIN):
        layer = side.layers[name]
        epsilon = layer.attributes.get("epsilon", epsilon)
        roles = {each.role: each for each in engine.parameters_of(name) if each.value.size} | roles
        if "weight" in roles or len(layer.inputs) != 1:
            break
        name = layer.inputs[0]
        if name in side.partner or name not in side.layers:
            break
    return roles, float(epsilon)


def paired_parameters(
    first: tuple[Roles, float], second: tuple[Roles, float], swaps_colours: bool
) -> Iterator[tuple[Parameter, Parameter, np.ndarray | None]]:
    """Yield each parameter of A, its partner in B, and the partner's values in A's layout."""
    mine, theirs = _folded(*first, second[0]), _folded(*second, first[0])
    for role, parameter in mine.items():
        synonyms = [word for pair in _OTHER_WORDS.items() if role in pair for word in pair if word not in mine]
        other = next((theirs[word] for word in (role, *synonyms) if word in theirs), None)
        if other is None:
            continue
        value, candidates = parameter.value, other.value
        forms = [candidates, *_with_colours_swapped(candidates)] if swaps_colours and role == "weight" else [candidates]
        aligned = [
            to_layout(form, find_permutation(value, form, all_permutations(form.ndim)), value.shape) for form in forms
        ]
        fitting = [form for form in aligned if form is not None]
        if len(fitting) > 1:
            fitting.sort(key=lambda form: diff_stats(value, form).relative)
        yield parameter, other, fitting[0] if fitting else None


def parameter_row(
    layer: Row, mine: Parameter, theirs: Parameter, aligned: np.ndarray | None, tolerance: Tolerance, lossy: bool
) -> Row:
    stats = None if aligned is None else diff_stats(mine.value, aligned)
    row = Row("parameter", mine.name, theirs.name, mine.value.shape, theirs.value.shape, stats)
    row.operator, row.layer, row.node, row.depth, row.paired_by = mine.role, layer.a, layer.node, layer.depth, "role"
    if stats and stats.has_nan:
        row.status, row.reason = "differs", f"NaN is among its {_plural(mine.role)}"
    elif not tolerance.allows(stats):
        row.status = "close" if lossy and row.relative < FAR_OFF else "differs"
        row.reason = f"its {_plural(mine.role)} differ"
        swapped = _with_colours_swapped(aligned) if aligned is not None and mine.role == "weight" else []
        if any(tolerance.allows(diff_stats(mine.value, form)) for form in swapped):
            row.reason = "its weights take the colours in the other order (BGR against RGB)"
    return row


def _plural(role: str) -> str:
    if role.startswith(INNER_WEIGHT):
        return f"{INNER_WEIGHT}s"
    return {"bias": "biases"}.get(role, "constants" if role.startswith("input") else f"{role}s")


def _with_colours_swapped(weight: np.ndarray) -> list[np.ndarray]:
    return [
        swap_red_blue(weight, axis)
        for axis in range(1, weight.ndim)
        if weight.shape[axis] in (3, 4) and weight.ndim > 3
    ]


def _folded(roles: Roles, epsilon: float, other: Roles) -> Roles:
    """Fold the batch norm into the weights, if the other side has done so."""
    if not {"weight", "mean", "variance"} <= roles.keys() or "weight" not in other or _NORM & other.keys():
        return roles
    weight, count = roles["weight"], roles["variance"].value.size
    axis = next((axis for axis in (0, -1, 1) if weight.value.ndim > 1 and weight.value.shape[axis] == count), None)
    if axis is None or any(roles[role].value.size != count for role in roles.keys() & {*_NORM, "bias"}):
        return roles

    def part(role: str, otherwise: float) -> np.ndarray:
        return (
            roles[role].value.reshape(-1).astype(np.float32) if role in roles else np.full(count, otherwise, np.float32)
        )

    with np.errstate(all="ignore"):
        factor = part("gamma", 1) / np.sqrt(part("variance", 1) + np.float32(epsilon))
        scaled = np.moveaxis(np.moveaxis(weight.value, axis, -1) * factor, -1, axis)
        bias = (part("bias", 0) - part("mean", 0)) * factor + part("beta", 0)
    bias_name = roles.get("bias", roles.get("beta", roles["mean"])).name
    return {
        "weight": Parameter(f"{weight.name} (with batch norm)", weight.layer, "weight", scaled),
        "bias": Parameter(f"{bias_name} (with batch norm)", weight.layer, "bias", bias),
    }

"""A streaming model keeps state between runs in variables. ONNX has none, so each becomes an input and an output."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from studio.core.formats.state import NEXT

_VARIABLE_OPS = ("VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE", "CALL_ONCE")

KindOf = Callable[[Any], str]


@dataclass(frozen=True)
class Variable:
    """The indices of the tensors that hold a variable before a run, after it, and initially."""

    before: int
    after: int
    start: tuple[int, int]  # a graph, and a tensor of it


def make_stateless(model: Any, kind_of: KindOf) -> list[Variable]:
    """Rewrite the main graph of an unpacked file. One that uses its variables in other ways is left alone."""
    graph = model.subgraphs[0]
    names, starts = _variable_names(graph, kind_of), _initial_values(model, kind_of)
    others = [op for op in graph.operators or [] if kind_of(op) not in _VARIABLE_OPS]
    if not names or not starts.keys() >= set(names.values()) or any(at in names for op in others for at in op.inputs):
        return []
    first: dict[str, int] = {}
    latest: dict[str, int] = {}
    aliases: dict[int, int] = {}
    for op in graph.operators:
        op.inputs = [aliases.get(at, at) for at in ([] if op.inputs is None else op.inputs)]
        if kind_of(op) == "ASSIGN_VARIABLE":
            latest[names[op.inputs[0]]] = op.inputs[1]
        elif kind_of(op) == "READ_VARIABLE":
            name, result = names[op.inputs[0]], int(op.outputs[0])
            if name not in latest:
                first[name] = latest[name] = result
            aliases[result] = latest[name]
    graph.operators, graph.inputs = others, list(graph.inputs)
    graph.outputs = [aliases.get(at, at) for at in graph.outputs]
    variables = []
    for name, before in first.items():
        if (after := latest[name]) == before:  # it is never changed, and so is a weight
            graph.tensors[before].buffer = model.subgraphs[starts[name][0]].tensors[starts[name][1]].buffer
            continue
        graph.tensors[before].name = name.encode()
        graph.inputs.append(before)
        if after not in (*graph.inputs, *graph.outputs):
            graph.tensors[after].name = (name + NEXT).encode()
        graph.outputs += [after] * (after not in graph.outputs)
        variables.append(Variable(before, after, starts[name]))
    model.signatureDefs = None
    return variables


def _variable_names(graph: Any, kind_of: KindOf) -> dict[int, str]:
    """Map each variable's handle tensor to its name."""
    handles = [op for op in graph.operators or [] if kind_of(op) == "VAR_HANDLE"]
    return {int(op.outputs[0]): (op.builtinOptions.sharedName or b"").decode(errors="replace") for op in handles}


def _initial_values(model: Any, kind_of: KindOf) -> dict[str, tuple[int, int]]:
    found = {}
    for call in [op for op in model.subgraphs[0].operators or [] if kind_of(op) == "CALL_ONCE"]:
        number = call.builtinOptions.initSubgraphIndex
        graph = model.subgraphs[number]
        names = _variable_names(graph, kind_of)
        computed = {at for op in graph.operators if op.outputs is not None for at in op.outputs}
        for op in graph.operators:
            if kind_of(op) == "ASSIGN_VARIABLE" and op.inputs[1] not in computed:
                found[names[op.inputs[0]]] = number, int(op.inputs[1])
    return found

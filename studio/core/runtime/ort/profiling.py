"""Times each node with ONNX Runtime's profiler. Runs in a worker."""

import json
import re
import statistics
import time
from collections import defaultdict
from pathlib import Path

import onnx_ir as ir

from studio.core.jobs import report, scratch_folder
from studio.core.model import all_nodes
from studio.core.runtime.engine import Arrays
from studio.core.runtime.ort.session import reported, session_for, session_options
from studio.core.runtime.profile import NodeTime, Profile

_MARK = re.compile(r"<(\d+)>")
_INNER = "<inner>"
_MAX_FUSED = 6
_MIN_RUNS, _MAX_RUNS, _MAX_EVENTS = 3, 25, 200_000


def time_nodes(model: ir.Model, feeds: Arrays, optimize: bool, threads: int, duration: float) -> Profile:
    """Renames the nodes of `model`, so give it a copy."""
    nodes = list(model.graph)
    names = {node: (node.name or node.outputs[0].name or "", node.outputs[0].name or "") for node in nodes}
    _number_nodes(model)
    marked_outputs = {value.name: index for index, node in enumerate(model.graph) for value in node.outputs}
    with scratch_folder() as folder, reported():
        options = session_options(optimize, threads)
        options.enable_profiling, options.profile_file_prefix = True, str(folder / "profile")
        session = session_for(model, options)
        session.run(None, feeds)
        runs, start = 0, time.monotonic()
        max_runs = min(_MAX_RUNS, _MAX_EVENTS // max(len(nodes), 1))
        while runs < _MIN_RUNS or (runs < max_runs and time.monotonic() - start < duration):
            report("Timing the nodes", min((time.monotonic() - start) / duration, 1))
            session.run(None, feeds)
            runs += 1
        events = json.loads(Path(session.end_profiling()).read_text(encoding="utf-8"), strict=False)

    durations: dict[tuple[str, str], list[float]] = defaultdict(list)
    for event in events:
        if event.get("cat") == "Node" and event["name"].endswith("_kernel_time") and _INNER not in event["name"]:
            durations[event["name"].removesuffix("_kernel_time"), event["args"]["op_name"]].append(event["dur"] / 1e6)
    timed = []
    for (kernel, operator), seconds in durations.items():
        mark = _MARK.search(kernel)
        index = int(mark[1]) if mark else marked_outputs.get(kernel.removesuffix("_nchwc"))
        name, tensor = (
            (f"{operator}, made by the runtime", "") if index is None else names[_main_node(nodes[index], operator)]
        )
        timed.append(NodeTime(name, operator, statistics.median(seconds[1:] or seconds), tensor))
    return Profile(timed, runs)


def _main_node(named: ir.Node, operator: str) -> ir.Node:
    """A convolution that was merged with its Relu goes by the Relu's name, but the time is the convolution's."""
    chain = [named]
    for node in chain:
        if node.op_type == operator.removeprefix("Fused").removeprefix("QLinear"):
            return node
        if len(chain) < _MAX_FUSED:
            chain += [source for source in node.predecessors() if len(source.successors()) == 1]
    return named


def _number_nodes(model: ir.Model) -> None:
    """The runtime names a merged node after one of its parts or their tensors, so number those."""
    for number, node in enumerate(all_nodes(model)):
        if node.graph is not model.graph and not isinstance(node.graph, ir.Function):
            node.name = f"{_INNER}{number}"  # a body's time is counted in its If or Loop
    for graph in (function.graph for function in model.functions.values()):
        for number, node in enumerate(graph):
            node.name = f"part{number}"
    for index, node in enumerate(model.graph):
        node.name = f"<{index}>"
        for value in node.outputs:
            if value.name and not value.is_graph_output():
                value.name = f"<{index}>{value.index()}"

"""The worker's entry points, which the format calls."""

import copy
import functools
import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import tensorflow as tf

from studio.core.data import DynamicSizes
from studio.core.data.images import find_image_input
from studio.core.data.synthetic import shapes_for
from studio.core.formats.base import CONVERT_FIRST
from studio.core.formats.channels_last import choose_signature, to_input_shape
from studio.core.formats.state import NEXT, state_note
from studio.core.formats.tensorflow.files import KERAS_SUFFIXES
from studio.core.formats.tensorflow.options import TensorFlowOptions
from studio.core.formats.tensorflow.worker import freezing, loading, safety, state
from studio.core.formats.tensorflow.worker.constant_folding import constant_nodes, fold_constants
from studio.core.formats.tensorflow.worker.graphs import (
    WEIGHTED,
    GraphDef,
    ancestors,
    by_name,
    data_inputs,
    descendants,
    full_name,
    functions_used,
    import_graph,
    node_name,
    with_function_bodies,
)
from studio.core.formats.tensorflow.worker.layers import inside_frames, layers_of
from studio.core.formats.tensorflow.worker.planning import Planner
from studio.core.formats.tensorflow.worker.sound import stated_mfcc
from studio.core.formats.tensorflow.worker.tensor_arrays import concat_in_loops
from studio.core.formats.tensorflow.worker.training_flags import remove_dropout
from studio.core.formats.tensorflow.worker.translation import LAST_RESORT, translate
from studio.core.formats.tensorflow.worker_messages import Converted, Inspection, Plan
from studio.core.jobs import StudioError, report, store_path
from studio.core.model import InputShape
from studio.core.model.formatting import plural

tf.get_logger().setLevel(logging.ERROR)


def operators() -> list[str]:
    return sorted(safety.convertible_operators())


def inspect(paths: Sequence[Path], options: TensorFlowOptions) -> Inspection:
    source = _load(paths, options.signature)
    plan = _plan(source, options, skip_preprocessing=True)
    graph = freezing.freeze(source, freezing.cut(source, plan))
    nodes = by_name(source.graph)
    starts = [node.name for node in nodes.values() if node.op == "Placeholder"]
    varying = descendants(nodes.values(), [*starts, *(node_name(plan.tensors[spec.name]) for spec in plan.inputs)])
    inner = [full_name(name) for name in nodes if name in varying]
    inner += [tensor for name in varying for tensor in data_inputs(nodes[name]) if not tensor.endswith(":0")]
    names = list(dict.fromkeys([*source.inputs, *source.outputs, *inner]))
    summary = f"{source.kind} with {plural(len(graph.node), 'node')} between these inputs and outputs."
    obstacles = [*_obstacles(graph, plan), *_state_obstacles(source, plan)]
    return Inspection(summary, plan, obstacles, source.signatures, names, _before_obstacles(graph, plan))


def convert(paths: Sequence[Path], options: TensorFlowOptions) -> Converted:
    source = _load(paths, options.signature)
    try:
        return _convert(source, options)
    except StudioError as error:
        if error.advice == LAST_RESORT and (advice := _tried_advice(source, options)):
            error.advice, error.remedy = advice, CONVERT_FIRST
        raise


def _convert(source: loading.SourceGraph, options: TensorFlowOptions) -> Converted:
    plan = _plan(source, options)
    report("Freezing the graph")
    graph = freezing.freeze(source, freezing.cut(source, plan))
    if obstacles := _obstacles(graph, plan):
        raise StudioError(f"{source.title} cannot be converted whole. {' '.join(obstacles)}", LAST_RESORT)
    if obstacles := _state_obstacles(source, plan):
        raise StudioError(f"{source.title} cannot be converted. {obstacles[0]}")
    if unshaped := [spec.name for spec in plan.inputs if spec.shape is None]:
        raise StudioError(
            f"{source.title} does not give the shape of {', '.join(unshaped)}.",
            f"Give it, as in --input {unshaped[0]}=1x224x224x3. A word in place of a size leaves that size open.",
        )
    inputs = {freezing.placeholder_for(plan.tensors[spec.name]): spec.name for spec in plan.inputs}
    outputs = [plan.tensors[name] for name in plan.outputs]
    layers = layers_of(graph, _import_checked(source.title, graph, outputs), inputs, outputs)
    reference = graph.SerializeToString()
    report("Converting the graph")
    remove_dropout(graph)
    concat_in_loops(graph)
    graph = fold_constants(graph, [*outputs, *inputs])
    if any("While" in node.op for node in graph.node):  # tf2onnx knows an LSTM only without its Identity nodes
        graph = loading.run_grappler(graph, [*outputs, *inputs], "dependency")
    model = translate(source.title, graph, plan, {layer.name for layer in layers}, options.opset)
    path = store_path(".pb")
    path.write_bytes(reference)
    variables = [node.name for node in source.graph.node if node.op in ("Const", *freezing.VARIABLES)]
    sound, notes = stated_mfcc(source.graph, [plan.tensors[spec.name] for spec in plan.inputs])
    plan = replace(plan, notes=[*plan.notes, *notes])
    return Converted(model, plan, layers, path, source.takes_raw_pixels, variables, _loop_settings(graph, plan), sound)


def _loop_settings(graph: GraphDef, plan: Plan) -> list[str]:
    of_values = [node for node in graph.node if node.op not in ("Shape", "Size")]
    tests = {node.name for node in of_values if node.op == "LoopCond"}
    numbers = [spec.name for spec in plan.inputs if spec.shape == () and "float" in spec.dtype]
    return [
        name
        for name in numbers
        if name not in plan.training_flags and tests & descendants(of_values, [node_name(plan.tensors[name])])
    ]


def _load(paths: Sequence[Path], signature: str | None) -> loading.SourceGraph:
    """Load the source. The wizard inspects a model and then converts it, so the last one is cached."""
    folder = paths[0] if paths[0].is_dir() else paths[0].parent
    siblings = [path for parent in (folder, folder / "variables") if parent.is_dir() for path in parent.iterdir()]
    related = [path for path in siblings if path in paths or path.suffix in (".pb", ".pbtxt", ".index", ".json")]
    return _load_cached(tuple(paths), signature, tuple((path, path.stat().st_mtime_ns) for path in (*paths, *related)))


@functools.lru_cache(maxsize=1)
def _load_cached(paths: tuple[Path, ...], signature: str | None, stamps: object) -> loading.SourceGraph:
    report(f"Reading {paths[0].name}")
    if paths[0].is_dir():
        source = loading.load_saved_model(paths[0], signature)
    else:
        choose_signature(paths[0].name, (), signature)
        if paths[-1].suffix.lower() in KERAS_SUFFIXES:
            from studio.core.formats.tensorflow.worker.keras_files import load_keras

            source = load_keras(paths)
        else:
            source = loading.load_graph(paths)
    state.make_stateless(source)
    if any(node.op in freezing.VARIABLES for node in source.graph.node):
        source.with_updates = copy.deepcopy(source.graph)
    freezing.drop_side_effects(source.graph)
    return source


def _plan(source: loading.SourceGraph, options: TensorFlowOptions, skip_preprocessing: bool = False) -> Plan:
    plan = Planner(source).plan(options, skip_preprocessing)
    fed = [spec.name for spec in plan.inputs if spec.name in source.states]
    notes = [state_note((name, name + NEXT, source.states[name]) for name in fed)] if fed else []
    return replace(plan, notes=[*plan.notes, *notes])


def _state_obstacles(source: loading.SourceGraph, plan: Plan) -> list[str]:
    """Name the state that did not become an input. Freezing it would give every run the answer of the first."""
    outputs = [plan.tensors[name] for name in plan.outputs]
    if source.with_updates is None or not state.state_variables(source.with_updates, outputs):
        return []
    graph = freezing.cut(replace(source, graph=source.with_updates), plan, keep_side_effects=True)
    if not (variables := state.state_variables(graph, outputs)):
        return []
    return [
        f"It keeps state between runs in {', '.join(variables[:5])}, in a way that cannot become an input and an "
        "output. Export it with its state as an input, or name the tensor that reads the state as one."
    ]


def _obstacles(graph: GraphDef, plan: Plan) -> list[str]:
    """Describe what cannot be converted. Nodes that constant folding removes need no translation."""
    ordered = ancestors(by_name(graph), [plan.tensors[name] for name in plan.outputs])
    constants = constant_nodes(ordered)
    nodes = [node for node in ordered if node.name not in constants]
    nodes += [node for function in functions_used(graph, ordered) for node in function.node_def]
    strings = [spec.name for spec in plan.inputs if spec.dtype == "string"]
    return safety.obstacles(nodes) + [f"The input {name} is text, which cannot be converted." for name in strings]


def _before_obstacles(graph: GraphDef, plan: Plan) -> list[str]:
    """Return the last tensors that come from the layers and need no unsupported operator."""
    nodes = by_name(graph)
    ordered = ancestors(nodes, [plan.tensors[name] for name in plan.outputs])
    constants = constant_nodes(ordered)
    blocking = [
        node.name
        for node in ordered
        if node.name not in constants and any(map(safety.is_unsupported, with_function_bodies(graph, [node])))
    ]
    blocked = descendants(ordered, blocking)
    usable = descendants(ordered, [node.name for node in ordered if node.op in WEIGHTED]) - blocked
    last = [tensor for node in ordered if node.name in blocked for tensor in data_inputs(node)]
    ends = [tensor for tensor in dict.fromkeys(last) if node_name(tensor) in usable]
    if not ends or inside_frames(nodes, ordered).intersection(map(node_name, ends)):
        return []
    return [name for name in plan.outputs if node_name(plan.tensors[name]) in usable] + ends


def _tried_advice(source: loading.SourceGraph, options: TensorFlowOptions) -> str:
    """Fixed sizes or other ends with which it has converted. Empty if neither helps."""
    report("Looking for a way round")
    specs = _plan(source, options).inputs
    if all(spec.shape is not None for spec in specs) and not all(spec.is_static for spec in specs):
        sizes = shapes_for(specs, find_image_input(specs), DynamicSizes(1, 224, 224, length=128))
        fixed = [InputShape(name, shape) for name, shape in sizes.items()]
        if _converts(source, options.replace(input_shapes=fixed)):
            return f"It converts if its inputs have fixed sizes, such as {' and '.join(map(str, fixed))} (--input)."
    plan = _plan(source, options, skip_preprocessing=True)
    starts, ends = list(map(to_input_shape, plan.inputs)), _before_obstacles(freezing.cut(source, plan), plan)
    if not _converts(source, options.replace(input_shapes=starts, output_names=ends or options.output_names)):
        return ""
    flags = [*(f"--input {start}" for start in starts), *(f"--output {end}" for end in ends)]
    return f"To convert the rest, cut the graph: {' '.join(flags)}"


def _converts(source: loading.SourceGraph, options: TensorFlowOptions) -> bool:
    """To something that computes."""
    try:
        return any(node.op_type != "Identity" for node in _convert(source, options).model.graph)
    except StudioError:
        return False


def _import_checked(title: str, graph: GraphDef, outputs: list[str]) -> tf.Graph:
    try:
        loaded = import_graph(graph)
        for tensor in outputs:
            loaded.get_tensor_by_name(tensor)
    except (ValueError, KeyError, tf.errors.OpError) as error:
        reason = str(error).partition(" for '{{node ")
        where = f" at {reason[2].partition('}')[0]}" if reason[2] else ""
        raise StudioError(
            f"The graph of {title} does not fit together{where}: {reason[0][:300]}.",
            "Check the inputs' shapes, and the outputs' names.",
            str(error),
        ) from error
    return loaded

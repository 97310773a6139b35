"""Structural checks of a model, which need no shape inference."""

import graphlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import onnx
import onnx_ir as ir
from onnx.defs import OpSchema

from studio.core.jobs import StudioError
from studio.core.model.formatting import plural
from studio.core.model.io.integrity import DamagedTensor
from studio.core.model.io.sanitize import DUPLICATE_SUFFIX, UNKNOWN_TYPE_KEY
from studio.core.model.io.tensors import stored_tensors
from studio.core.model.operators import attribute_kind, schema_for
from studio.core.model.subgraphs import GraphScope, all_inputs, node_label

_RENAMED = re.compile(f"(.*){DUPLICATE_SUFFIX}\\d+", re.DOTALL)
_TENSOR = ir.AttributeType.TENSOR
_REQUIRED = OpSchema.FormalParameterOption.Single


@dataclass(frozen=True)
class Problem:
    severity: Literal["error", "warning"]  # a model with an error will not run
    message: str
    subject: ir.Node | ir.Value | None = None

    @property
    def where(self) -> str:
        if isinstance(self.subject, ir.Node):
            return node_label(self.subject)
        return "" if self.subject is None else self.subject.name or ""

    def __str__(self) -> str:
        return f"{self.where}: {self.message}" if self.where else self.message


def structural_problems(model: ir.Model, scopes: list[GraphScope]) -> Iterator[Problem]:
    yield from _check_versions(model)
    yield from _check_weight_files(model)
    yield from _check_interface(model)
    custom: set[ir.OperatorIdentifier] = set(model.functions)
    for scope in scopes:
        opsets = model.opset_imports | {k: v for outer in scope.trail() for k, v in outer.graph.opset_imports.items()}
        yield from _check_connections(scope)
        yield from _check_names(scope.graph)
        yield from _check_weights(scope.graph)
        for node in scope.graph:
            yield from _check_operator(node, opsets, custom)


def _check_versions(model: ir.Model) -> Iterator[Problem]:
    if model.ir_version > onnx.IR_VERSION:
        yield Problem(
            "warning",
            f"The file's IR version is {model.ir_version}, and the newest known here is {onnx.IR_VERSION}. "
            "Runtimes may refuse it. Export it with an older IR version, or update Model Studio.",
        )
    if (opset := model.opset_imports.get("", 0)) > (newest := onnx.defs.onnx_opset_version()):
        yield Problem(
            "warning",
            f"The model uses opset {opset}, and the newest known here is {newest}. "
            "Export it with an older opset, or update Model Studio.",
        )


def _check_weight_files(model: ir.Model) -> Iterator[Problem]:
    stored = stored_tensors(model)
    last_in_file = {tensor.file: tensor for tensor in sorted(stored, key=lambda tensor: tensor.offset or 0)}
    for file, tensor in last_in_file.items():
        value = model.graph.initializers.get(tensor.name or "")
        try:
            file.verify()
        except StudioError as error:
            yield Problem("error", str(error), value)
            continue
        if file.stamp and (tensor.offset or 0) + tensor.nbytes > file.stamp[0]:
            yield Problem("error", f"{file.path.name} is cut short. Copy or download it again.", value)


def _check_weights(graph: ir.Graph) -> Iterator[Problem]:
    held: list[tuple[ir.Node | ir.Value, Any]] = [(value, value.const_value) for value in graph.initializers.values()]
    held += [(node, a.value) for node in graph for a in node.attributes.data.values() if a.type is _TENSOR]
    for holder, tensor in held:
        if tensor is None:
            continue
        if unknown := tensor.metadata_props.get(UNKNOWN_TYPE_KEY):
            message = (
                f"Its number type {unknown} is not known here, so it is shown, and would be saved, as plain bytes."
            )
            yield Problem("error", f"{message} Update Model Studio.", holder)
        elif isinstance(tensor, DamagedTensor):
            yield Problem("error", "These weights are damaged: their data does not match their shape.", holder)


def _check_interface(model: ir.Model) -> Iterator[Problem]:
    graph = model.graph
    if not graph.outputs:
        yield Problem("error", "The model has no outputs. Mark a value as an output.")
    weights = [value for value in graph.inputs if value.is_initializer()]
    if weights and model.ir_version >= 4:
        message = f"The inputs include {plural(len(weights), 'weight')}, which slows runtimes. Simplify takes them out."
        yield Problem("warning", message, weights[0])
    for value in graph.inputs:
        if value.type is None and not value.is_initializer():
            yield Problem("error", "This input has no type. Give it one.", value)
        elif not value.uses() and not value.is_graph_output() and not value.is_initializer():
            yield Problem("warning", "Nothing uses this input.", value)


def _check_connections(scope: GraphScope) -> Iterator[Problem]:
    graph = scope.graph
    visible = {outer.graph for outer in scope.trail()}
    seen: set[ir.Node] = set()
    out_of_order: list[ir.Node] = []
    for node in graph:
        for value in node.inputs:
            if value is not None and value.graph not in visible:
                yield Problem("error", f"It reads “{value.name}”, which nothing produces. Connect that input.", node)
        sources = [value.producer() for value in all_inputs(node)]
        if any(source is not None and source not in seen and source.graph is graph for source in sources):
            out_of_order.append(node)
        if (
            node.outputs
            and node.op_type != "Constant"
            and not any(value.uses() or value.is_graph_output() for value in node.outputs)
        ):
            yield Problem("warning", "Nothing uses its result.", node)
        seen.add(node)
    for value in graph.outputs:
        if value.producer() is None and not value.is_initializer() and not value.is_graph_input():
            yield Problem("error", "Nothing produces this output. Connect it or remove it.", value)
    if out_of_order:
        yield _order_problem(graph, out_of_order[0])


def _order_problem(graph: ir.Graph, first_out_of_order: ir.Node) -> Problem:
    def sources(node: ir.Node) -> list[ir.Node]:
        return [producer for value in all_inputs(node) if (producer := value.producer()) is not None]

    try:
        graphlib.TopologicalSorter({node: sources(node) for node in graph}).prepare()
    except graphlib.CycleError as error:
        return Problem("error", "It depends on its own result. Remove one link of the cycle.", error.args[1][0])
    message = "It is listed before a node that feeds it. Some tools refuse files whose nodes are out of order."
    return Problem("warning", message, first_out_of_order)


def _check_names(graph: ir.Graph) -> Iterator[Problem]:
    names = set()
    for node in graph:
        if node.name and node.name in names:
            yield Problem("error", "Another node has the same name, which ONNX Runtime refuses. Rename one.", node)
        names.add(node.name)
        for value in node.outputs:
            if value.name and DUPLICATE_SUFFIX in value.name and (renamed := _RENAMED.fullmatch(value.name)):
                message = (
                    f"The file defines “{renamed[1]}” more than once. This one was renamed, and later nodes read it. "
                    "Check that this is what was meant, then give it a name of its own."
                )
                yield Problem("warning", message, node)


def _check_operator(node: ir.Node, opsets: dict[str, int], skipped: set[ir.OperatorIdentifier]) -> Iterator[Problem]:
    domain, op_type = node.domain, node.op_type
    opset = opsets.get(domain, opsets.get("ai.onnx") if not domain else None)
    schema = None if opset is None else schema_for(domain, op_type, opset)
    if schema is not None:
        attributes = tuple((a.name, a.type) for a in node.attributes.data.values())
        connected = tuple(value is not None for value in node.inputs)
        for message in _schema_violations(schema, opset, connected, len(node.outputs), attributes):
            yield Problem("error", message, node)
        return
    if node.op_identifier() in skipped:
        return
    if opset is None:
        if (domain, "", "") not in skipped:
            yield Problem("error", f"The model names no opset for the domain “{domain or 'ai.onnx'}”.", node)
        skipped.add((domain, "", ""))
    elif schema_for(domain, op_type) is not None:
        yield Problem("error", f"{op_type} does not exist yet in opset {opset}. Raise the model's opset.", node)
    elif not domain:
        yield Problem("error", f"ONNX has no operator called “{op_type}”. Replace it.", node)
    else:
        skipped.add(node.op_identifier())
        yield Problem("warning", f"{op_type} is a custom operator from “{domain}”. Not every runtime has it.", node)


@cache
def _schema_violations(
    schema: OpSchema, opset: int, connected: tuple[bool, ...], outputs: int, attributes: tuple[tuple[str, int], ...]
) -> list[str]:
    name, messages = schema.name, []
    if schema.deprecated:
        messages.append(f"{name} was removed from ONNX before opset {opset}. Replace it.")
    for index, parameter in enumerate(schema.inputs):
        needed = parameter.option == _REQUIRED or (index < schema.min_input and index >= len(connected))
        if needed and not (index < len(connected) and connected[index]):
            messages.append(f"Its input “{parameter.name}” is not connected.")
    if len(connected) > schema.max_input:
        messages.append(f"{name} takes at most {plural(schema.max_input, 'input')}, and has {len(connected)}.")
    if not schema.min_output <= outputs <= schema.max_output:
        messages.append(f"{name} cannot have {plural(outputs, 'output')}.")
    types = dict(attributes)
    for attribute, attr_type in attributes:
        if attribute not in schema.attributes and not attribute.startswith("__"):
            messages.append(f"{name} has no attribute “{attribute}” in opset {opset}. Remove it.")
        elif attribute in schema.attributes and attr_type != (wanted := attribute_kind(schema.attributes[attribute])):
            messages.append(f"Its attribute “{attribute}” should be of type {wanted.name.lower()}.")
    missing = [attribute for attribute, spec in schema.attributes.items() if spec.required and attribute not in types]
    return messages + [f"Its attribute “{attribute}” must be set." for attribute in missing]

"""Turns a model into an Athos program, and into the float model that the program is checked against."""

import dataclasses
import re
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from studio.core.backends.athos.dumps import require_fit
from studio.core.backends.athos.lowering import AthosExporter
from studio.core.backends.athos.program import Node, Program
from studio.core.backends.static_shapes import fix_shapes
from studio.core.formats.variables import variable_order
from studio.core.jobs import StudioError
from studio.core.model import InputShape, copy_model
from studio.core.model.specs import format_shape
from studio.core.passes.matching import (
    RESHAPES,
    array_of,
    attribute,
    first_input,
    is_constant,
    operands,
    producer_of,
    rank_of,
)
from studio.core.passes.opset import inline_and_raise_opset
from studio.core.passes.rewriter import Match, Rewriter, rewriting, rule
from studio.core.runtime import Arrays
from studio.core.steps.optimize.simplify import Part, Simplify

_PASS_THROUGH = (*RESHAPES, "Identity", "Transpose", "Cast")
# Merging equal weights would make the program depend on their values, and so not fit next week's.
_UNFOLDED: list[Part] = ["unused", "constants", "chains"]
_FOLDED: list[Part] = [*_UNFOLDED, "no-ops", "batch-norm", "slices", "fusions"]


@dataclass(frozen=True)
class LegalizedModel:
    program: Program
    reference: ir.Model  # its outputs are the program's, but with the scores in place of an ArgMax's choice
    notes: list[str]

    def for_check(self, program: Program | None = None) -> Program:
        """The program, or a copy that was read back, with the reference's outputs and the model's names."""
        program = program or self.program
        nodes = {node.name: node for node in program.nodes}
        for node in self.program.nodes:
            nodes[node.name].layer = node.layer
        known = (*self.program.layers, *self.program.outputs)
        ports = {port.name: dataclasses.replace(port, node=nodes[port.node.name]) for port in known}
        outputs = [ports[value.name or ""] for value in self.reference.graph.outputs]
        return dataclasses.replace(program, outputs=outputs, layers=list(ports.values()))


def legalize(model: ir.Model, feeds: Arrays, original_layout: bool) -> LegalizedModel:
    """Fix the inputs to the shapes of `feeds`. Raises `UnsupportedModel` for layers that Athos cannot compute."""
    reference = copy_model(model)
    if original_layout:
        _require_unfolded(reference)
    fix_shapes(reference, [InputShape(name, feed.shape) for name, feed in feeds.items()])
    notes = _drop_final_softmax(reference)
    simplified, outputs = copy_model(reference), [value.name or "" for value in reference.graph.outputs]
    scores = list(dict.fromkeys(map(_scores_before_argmax, reference.graph.outputs)))
    _set_outputs(reference, scores)
    _set_outputs(simplified, [*simplified.graph.outputs, *map(_scores_before_argmax, simplified.graph.outputs)])
    _simplify(simplified, original_layout)
    exporter = AthosExporter(simplified, original_layout)
    program = exporter.program(outputs, [value.name or "" for value in scores])
    require_fit([(node.name, node.array) for node in program.weights], None, 0)
    if original_layout:
        program = _in_source_order(program, exporter.graph.weight_names, variable_order(simplified), notes)
    return LegalizedModel(program, reference, [*notes, *_io_notes(program)])


def _require_unfolded(model: ir.Model) -> None:
    if any(re.search(r"_folded(_\d+)?$", name) for name in model.graph.initializers):
        raise StudioError(
            "The layout of Athos' own script needs the batch norms, and this model's have been folded away.",
            "Export from the TensorFlow file, or convert that with “Keep every layer's weights” (--keep-layers).",
        )


def _set_outputs(model: ir.Model, values: list[ir.Value]) -> None:
    model.graph.outputs.clear()
    model.graph.outputs.extend(dict.fromkeys(values))


def _scores_before_argmax(output: ir.Value) -> ir.Value:
    """One class that flips in a near tie says little about the precision; the scores say it all."""
    value = output
    while node := producer_of(value, *_PASS_THROUGH):
        value = first_input(node)
    return first_input(node) if (node := producer_of(value, "ArgMax")) else output


def _drop_final_softmax(model: ir.Model) -> list[str]:
    dropped = []
    for node in [node for node in model.graph if node.op_type in ("Softmax", "LogSoftmax") and _is_final(node)]:
        scores, result = first_input(node), node.outputs[0]
        scores.type, scores.shape = scores.type or result.type, scores.shape or result.shape
        _set_outputs(model, [scores if value is result else value for value in model.graph.outputs])
        result.replace_all_uses_with(scores)
        model.graph.remove(node, safe=True)
        dropped.append(node.name or result.name or "")
    if not dropped:
        return []
    return [
        f"The export stops before the final Softmax ({', '.join(dropped)}), which Athos does not compute. It gives "
        "scores in place of probabilities; the highest score is still the answer."
    ]


def _is_final(softmax: ir.Node) -> bool:
    """Whether nothing but an ArgMax is computed from its result."""
    rank = rank_of(softmax.inputs[0]) or rank_of(softmax.outputs[0]) or 2
    waiting = [(softmax.outputs[0], True)]
    for value, has_same_axes in waiting:
        for node in value.consumers():
            if node.op_type in _PASS_THROUGH:
                waiting.append((node.outputs[0], has_same_axes and node.op_type in ("Identity", "Cast")))
            elif node.op_type == "ArgMax":
                if not has_same_axes or (attribute(node, "axis", 0) - attribute(softmax, "axis", -1)) % rank:
                    return False
            elif node.op_type != "Shape":
                return False
    return True


def _simplify(model: ir.Model, original_layout: bool) -> None:
    inline_and_raise_opset(model, 13)
    with rewriting(model) as rewriter:
        rewriter.run([_quantized_weight])
    Simplify(parts=_UNFOLDED if original_layout else _FOLDED).apply(model)
    with rewriting(model) as rewriter:
        rewriter.infer_all()


@rule("DequantizeLinear")
def _quantized_weight(node: ir.Node, rewriter: Rewriter) -> Match | None:
    if not all(map(is_constant, operands(node))) or attribute(node, "block_size", 0):
        return None

    def build() -> ir.Value:
        whole, *factors = (array_of(value).astype(np.float32) for value in operands(node))
        shape = [-1 if axis == attribute(node, "axis", 1) % whole.ndim else 1 for axis in range(whole.ndim)]
        scale, *zero = (factor.reshape(shape) for factor in factors)
        return rewriter.weight((whole - sum(zero)) * scale, operands(node)[1], first_input(node).name or "")

    return Match([node], build)


def _in_source_order(program: Program, names: dict[Node, str], order: dict[str, int], notes: list[str]) -> Program:
    """Athos' script dumps the variables in the order in which the TensorFlow graph lists them."""
    last = max(order.values(), default=0) + 1
    places = {node: order.get(names[node], last) if names[node] else last + 1 for node in program.weights}
    if added := [node.name for node, place in places.items() if place > (last - 1 if order else last)]:
        notes.append(
            f"These come after the source's own variables, and a program compiled from Athos' own script does not "
            f"read them: {', '.join(added[:8])}{', …' * (len(added) > 8)}. Compile this export's graph to use them."
        )
    inputs = [port.node for port in program.inputs]
    rest = [node for node in program.nodes if node not in places and node.op != "Placeholder"]
    return dataclasses.replace(program, nodes=[*inputs, *sorted(places, key=places.__getitem__), *rest])


def _io_notes(program: Program) -> list[str]:
    notes = [
        f"Athos takes “{port.name}” with its channels last, as {format_shape(port.node.shape)}, and it is written so."
        for port in program.inputs
        if port.shape and port.node.shape != port.shape
    ]
    for port in program.inputs[:1]:
        if len(port.shape) > 3 and port.shape[0] > 1:
            single = format_shape((1, *port.shape[1:])).replace("×", "x")
            notes.append(
                f"The program takes {port.shape[0]} samples at once, and costs that many times as much. For one, set "
                f"the batch size to 1 (--input {port.name}={single})."
            )
    if len(program.outputs) > 1:
        names = ", ".join(port.node.name for port in program.outputs)
        notes.append(f"Athos reveals only the last output, unless it is given all of them as output tensors: {names}.")
    return notes

"""Chooses the inputs, outputs and training flags of a conversion from the file and the options."""

import difflib
from collections.abc import Collection

import tensorflow as tf

from studio.core.formats.channels_last import with_input_shape
from studio.core.formats.tensorflow.options import TensorFlowOptions
from studio.core.formats.tensorflow.worker import endpoints
from studio.core.formats.tensorflow.worker.graphs import (
    PLACEHOLDERS,
    ancestors,
    by_name,
    data_inputs,
    full_name,
    graph_of,
    import_graph,
    node_name,
)
from studio.core.formats.tensorflow.worker.loading import SourceGraph
from studio.core.formats.tensorflow.worker.training_flags import inference_values
from studio.core.formats.tensorflow.worker_messages import Plan
from studio.core.jobs import StudioError
from studio.core.model import InputShape, TensorSpec
from studio.core.model.specs import Dimension

_SCALARS_ARE_MARKED = 22  # before this version of GraphDef, an empty shape might also mean an unknown one


class Planner:
    def __init__(self, source: SourceGraph) -> None:
        self._source, self._nodes = source, by_name(source.graph)
        self._keys = {tensor: key for key, tensor in source.inputs.items()}

    def plan(self, options: TensorFlowOptions, skip_preprocessing: bool = False) -> Plan:
        source, nodes, notes = self._source, self._nodes, []
        asked = {self._tensor(entry.name, source.inputs): entry for entry in options.input_shapes}
        flags = inference_values(nodes)
        fixed = {**flags, **dict(map(self._fixed_value, options.fixed_inputs))}
        outputs = self._outputs(options.output_names, fixed, asked)
        wanted = list(outputs.values())
        if skip_preprocessing and (entries := endpoints.after_preprocessing(nodes, wanted, {*asked, *fixed})):
            skipped = {node.op for node in ancestors(nodes, entries) if endpoints.is_unsupported(node)}
            notes.append(
                f"The graph begins with {', '.join(sorted(skipped))}, which cannot be converted. "
                f"The model will start after that, at {', '.join(entries)}."
            )
            asked |= {tensor: InputShape(tensor) for tensor in entries}
        # A signature may take a tensor that the graph could compute, or has a default for.
        inner = [tensor for tensor in self._keys if nodes[node_name(tensor)].op not in ("Placeholder", "PlaceholderV2")]
        given = {*asked, *fixed, *inner}
        read = {tensor for node in ancestors(nodes, wanted, given) for tensor in data_inputs(node)}
        # After a cut, the input that was proposed before it may still be listed.
        tensors = [tensor for tensor in asked if tensor in read or tensor in wanted or tensor in fixed]
        notes += [f"The outputs do not need {self._name(tensor)}." for tensor in asked if tensor not in tensors]
        tensors += endpoints.default_inputs(nodes, wanted, given)
        tensors += [tensor for tensor in inner if tensor in read and tensor not in (*asked, *fixed)]
        if not tensors:
            raise StudioError(
                f"In {source.title}, no input leads to {', '.join(outputs)}.", "Choose the inputs and outputs by name."
            )
        held = {self._name(tensor): value for tensor, value in fixed.items() if tensor in asked}
        fixed = {self._name(tensor): value for tensor, value in fixed.items() if tensor in read - set(asked)}
        notes += [f"{name} is fixed at {str(value).lower()}, as for inference." for name, value in fixed.items()]
        inputs = [self._spec(tensor, asked.get(tensor), tensor in flags) for tensor in tensors]
        sources = {name: source.inputs.get(name, name) for name in (*(spec.name for spec in inputs), *fixed)}
        outputs = {f"{name}_output" if sources.get(name, t) != t else name: t for name, t in outputs.items()}
        return Plan(inputs, list(outputs), sources | outputs, fixed, held, source.signature, notes)

    def _name(self, tensor: str) -> str:
        return self._keys.get(tensor, tensor)

    def _tensor(self, name: str, keys: dict[str, str]) -> str:
        if name in keys:
            return keys[name]
        node, _, port = name.partition(":")
        if node in self._nodes and (port.isdigit() or not port):
            return full_name(name.removesuffix(":"))
        similar = difflib.get_close_matches(name, [full_name(other) for other in self._nodes], 4)
        advice = f"Its signature has: {', '.join(keys)}." if keys else f"Names like it: {', '.join(similar) or 'none'}."
        raise StudioError(f"{self._source.title} has no tensor called {name!r}.", advice)

    def _outputs(self, names: list[str], flags: Collection[str], given: Collection[str]) -> dict[str, str]:
        keys = self._source.outputs
        if names:
            return {name if name in keys else self._tensor(name, keys): self._tensor(name, keys) for name in names}
        if found := keys or {tensor: tensor for tensor in endpoints.default_outputs(self._nodes, flags, given)}:
            return found
        raise StudioError(f"No output was found in {self._source.title}.", "Name the inputs and outputs.")

    def _fixed_value(self, text: str) -> tuple[str, float | bool]:
        name, _, value = (part.strip() for part in text.rpartition("="))
        try:
            number = {"true": True, "false": False}[value.lower()] if value.isalpha() else float(value)
        except (KeyError, ValueError) as error:
            raise StudioError(f"{text!r} does not fix an input.", "Write a name and a value: keep_prob:0=1.") from error
        tensor = self._tensor(name, self._source.inputs)
        if self._nodes[node_name(tensor)].op not in PLACEHOLDERS:
            raise StudioError(f"{name} is not an input, so it cannot be fixed.", "Name one of the placeholders.")
        return tensor, number

    def _spec(self, tensor: str, asked: InputShape | None, is_flag: bool) -> TensorSpec:
        node = self._nodes[node_name(tensor)]
        shape: tuple[Dimension, ...] | None
        if node.op in PLACEHOLDERS:
            dtype, is_given = tf.as_dtype(node.attr["dtype"].type), "shape" in node.attr
            declared = tf.TensorShape(node.attr["shape"].shape if is_given else None)
        else:
            dtype, declared = self._inferred(tensor, asked)
        shape = None if declared.rank is None else tuple(declared.as_list())
        if shape == () and self._source.graph.versions.producer < _SCALARS_ARE_MARKED:
            is_measured = any(tensor in data_inputs(other) for other in self._nodes.values() if other.op == "Shape")
            likely = endpoints.likely_shape(self._nodes, tensor) or (None if is_measured and not is_flag else ())
            shape = None if asked and asked.shape is not None else likely
        elif shape is None and not (asked and asked.shape is not None):
            shape = () if is_flag else endpoints.likely_shape(self._nodes, tensor)
        return with_input_shape(TensorSpec(self._name(tensor), shape, dtype.base_dtype.name), asked)

    def _inferred(self, tensor: str, asked: InputShape | None) -> tuple[tf.DType, tf.TensorShape]:
        try:
            graph = import_graph(graph_of(ancestors(self._nodes, [tensor]), self._source.graph))
            found = graph.get_tensor_by_name(tensor)
        except KeyError as error:
            raise StudioError(f"{node_name(tensor)} has no output {tensor}.", "Its first output ends in :0.") from error
        except (tf.errors.OpError, ValueError):  # TensorFlow does not know an operator before it
            return tf.as_dtype((asked and asked.dtype) or "float32"), tf.TensorShape(None)
        return found.dtype, found.shape

"""The subgraph that the options select, and what in it cannot be converted."""

from collections import Counter
from dataclasses import dataclass

from studio.core.formats.channels_last import ChannelsLastOptions, choose_signature, nchw_input_names, with_input_shape
from studio.core.formats.tflite.network import Graph, Network, Operator, Tensor, with_nested
from studio.core.formats.tflite.operators import CONVERTERS
from studio.core.jobs import StudioError
from studio.core.model import TensorSpec


@dataclass(frozen=True)
class Selection:
    graph: Graph
    inputs: dict[Tensor, TensorSpec]  # in the source's layout
    outputs: list[Tensor]
    operators: list[Operator]
    nchw_inputs: list[str]

    @property
    def is_whole(self) -> bool:
        return self.graph.index == 0 and self.outputs == self.graph.outputs

    def tensors(self) -> list[Tensor]:
        used = [tensor for op in with_nested(self.operators) for tensor in (*op.inputs, *op.outputs)]
        return list(dict.fromkeys([*self.inputs, *used, *self.outputs]))

    def computed(self) -> list[Operator]:
        """Return the operators whose results depend on the inputs, as opposed to those that unpack weights."""
        varying, found = set(self.inputs), []
        for operator in self.operators:
            if varying.intersection(operator.inputs):
                found.append(operator)
                varying.update(operator.outputs)
        return found

    def obstacles(self) -> list[str]:
        found = []
        unknown = [op for op in with_nested(self.operators) if op.kind not in CONVERTERS]
        for is_custom, word in ((True, "Custom operators"), (False, "Operators")):
            if counts := Counter(op.kind for op in unknown if op.is_custom == is_custom):
                listed = ", ".join(kind + f" ({count} times)" * (count > 1) for kind, count in counts.items())
                found.append(f"{word} that cannot be converted: {listed}.")
        if types := dict.fromkeys(tensor.type_name.lower() for tensor in self.tensors() if tensor.dtype is None):
            found.append(f"Types of tensor that cannot be converted: {', '.join(types)}.")
        if any(tensor.type_name == "COMPLEX64" for tensor in (*self.inputs, *self.outputs)):
            found.append("An input or output holds complex numbers, which ONNX Runtime cannot take or give.")
        return found

    def last_convertible(self) -> list[Tensor]:
        """Return the tensors at which to stop, so as to convert everything before the unsupported operators."""
        reached = set(self.inputs)
        ends: dict[Tensor, bool] = {}
        for operator in self.computed():
            is_known = all(op.kind in CONVERTERS for op in with_nested([operator]))
            varying = [tensor for tensor in operator.inputs if tensor in reached or tensor in ends]
            if is_known and not any(ends.get(tensor) is False for tensor in varying):
                reached.update(operator.outputs)
            else:
                ends.update({tensor: True for tensor in varying if tensor in reached and tensor not in self.inputs})
                ends.update(dict.fromkeys(operator.outputs, False))
        ends.update({tensor: True for tensor in self.outputs if tensor in reached})
        return [tensor for tensor, is_end in ends.items() if is_end]


def select_subgraph(title: str, network: Network, options: ChannelsLastOptions) -> Selection:
    signature = choose_signature(title, network.signatures, options.signature)
    graph = network.signatures.get(signature, network.graphs[0])
    by_name = {tensor.name: tensor for tensor in graph.tensors}
    for name in options.output_names:
        if name not in by_name:
            raise StudioError(f"{title} has no tensor called {name!r}.", f"Its outputs are: {_names(graph.outputs)}.")
    asked = {entry.name: entry for entry in options.input_shapes}
    for name in asked:
        if by_name.get(name) not in graph.inputs:
            raise StudioError(f"{title} has no input called {name!r}.", f"Its inputs are: {_names(graph.inputs)}.")
    outputs = list(dict.fromkeys([by_name[name] for name in options.output_names] or graph.outputs))
    inputs = {
        tensor: with_input_shape(TensorSpec(tensor.name, tensor.signature, str(tensor.dtype)), asked.get(tensor.name))
        for tensor in graph.inputs
    }
    return Selection(
        graph, inputs, outputs, graph.needed_for(outputs), nchw_input_names(list(inputs.values()), options)
    )


def _names(tensors: list[Tensor]) -> str:
    return ", ".join(tensor.name for tensor in tensors)

"""Copies a model for an edit several times faster than `copy_model`, which is most of what an edit would cost.

It fills onnx_ir's objects directly; a test holds their slots against those set here. The copy shares shapes and types
with the original as well as tensors, so it suits only code that replaces them and never writes into them.
"""

import copy

import onnx_ir as ir
from onnx_ir import _core, _graph_containers, _linked_list

from studio.core.model import copy_model
from studio.core.model.io.reading import gc_paused

_GRAPH, _GRAPHS = ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS
_new, _new_tuple = object.__new__, tuple.__new__


def copy_for_editing(model: ir.Model) -> ir.Model:
    if model.device_configurations:  # they point at values, which only the general copy follows
        return copy_model(model)
    copier = _Copier()
    with gc_paused():
        twin = copy.copy(model)
        twin._metadata, twin._metadata_props = copy.deepcopy(model._metadata), dict(model.metadata_props)
        twin.graph = copier.graph(model.graph)
        twin._functions = {
            key: ir.Function(*key, graph=copier.graph(function.graph), attributes=list(function.attributes.values()))
            for key, function in model.functions.items()
        }
    return twin


class _Twins(dict[ir.Value | None, ir.Value | None]):
    """A value is copied when it is first met, so the nodes need not be in running order."""

    def __missing__(self, value: ir.Value) -> ir.Value:
        twin = self[value] = _new(ir.Value)
        twin._name, twin._shape, twin._type = value._name, value._shape, value._type
        twin._const_value, twin.doc_string, twin._index = value._const_value, value.doc_string, value._index
        twin._metadata = copy.deepcopy(value._metadata) if value._metadata else None
        twin._metadata_props = value._metadata_props.copy() if value._metadata_props else None
        twin._producer = twin._graph = None
        twin._is_graph_input = twin._is_graph_output = twin._is_initializer = False
        twin._uses = {}
        return twin


class _Copier:
    def __init__(self) -> None:
        self._twins: dict = _Twins({None: None})

    def graph(self, graph: ir.Graph) -> ir.Graph:
        twin_of = self._twins.__getitem__
        twin = ir.Graph(
            list(map(twin_of, graph.inputs)),
            list(map(twin_of, graph.outputs)),
            nodes=(),
            doc_string=graph.doc_string,
            opset_imports=dict(graph.opset_imports),
            name=graph.name,
            metadata_props=dict(graph.metadata_props),
        )
        twin._metadata = copy.deepcopy(graph._metadata)
        weights = twin.initializers.data
        for name, value in graph.initializers.data.items():
            weight = weights[name] = twin_of(value)
            weight._is_initializer, weight._graph = True, twin
        twin._name_authority._value_names = graph._name_authority._value_names.copy()
        twin._name_authority._node_names = graph._name_authority._node_names.copy()
        self._copy_nodes(graph, twin)
        return twin

    def _copy_nodes(self, graph: ir.Graph, home: ir.Graph) -> None:
        twin_of, chain = self._twins.__getitem__, home._nodes
        boxes, last = chain._value_ids_to_boxes, chain._root
        for node in graph:
            twin = _new(ir.Node)
            twin._name, twin._domain, twin._op_type = node._name, node._domain, node._op_type
            twin._overload, twin._version, twin.doc_string = node._overload, node._version, node.doc_string
            twin.device_configurations, twin._graph = node.device_configurations, home
            twin._metadata = copy.deepcopy(node._metadata) if node._metadata else None
            twin._metadata_props = node._metadata_props.copy() if node._metadata_props else None
            twin._inputs, twin._outputs = tuple(map(twin_of, node._inputs)), tuple(map(twin_of, node._outputs))
            for index, value in enumerate(twin._inputs):
                if value is not None:
                    value._uses[_new_tuple(_core.Usage, (twin, index))] = None
            for value in twin._outputs:
                value._producer = twin
            attributes = twin._attributes = _new(_graph_containers.Attributes)
            attributes._owner, attributes.data = twin, node._attributes.data.copy()
            for name, attribute in attributes.data.items():
                if attribute._type is _GRAPH or attribute._type is _GRAPHS:
                    attributes.data[name] = self._with_copied_bodies(attribute)
            box = boxes[id(twin)] = last.next = _new(_linked_list._LinkBox)
            box.prev, box.value, box.owning_list = last, twin, chain
            last = box
        last.next, chain._root.prev, chain._length = chain._root, last, len(boxes)

    def _with_copied_bodies(self, attribute: ir.Attr) -> ir.Attr:
        if attribute.is_ref():
            return attribute
        bodies = self.graph(attribute.value) if attribute.type is _GRAPH else list(map(self.graph, attribute.value))
        return ir.Attr(attribute.name, attribute.type, bodies, doc_string=attribute.doc_string)

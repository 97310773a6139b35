"""Runs an ONNX graph one node at a time, keeping only the tensors that are still to be read. Runs in a worker."""

import weakref
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from studio.core.jobs import StudioError, check_cancelled
from studio.core.model import WeightFile
from studio.core.model.graphs import subgraphs
from studio.core.model.io.tensors import stored_tensors
from studio.core.runtime.ort.layers import OnnxGraph, random_nodes, stored_tensor
from studio.core.runtime.ort.session import reported, session_for_proto, session_options

Values = dict[ir.Value, Any]


class Kernels:
    """Sessions of one node, which take their weights as inputs and so serve every node of that kind.

    Two models that share one also share results: a node is not run again on the very same arrays with equal
    weights. So the part of two models that is identical costs one run.
    """

    def __init__(self) -> None:
        self.gpu: int | None = None
        self.files: dict[str, WeightFile] = {}
        # A node's weights are wanted by both sides, and for their table.
        self.read: Any = lru_cache(maxsize=12)(_read)
        self._session = lru_cache(maxsize=48)(self._open)
        self._results: dict[object, tuple[list[Any], list[Any]]] = {}

    def run(self, kernel: bytes, operands: list[Any], fingerprints: Sequence[object], is_random: bool) -> list[Any]:
        """Each operand is an array or a stored tensor. A random node gets a new session, to start its numbers again."""
        key = (kernel, *fingerprints)
        if (earlier := self._cached_results(key, operands)) is not None:
            return earlier
        arrays = [self.read(each) if _is_stored(each) else each for each in operands]
        with reported():
            session = self._open(kernel) if is_random else self._session(kernel)
            results = session.run(
                None, {port.name: array for port, array in zip(session.get_inputs(), arrays, strict=True)}
            )
        if all(isinstance(each, np.ndarray) for each in (*arrays, *results)):
            remembered = [each if _is_stored(each) else weakref.ref(each) for each in operands]
            self._results[key] = (remembered, [weakref.ref(result) for result in results])
        return list(results)

    def forget(self) -> None:
        self._results.clear()
        self.read.cache_clear()

    def _cached_results(self, key: object, operands: list[Any]) -> list[Any] | None:
        if key not in self._results:
            return None
        earlier_operands, references = self._results[key]
        results = [reference() for reference in references]
        if any(result is None for result in results):
            return None
        return results if all(map(self._is_same, earlier_operands, operands)) else None

    def _is_same(self, earlier: Any, operand: Any) -> bool:
        if isinstance(earlier, weakref.ref):
            return earlier() is operand
        return _is_stored(operand) and (earlier is operand or np.array_equal(self.read(earlier), self.read(operand)))

    def _open(self, kernel: bytes) -> Any:
        options = session_options(optimize=False)
        options.enable_cpu_mem_arena = options.enable_mem_pattern = False
        return session_for_proto(onnx.ModelProto.FromString(kernel), self.files, options, self.gpu)


def _read(tensor: ir.TensorProtocol) -> np.ndarray:
    array = tensor.numpy()
    return array.astype(str).astype(object) if tensor.dtype == ir.DataType.STRING else array


def _is_stored(operand: Any) -> bool:
    return operand is not None and not isinstance(operand, np.ndarray | list)


def _can_be_fed(tensor: ir.TensorProtocol) -> bool:
    """ONNX Runtime takes no array of the types that NumPy lacks, such as int4."""
    return tensor.dtype.numpy().type.__module__ == "numpy"


class Interpreter:
    def __init__(self, graph: OnnxGraph, kernels: Kernels) -> None:
        self._graph, self._kernels = graph, kernels
        kernels.files.update({tensor.location: tensor.file for tensor in stored_tensors(graph.model)})

    def compute(self, wanted: Sequence[ir.Value], given: Values) -> Iterator[tuple[ir.Value, Any]]:
        """The values `wanted`, in topological order, from those `given`."""
        graph, values, asked = self._graph, dict(given), set(wanted)
        plan = self._plan(wanted, given)
        readers = Counter(value for node in plan for value in graph.reads[node])
        for node in plan:
            check_cancelled()
            for value, result in self._run(node, values):
                if readers[value]:
                    values.setdefault(value, result)
                if value in asked:
                    yield value, result
            for value in graph.reads[node]:
                readers[value] -= 1
                if not readers[value]:
                    values.pop(value, None)

    def constant(self, value: ir.Value) -> Any:
        tensor = stored_tensor(value)
        return self._kernels.read(tensor) if tensor is not None else next(self.compute([value], {}))[1]

    def _plan(self, wanted: Sequence[ir.Value], given: Values) -> list[ir.Node]:
        """Constant nodes come just before their first reader, so that unpacked weights do not pile up."""
        graph = self._graph

        def is_known(value: ir.Value) -> bool:
            return value in given or (value not in graph.varying and stored_tensor(value) is not None)

        needed = sorted(graph.ancestors(wanted, is_known), key=graph.position.__getitem__)
        varying = [node.outputs[0] for node in needed if node.outputs[0] in graph.varying]
        return graph.ancestors([*varying, *wanted], is_known)

    def _run(self, node: ir.Node, values: Values) -> list[tuple[ir.Value, Any]]:
        operands: Values = {value: values.get(value, stored_tensor(value)) for value in self._graph.reads[node]}
        if missing := [value for value, operand in operands.items() if operand is None and value not in values]:
            raise StudioError(f"Nothing makes {missing[0].name!r}, which {node.name or node.op_type} reads.")
        fed = {value: each for value, each in operands.items() if not _is_stored(each) or _can_be_fed(each)}
        fingerprints = [self._graph.fingerprint(value) if _is_stored(each) else id(each) for value, each in fed.items()]
        kernel, is_random = self._kernel(node, operands, fed), any(random_nodes([node]))
        results = self._kernels.run(kernel, list(fed.values()), fingerprints, is_random)
        return list(zip([value for value in node.outputs if value.name], results, strict=True))

    def _kernel(self, node: ir.Node, operands: Values, fed: Values) -> bytes:
        """A model of the node alone."""
        model, has_bodies = self._graph.model, any(True for _ in subgraphs(node))
        proto = onnx.ModelProto(ir_version=max(model.ir_version, 4))
        for domain, version in model.opset_imports.items():
            proto.opset_import.add(domain=domain, version=version)
        if has_bodies or node.op_identifier() in model.functions:
            proto.functions.extend(map(ir.serde.serialize_function, model.functions.values()))
        ends = [*operands, *(value for value in node.outputs if value.name)]
        # Bodies read the values around them by name. Other nodes get plain names, so that equal nodes share a session.
        names = {value: value.name or "" if has_bodies else f"v{index}" for index, value in enumerate(ends)}
        alone = proto.graph.node.add(op_type=node.op_type, domain=node.domain)
        if node.overload:
            alone.overload = node.overload
        alone.input.extend(names[value] if value else "" for value in node.inputs)
        alone.output.extend(names.get(value, "") for value in node.outputs)
        alone.attribute.extend(ir.serde.serialize_attribute(each) for _, each in sorted(node.attributes.items()))
        for value in ends:
            if value in fed:
                _declare(proto.graph.input.add(name=names[value]), value, fed[value])
            elif value in operands:
                proto.graph.initializer.append(ir.serde.serialize_tensor(operands[value]))
                proto.graph.initializer[-1].name = names[value]
            else:
                proto.graph.output.add(name=names[value])
        proto.graph.name = "node"
        return proto.SerializeToString()


def _declare(port: onnx.ValueInfoProto, value: ir.Value, operand: Any) -> None:
    """Declare a graph input with a type and no shape."""
    if operand is None or isinstance(operand, list):
        if value.type is not None:
            ir.serde.serialize_type_into(port.type, value.type)
        else:
            dtype = ir.DataType.from_numpy(operand[0].dtype) if operand else ir.DataType.FLOAT
            port.type.sequence_type.elem_type.tensor_type.elem_type = dtype
    else:
        port.type.tensor_type.elem_type = (
            operand.dtype if _is_stored(operand) else ir.DataType.from_numpy(operand.dtype)
        )

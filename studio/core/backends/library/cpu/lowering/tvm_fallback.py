"""The long tail: a node with no kernel of ours goes, by itself, through TVM's ONNX front end and operator library."""

from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from tvm import topi

from studio.core.backends.library.cpu.graph.expressions import Expression, apply, cast, compare
from studio.core.backends.library.cpu.graph.operations import TvmFunction
from studio.core.backends.library.cpu.graph.storage import View, allocate, storage_dtype
from studio.core.backends.library.cpu.kernels.tvm_functions import prepare_function
from studio.core.backends.library.cpu.lowering.context import Lowering, Node, Tensor
from studio.core.backends.library.cpu.lowering.gather import take
from studio.core.backends.library.tvm_frontend import follow_calls, frontend_defect, has_converter, import_onnx, refusal
from studio.core.backends.unsupported import CannotEmit
from studio.core.jobs.errors import first_line

NO_SUCH_OPERATOR = "the compiler does not have this operator"
_INDEXED_ALONG_AXIS = ("GatherElements", "ScatterElements")
_INDEXED_BY_TUPLES = ("GatherND", "ScatterND")


def evaluate(node: Node) -> list[Tensor]:
    """Constant folding: compute the outputs of a node whose inputs are all constant."""
    from studio.core.runtime.ort.session import open_session

    if node.op_type.startswith(("Random", "Bernoulli", "Multinomial")):
        raise CannotEmit("it is random")
    try:
        arrays = open_session(ir.from_proto(_one_node_model(node, node.inputs)), optimize=False, threads=1).run(
            None, {}
        )
    except Exception as error:
        raise CannotEmit(first_line(error)) from error
    if not all(isinstance(array, np.ndarray) and array.dtype.kind in "biuf" for array in arrays):
        raise CannotEmit("it does not give tensors of numbers")
    return [Tensor.of(array) for array in arrays]


def lower_with_tvm(lowering: Lowering, node: Node) -> list[Tensor]:
    if reason := frontend_defect(node.source) if has_converter(node.source) else NO_SUCH_OPERATOR:
        raise CannotEmit(reason)
    inputs = [tensor and lowering.dequantized(tensor) for tensor in node.inputs]
    if node.op_type in _INDEXED_ALONG_AXIS + _INDEXED_BY_TUPLES and not node[1].is_constant:
        inputs[1] = _checked_indices(lowering, node)
    computed = [_whole_buffer(lowering, tensor.view) for tensor in inputs if tensor and not tensor.is_constant]
    legalizers = {"relax.cumsum": _cumulative_sum}
    try:
        module = import_onnx(_one_node_model(node, inputs), fuse=True, opset=node.opset, legalizers=legalizers)
        results = _add_calls(lowering, module, computed)
    except Exception as error:
        if any(value.shape is None or not value.shape.is_static() for value in node.source.outputs if value.name):
            raise CannotEmit("the size of its result depends on the data") from error
        raise refusal(node.source, error) from error
    for value, tensor in zip(node.source.outputs, results, strict=False):
        if value.shape is not None and value.shape.is_static() and value.shape.numpy() != tensor.shape:
            raise CannotEmit(f"TVM gives it the shape {list(tensor.shape)}, not {list(value.shape)}")
    declared = [value.dtype.numpy().name if value.dtype else "" for value in node.source.outputs]
    return [
        lowering.map(lambda x: x, tensor, dtype=dtype) if dtype and dtype != tensor.dtype else tensor
        for dtype, tensor in zip(declared, results, strict=False)
    ]


def _checked_indices(lowering: Lowering, node: Node) -> Tensor:
    """TVM's kernels trust their indices. A look-up in a table of one entry fails the run on a bad one first."""
    shape, indices, first = node[0].shape, node[1], node.get("batch_dims", 0)
    by_tuples = node.op_type in _INDEXED_BY_TUPLES
    sizes = np.array(
        shape[first : first + indices.shape[-1]] if by_tuples else shape[node.get("axis", 0)], indices.dtype
    )

    def is_outside(index: Expression, size: Expression) -> Expression:
        return cast(apply("or", compare("less", index, size * -1), compare("less_equal", size, index)), "int32")

    outside = lowering.map(is_outside, indices, Tensor.of(sizes), dtype="int32")
    zeros = lowering.reshape(take(lowering, Tensor.of(np.zeros(1, indices.dtype)), 0, outside), indices.shape)
    return lowering.map(lambda index, zero: index + zero, indices, zeros)


def _whole_buffer(lowering: Lowering, view: View) -> View:
    if view.is_dense and view.size == view.buffer.size and view.buffer.kind == "arena":
        return view
    return lowering.stage(view, range(len(view.shape)))


def _one_node_model(node: Node, inputs: list[Tensor | None]) -> onnx.ModelProto:
    """Make a model of the one node, with its constant inputs as initializers."""
    proto = onnx.NodeProto(op_type=node.op_type, domain=node.source.domain)
    proto.attribute.extend(ir.serde.serialize_attribute(attribute) for attribute in node.source.attributes.values())
    proto.input.extend(f"x{index}" if tensor else "" for index, tensor in enumerate(inputs))
    proto.output.extend(f"y{index}" for index in range(len(node.source.outputs)))
    graph = onnx.helper.make_graph([proto], "node", [], [onnx.ValueInfoProto(name=name) for name in proto.output])
    for name, tensor in zip(proto.input, inputs, strict=True):
        if tensor is None:
            continue
        dtype = np.dtype("bool" if tensor.dtype == "bool" else storage_dtype(tensor.dtype))
        if tensor.is_constant:
            graph.initializer.append(onnx.numpy_helper.from_array(tensor.array.astype(dtype), name))
        else:
            element = onnx.helper.np_dtype_to_tensor_dtype(dtype)
            graph.input.append(onnx.helper.make_tensor_value_info(name, element, tensor.shape))
    opsets = [
        onnx.helper.make_opsetid(domain, version) for domain, version in {proto.domain: 1, "": node.opset}.items()
    ]
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10)


def _cumulative_sum(builder: Any, call: Any) -> Any:
    return builder.call_te(topi.cumsum, call.args[0], call.attrs.axis, None, call.attrs.exclusive)


def _add_calls(lowering: Lowering, module: Any, inputs: list[View]) -> list[Tensor]:
    def call(kernel: Any, read: list[Tensor], types: Any) -> list[Tensor]:
        outputs = [_new_tensor(each.shape, each.dtype) for each in types]
        function, temporaries = prepare_function(module[kernel], lowering.processor)
        written = outputs + [_new_tensor(each.shape, each.dtype) for each in temporaries]
        lowering.add(TvmFunction(function, *(tuple(tensor.view for tensor in part) for part in (read, written))))
        return outputs

    main = module["main"]
    given = [Tensor(view, str(name.ty.dtype.dtype)) for name, view in zip(main.params, inputs, strict=True)]
    return follow_calls(main, given, Tensor.of, call)


def _new_tensor(shape: Any, dtype: Any) -> Tensor:
    name = str(getattr(dtype, "dtype", dtype))
    return Tensor(allocate("uint8" if name == "bool" else name, [int(size) for size in shape]), name)

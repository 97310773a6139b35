"""TVM's ONNX front end: which nodes it converts correctly, and how to call it. Both compilers use it, in a worker."""

import contextlib
import io
import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import onnx
import onnx_ir as ir
import tvm
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx

from studio.core.backends.unsupported import CannotEmit
from studio.core.jobs import log
from studio.core.jobs.errors import first_line
from studio.core.jobs.library_internals import tvm_onnx_operators
from studio.core.model import constant_of

Item = TypeVar("Item")

_TVM_OPERATORS = tvm_onnx_operators()
# The front end ignores domains, and its Attention is ONNX Runtime's. ONNX has since defined another.
_OF_ANOTHER_DOMAIN = "Attention"
_IN_BOTH_DOMAINS = ("DequantizeLinear", "QuantizeLinear")
# Attributes that it ignores or gets wrong, each with the one value at which that is harmless.
_MISHANDLED: dict[str, dict[str, Any]] = {
    "BatchNormalization": {"training_mode": 0},
    "ConvTranspose": {"output_shape": None},
    "DequantizeLinear": {"output_dtype": 0},
    "Resize": {"antialias": 0, "axes": None, "keep_aspect_ratio_policy": "stretch"},
    "RoiAlign": {"mode": "avg"},
    "SpaceToDepth": {"mode": "DCR"},
}


def is_standard(node: ir.Node) -> bool:
    return not node.domain or (node.domain == "com.microsoft" and node.op_type in _IN_BOTH_DOMAINS)


def has_converter(node: ir.Node) -> bool:
    return is_standard(node) and node.op_type != _OF_ANOTHER_DOMAIN and node.op_type in _TVM_OPERATORS


def frontend_defect(node: ir.Node) -> str:
    """Why the front end would crash on the node, or silently compute something else. Empty if it would not."""
    for value in (*node.inputs, *node.outputs):
        if value is not None and value.dtype is not None and value.dtype.numpy().kind not in "biuf":
            return f"it works in {value.dtype.numpy().name}"
    if node.op_type == "Dropout" and any(node.inputs[2:]):
        return "it may be in training mode" if np.any(constant_of(node.inputs[2]) != 0) else ""
    for name, harmless in _MISHANDLED.get(node.op_type, {}).items():
        if name in node.attributes and node.attributes[name].value != harmless:
            return f"its {name} cannot be {node.attributes[name].value}"
    return ""


def refusal(node: ir.Node, error: Exception) -> CannotEmit:
    """What to tell the user of an error in TVM. Its own words go into the log."""
    log(f"TVM on {node.op_type} {node.name or ''}: {first_line(error)}")
    if any(value and value.dtype == ir.DataType.INT64 and constant_of(value) is None for value in node.inputs[1:]):
        return CannotEmit("the compiler cannot take it in this form, in which a setting is computed at run time")
    return CannotEmit("the compiler cannot take it with these types and attributes")


def import_onnx(proto: onnx.ModelProto, fuse: bool, opset: int | None = None, legalizers: Any = None) -> Any:
    """Convert a model to a Relax module whose `main` only calls TIR functions."""
    passes = relax.transform
    steps = [passes.DecomposeOpsForInference(), passes.LegalizeOps(legalizers), passes.FoldConstant()]
    steps += [passes.AnnotateTIROpPattern(), passes.FuseOps(), passes.FuseTIR()] if fuse else []
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        return tvm.transform.Sequential([*steps, passes.DeadCodeElimination()])(from_onnx(proto, opset=opset))


def follow_calls(
    main: Any,
    inputs: Sequence[Item],
    constant: Callable[[np.ndarray], Item],
    call: Callable[[Any, list[Item], Sequence[Any]], list[Item]],
) -> list[Item]:
    """Interpret `main` and return its results. `call` gets each kernel's name, arguments and result types."""
    values: dict[Any, Any] = dict(zip(main.params, inputs, strict=True))

    def value_of(expression: Any) -> Any:
        if expression in values:
            return values[expression]
        if isinstance(expression, relax.Tuple):
            return [value_of(member) for member in expression.fields]
        if isinstance(expression, relax.TupleGetItem):
            return value_of(expression.tuple_value)[expression.index]
        if not isinstance(expression, relax.Call):
            return values.setdefault(expression, constant(expression.value.numpy()))
        if expression.op.name != "relax.call_tir":
            raise CannotEmit("it needs TVM's runtime")
        types = getattr(expression.ty, "fields", None)
        outputs = call(expression.args[0], value_of(expression.args[1]), types or [expression.ty])
        return outputs if types else outputs[0]

    for block in getattr(main.body, "blocks", ()):
        for binding in block.bindings:
            values[binding.var] = value_of(binding.value)
    results = value_of(main.body.body)
    return results if isinstance(results, list) else [results]

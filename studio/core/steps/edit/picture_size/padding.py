"""TensorFlow's SAME padding depends on the size of the map, and is converted to numbers that hold for one size."""

from collections.abc import Iterator

import onnx_ir as ir

from studio.core.model.origins import origin_of
from studio.core.passes.matching import attribute, attributes, int_list, is_op, operand, producer_of
from studio.core.passes.padding import same_pads, window_axes
from studio.core.steps.edit.picture_size.axes import CannotAdapt
from studio.core.steps.edit.picture_size.tracing import Trace

Pads = tuple[int, int]


def find_other_padding(trace: Trace, model: ir.Model) -> tuple[ir.Node, CannotAdapt] | None:
    """Find a layer that TensorFlow would pad in another way at the new size. PyTorch's padding is the same at any."""
    pads = [(node, old, new) for node in model.graph for old, new in _same_padding(trace, node)]
    if not (any(before != after for _, (before, after), _ in pads) or _is_from_tensorflow(model)):
        return None
    cause = CannotAdapt("is padded as TensorFlow pads a map of the old size, and one of this size is padded otherwise")
    return next(((node, cause) for node, old, new in pads if old != new), None)


def _same_padding(trace: Trace, node: ir.Node) -> Iterator[tuple[Pads, Pads]]:
    """For each axis whose explicit padding is SAME at the old size: that padding, and SAME at the new size."""
    if not is_op(node, "Conv", "ConvInteger", "QLinearConv", "MaxPool", "AveragePool"):
        return
    source, extra = node.inputs[0], None
    if (pad := producer_of(source, "Pad")) and operand(pad, 3) is None and (extra := int_list(pad, "pads", 1)):
        source = pad.inputs[0]
    old, new = trace.old.shape(source), trace.new.shape(source)
    weights = trace.old.shape(operand(node, 3 if node.op_type == "QLinearConv" else 1)) or ()
    kernel = attribute(node, "kernel_shape", weights[2:])
    if not old or not new or len(kernel) != len(old) - 2:
        return
    for axis, window in enumerate(window_axes(attributes(node).get, kernel), 2):
        before, after = window.explicit_pads
        if extra:
            before, after = before + extra[axis], after + extra[axis + len(old)]
        was, wanted = (same_pads(shape[axis], window.extent, window.stride) for shape in (old, new))
        if not window.is_same and window.stride > 1 and any(was) and (before, after) == was:
            yield was, wanted


def _is_from_tensorflow(model: ir.Model) -> bool:
    """Our own conversions record that the source had the channels last."""
    origins = (origin_of(value) for node in model.graph for value in node.outputs)
    return model.producer_name in ("tf2onnx", "keras2onnx") or any(origin and origin.axes for origin in origins)

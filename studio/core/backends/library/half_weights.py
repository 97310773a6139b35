"""Rounds a model's weights to float16, for the precision `half`. They stay float32, which a compiler narrows."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from studio.core.devices.processor import Processor
from studio.core.jobs import report
from studio.core.model import constant_of, store_array
from studio.core.model.formatting import plural
from studio.core.passes.matching import is_op

_READERS = ("Conv", "ConvTranspose", "Einsum", "Gather", "Gemm", "MatMul")
_MIN_CHANNELS = 5  # a convolution with fewer reads a picture, or is depthwise: its weights are few, and each counts
_MIN_ELEMENTS = 64
_MAX_ERROR = 2.0**-9  # of a tensor's length: four times the most that rounding within float16's range gives


def halve(sizes: Sequence[ir.Model], processor: Processor, on_gpu: bool) -> list[str]:
    """`sizes` are private copies of one model, legalized. Returns notes."""
    kept, floats = max(map(round_weights, sizes)), processor.isa.floats
    if on_gpu:
        note = "The weights are rounded to float16, in which tiled kernels read them. They multiply in float32."
    elif floats.is_half:
        note = f"Convolutions and matrix products multiply in {floats.source_type}."
    else:
        note = f"The processor '{processor.cpu}' has no 16-bit arithmetic, so the file is halved, but it is no faster."
    return [note] + [f"Kept in float32: {plural(kept, 'weight tensor')} that float16 cannot hold."] * bool(kept)


def round_weights(model: ir.Model) -> int:
    """Gives the number of tensors that stay as they are."""
    weights, kept = [value for value in model.graph.initializers.values() if _is_weight(value)], 0
    for index, value in enumerate(weights):
        report("Rounding the weights", index / len(weights))
        exact = np.asarray(constant_of(value))
        with np.errstate(over="ignore"):
            rounded = exact.astype(np.float16).astype(np.float32)
        if _is_near(rounded, exact):
            value.const_value = store_array(rounded, value.name)
        else:
            kept += 1
    return kept


def _is_weight(value: ir.Value) -> bool:
    tensor, readers = value.const_value, [use.node for use in value.uses()]
    if tensor is None or tensor.dtype != ir.DataType.FLOAT or len(tensor.shape) < 2 or tensor.size < _MIN_ELEMENTS:
        return False
    is_narrow = any(is_op(node, "Conv") for node in readers) and tensor.shape.numpy()[1] < _MIN_CHANNELS
    return not is_narrow and not value.is_graph_output() and all(is_op(node, *_READERS) for node in readers)


def _is_near(rounded: np.ndarray, exact: np.ndarray) -> bool:
    """Nothing overflows, and the tensor is not so small as a whole that float16's subnormals lose its digits."""
    with np.errstate(all="ignore"):
        return bool(
            np.isfinite(rounded).all() and np.linalg.norm(rounded - exact) <= _MAX_ERROR * np.linalg.norm(exact)
        )

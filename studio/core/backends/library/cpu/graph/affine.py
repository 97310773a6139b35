"""Folds constant factors and offsets into the scale and bias before them, so that channel scales cost nothing."""

import math
from collections.abc import Callable

import numpy as np

from studio.core.backends.library.cpu.graph.expressions import Expression, Read, arguments_of
from studio.core.backends.library.cpu.graph.operations import Operation, rewrite_stores
from studio.core.backends.library.cpu.graph.storage import common_shape, constant


def fold_affine(operation: Operation) -> None:
    operation.stores = rewrite_stores(operation.stores, _folded)


def _folded(expression: Expression) -> Expression:
    outer = arguments_of(expression, "add", "multiply") if expression.dtype == "float32" else ()
    inner = arguments_of(outer[0], "add") if outer else ()
    product = arguments_of(inner[0], "multiply") if inner else ()
    if not product:
        return expression
    (x, scale), bias, other = product, inner[1], outer[1]
    if arguments_of(expression, "add"):
        return inner[0] + total if (total := _combined(np.add, bias, other)) else expression
    new_scale, new_bias = (_combined(np.multiply, each, other) for each in (scale, bias))
    return x * new_scale + new_bias if new_scale and new_bias else expression


def _combined(function: Callable[..., np.ndarray], *operands: Expression) -> Expression | None:
    views = [each.view for each in operands if isinstance(each, Read) and each.view.is_constant]
    if len(views) < len(operands) or (shape := common_shape(views)) is None:
        return None
    shaped = [view.reshaped(shape) or view for view in views]
    distinct = [view.with_axes((size if stride else 1, stride) for size, stride in view.axes) for view in shaped]
    if math.prod(np.broadcast_shapes(*(view.shape for view in distinct))) > max(view.size for view in distinct):
        return None
    with np.errstate(all="ignore"):
        result = np.asarray(function(*(view.array for view in distinct)))
    return Read(constant(result).broadcast(shape)) if np.isfinite(result).all() else None

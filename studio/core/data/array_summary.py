"""An array in a few words."""

import numpy as np

from studio.core.model.formatting import element_text
from studio.core.model.specs import format_shape


def tensor_text(array: np.ndarray) -> str:
    kind = f"{format_shape(array.shape)} {'text' if array.dtype.hasobject else array.dtype.name}"
    if array.size <= 8 or array.dtype.kind in "OUSc":
        return ": ".join(filter(None, (kind, values_text(array))))
    return f"{kind}{',' if finite_values(array).size else ';'} {values_text(array)}"


def values_text(array: np.ndarray) -> str:
    """A few values themselves, and of more, their range."""
    if array.size <= 8 or array.dtype.kind in "OUSc":
        return ", ".join(element_text(each, 4) for each in array.flat[:8])
    finite = finite_values(array)
    figures = [f"from {finite.min():.4g} to {finite.max():.4g}, mean {finite.mean():.4g}"] if finite.size else []
    return "; ".join(figures + [f"{array.size - finite.size:,} NaN or infinite"] * (finite.size < array.size))


def finite_values(array: np.ndarray) -> np.ndarray:
    values = array.astype(np.float32, copy=False).ravel()
    is_finite = np.isfinite(values)
    return values if is_finite.all() else values[is_finite]

"""A converter for each operator. Importing a module enters its converters in the table."""

from studio.core.formats.tflite.operators import (  # noqa: F401
    control,
    convolution,
    dense,
    detection,
    elementwise,
    fourier,
    indexing,
    recurrent,
    reduction,
    resizing,
    shaping,
)
from studio.core.formats.tflite.operators.table import CONVERTERS, convert_operators

__all__ = ["CONVERTERS", "convert_operators"]

"""Eight-bit weights in the form that ONNX Runtime multiplies exactly on every processor.

On x86 without VNNI its uint8 x int8 kernels add pairs of products in 16 bits, which saturate. Its uint8 x uint8 kernels
and its depthwise convolutions do not. A build takes the zero point off again, and so gets the same int8 weights.
"""

import numpy as np

UNSIGNED_OFFSET = 128


def as_unsigned(integers: np.ndarray) -> np.ndarray:
    """Return int8 values as uint8, each larger by `UNSIGNED_OFFSET`."""
    return np.asarray(integers.view(np.uint8) ^ np.uint8(UNSIGNED_OFFSET))

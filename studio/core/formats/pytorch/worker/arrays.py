"""Between NumPy's arrays and PyTorch's tensors."""

from typing import Any

import numpy as np
import torch


def as_tensor(array: np.ndarray) -> Any:
    """Convert an array to a tensor. bfloat16 and float8 arrive as ml_dtypes, which torch does not take."""
    return torch.from_numpy(array if array.dtype.type.__module__ == "numpy" else array.astype(np.float32))


def as_array(tensor: Any) -> np.ndarray:
    plain = tensor.dequantize() if tensor.is_quantized else tensor.float() if tensor.dtype == torch.bfloat16 else tensor
    array: np.ndarray = plain.detach().cpu().numpy()
    return array

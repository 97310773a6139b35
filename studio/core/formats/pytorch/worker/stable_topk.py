"""Breaks ties in `topk` by position, as ONNX does. PyTorch leaves their order open, so either choice is its answer."""

from typing import Any

import torch
from torch.overrides import TorchFunctionMode


class StableTopK(TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (_topk if function in (torch.topk, torch.Tensor.topk) else function)(*args, **kwargs or {})


def _topk(input: Any, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    ordered = torch.sort(input, dim=dim, descending=largest, stable=True)
    return torch.return_types.topk([part.narrow(dim, 0, k) for part in ordered])

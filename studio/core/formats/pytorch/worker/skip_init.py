"""Skips the random initialization of weights that a checkpoint is about to replace."""

from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_INITIALIZERS = {"normal_", "uniform_", "erfinv_", "kaiming_uniform_", "kaiming_normal_", "trunc_normal_"}


class SkipInit(TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if getattr(function, "__name__", "") in _INITIALIZERS:
            target = args[0] if args else kwargs.get("tensor")
            if isinstance(target, torch.nn.Parameter):
                return target.data.zero_()
        return function(*args, **kwargs)

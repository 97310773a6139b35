"""Finds where one batch norm feeds the next through an activation and a convolution."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch.nn.functional as F
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from studio.core.jobs.library_internals import torch_tensor_version

_ACTIVATIONS = frozenset(
    ["relu", "relu6", "hardtanh", "leaky_relu", "silu", "hardswish", "gelu", "mish", "elu", "celu", "selu", "tanh"]
)
_CONV_DEFAULTS = {"input": None, "weight": None, "bias": None, "stride": 1, "padding": 0, "dilation": 1, "groups": 1}


@dataclass(frozen=True)
class Link:
    """Its fields are filled in as the network runs, in this order."""

    gamma: Any  # of the first batch norm
    beta: Any
    name: str = ""  # of the activation
    activation: Callable[[Any], Any] = lambda x: x
    conv: Any = None  # the convolution's arguments by name
    size: tuple[int, ...] = ()  # of the feature map that it reads
    mean: Any = None  # as the second batch norm recorded them
    variance: Any = None


class LinkFinder(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.links: list[Link] = []
        self._begun = WeakIdKeyDictionary()  # by tensor: the link that ends in it, and the tensor's version then

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "").rstrip("_")
        if name not in {*_ACTIVATIONS, "batch_norm", "conv2d"} or not args:
            return func(*args, **kwargs)
        link, version = self._begun.get(args[0], (None, 0))
        link = link if torch_tensor_version(args[0]) == version else None
        result, settings = func(*args, **kwargs), args[1:]
        if func is F.batch_norm:
            given = inspect.signature(func).bind(*args, **kwargs).arguments
            if link and link.conv and given["running_mean"] is not None:
                self.links.append(replace(link, mean=given["running_mean"], variance=given["running_var"]))
            link = None if given.get("bias") is None else Link(given["weight"], given["bias"])
        elif link and not link.name and name in _ACTIVATIONS:
            link = replace(link, name=name, activation=lambda x: func(x.clone(), *settings, **kwargs))
        elif link and link.name and not link.conv and name == "conv2d":
            conv = _CONV_DEFAULTS | dict(zip(_CONV_DEFAULTS, args, strict=False)) | kwargs
            size = tuple(conv.pop("input").shape[2:])
            link = None if isinstance(conv["padding"], str) else replace(link, conv=conv, size=size)
        else:
            link = None
        self._begun[result] = link, torch_tensor_version(result)
        return result

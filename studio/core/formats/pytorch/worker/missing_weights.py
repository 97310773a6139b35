"""Weights that a file lacks. Published models leave out those that only training reads."""

from typing import Any

from torch.overrides import TorchFunctionMode

from studio.core.formats.pytorch.worker.forward_hooks import named_tensors
from studio.core.jobs import StudioError


class MissingWeightGuard(TorchFunctionMode):
    """Raises `error` at the end of a block in which any of `weights` was read."""

    def __init__(self, weights: list[Any], error: StudioError) -> None:
        super().__init__()
        self._weights, self._error, self._was_read = {id(each): each for each in weights}, error, False

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._was_read |= any(id(tensor) in self._weights for _, tensor in named_tensors([args, kwargs]))
        return function(*args, **kwargs or {})

    def __exit__(self, *exc_info: Any) -> None:
        super().__exit__(*exc_info)
        if self._was_read:
            raise self._error

"""Makes modules from the stubs of a network that was pickled whole, without running its pickle.

Only classes from an allow-list are made, and no constructor is called. A module gets its saved children, tensors and
plain settings, so its activations, epsilons and channel counts are those that it was trained with.
"""

from collections.abc import Callable
from typing import Any

import torch

from studio.core.formats.pytorch.pickles import Stub, fields_of, unwrap
from studio.core.formats.pytorch.tensors import SavedTensor
from studio.core.formats.pytorch.worker.arrays import as_tensor

_BOOKKEEPING = frozenset({*vars(torch.nn.Module()), "type"})  # YOLO labels each layer with its class in `type`
_OTHER_FORWARDS = ("forward_fuse", "forward_split", "fuseforward")  # fusing or exporting swaps one of these in
_LATER_SETTINGS = {  # that files from older versions of PyTorch lack
    torch.nn.Upsample: {"recompute_scale_factor": None},
    torch.nn.GELU: {"approximate": "none"},
}
_MAX_SETTING_LENGTH = 1024


class NotRestorable(Exception):
    """The message completes "The network ..."."""


def restore(saved: Stub, class_of: Callable[[str], Any]) -> Any:
    kind, fields = class_of(saved.saved_as), fields_of(saved)
    if fields.get("_forward_hooks") or fields.get("_forward_pre_hooks"):
        raise NotRestorable(f"has a {saved.class_name} with a hook, as pruning or quantizing leaves, which is code")
    module = object.__new__(kind)
    torch.nn.Module.__init__(module)
    vars(module).update(_LATER_SETTINGS.get(kind, {}))
    for name, value in fields.items():
        if isinstance(name, str) and name not in _BOOKKEEPING:
            _restore_setting(module, name, unwrap(value))
    for name, value in fields_of(fields.get("_parameters")).items():
        module._parameters[name] = None if value is None else torch.nn.Parameter(_tensor(value), requires_grad=False)
    for name, value in fields_of(fields.get("_buffers")).items():
        module._buffers[name] = None if value is None else _tensor(value)
    for name, child in fields_of(fields.get("_modules")).items():
        module._modules[name] = None if child is None else restore(child, class_of)
    return module


def _restore_setting(module: Any, name: str, value: Any) -> None:
    if name == "forward" and isinstance(value, Stub) and value.arguments[-1:] in [(one,) for one in _OTHER_FORWARDS]:
        module.forward = getattr(module, value.arguments[-1], module.forward)
    elif name.startswith("__") or callable(getattr(type(module), name, None)):
        raise NotRestorable(f"has a {type(module).__name__} whose {name[:40]} was replaced by other code")
    elif isinstance(value, SavedTensor):
        vars(module)[name] = _tensor(value)
    elif isinstance(value, list | tuple) and len(value) <= _MAX_SETTING_LENGTH:
        if all(map(_is_plain, items := [unwrap(item) for item in value])):
            vars(module)[name] = type(value)(items)
    elif _is_plain(value):
        vars(module)[name] = value


def _is_plain(value: Any) -> bool:
    return value is None or isinstance(value, int | float | str)


def _tensor(saved: Any) -> Any:
    saved = unwrap(saved)
    if not isinstance(saved, SavedTensor) or not saved.in_bounds:
        raise NotRestorable("has a weight that is damaged, or is not a plain tensor")
    tensor = as_tensor(saved.numpy())
    return tensor.float().contiguous() if tensor.is_floating_point() else tensor

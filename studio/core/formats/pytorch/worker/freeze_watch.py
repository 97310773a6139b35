"""Watches a trace for the places where Python takes a value out of a tensor.

PyTorch warns of most of them, but not of all, and its warnings do not tell a fixed size from the data.
"""

import contextlib
import dis
import linecache
import sys
import traceback
import zlib
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from studio.core.formats.pytorch.frozen_value import Dependence, FrozenValue
from studio.core.formats.pytorch.worker.dependencies import Dependencies, propagate
from studio.core.formats.pytorch.worker.forward_hooks import named_tensors
from studio.core.formats.pytorch.worker.scripts import is_user_module
from studio.core.formats.pytorch.worker.statements import use_at
from studio.core.jobs.library_internals import torch_graph_being_traced, torch_traced_value_id

_DECISIONS = frozenset(["__bool__", "__contains__", "is_nonzero", "equal", "allclose"])
_CONTENTS = _DECISIONS | frozenset(
    ["__int__", "__index__", "__float__", "__complex__", "__array__", "item", "tolist", "numpy"]
)
_FROM_LISTS = frozenset(["tensor", "as_tensor", "asarray", "new_tensor"])
_COMPARISONS = frozenset(["eq", "ne", "lt", "le", "gt", "ge"])
_MADE_FOR_TRACING = ("torchvision.models.detection.", "torchvision.ops.")  # they take other paths in a trace
_PLUMBING = (__name__, "torch._tensor", "torch.overrides", "numpy")


class FreezeWatch(TorchFunctionMode):
    """Lists in `found` the frozen values that depend on the data or on an open size, and are not merely checked."""

    def __init__(self, network: Any, is_open: Sequence[bool]) -> None:
        super().__init__()
        self.found: list[FrozenValue] | None = None  # until a trace has ended
        self._is_open = is_open  # for each input, whether it has an open size
        self._paths = {id(module): path for path, module in network.named_modules()}
        self._sites: dict[tuple[str, int, int], FrozenValue] = {}
        self._reads: list[tuple[FrozenValue, int, bool]] = []  # with the traced value, and whether its shape was read
        self._margins: list[float] = []

    @contextlib.contextmanager
    def watching(self, inputs: Sequence[Any]) -> Iterator[None]:
        linecache.checkcache()
        sources = {
            torch_traced_value_id(tensor): Dependencies(
                Dependence.DATA, Dependence.OPEN_SIZES if is_open else Dependence.NOTHING
            )
            for tensor, is_open in zip(inputs, self._is_open, strict=True)
        }
        with self:
            yield
        known = propagate(torch_graph_being_traced(), sources) if self._reads else {}
        for frozen, value, is_shape in self._reads:
            frozen.depends_on = max(frozen.depends_on, known[value].shape if is_shape else known[value].contents)
        self.found = [frozen for frozen in self._sites.values() if frozen.depends_on]

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name == "__get__" and func.__self__ is torch.Tensor.data and type(args[0]) is torch.Tensor:
            return args[0].detach()  # the same tensor, which the tracer can follow
        result = func(*args, **(kwargs or {}))
        if name in _CONTENTS:
            self._record(_tensors(args), result, is_branch=name in _DECISIONS)
        elif name == "__len__" or (name == "unbind" and sys._getframe(1).f_code.co_name == "__iter__"):
            self._record(args[:1], int(args[0].shape[0]), is_shape=True)
        elif name in _FROM_LISTS and (listed := _tensors([arg for arg in args if isinstance(arg, list | tuple)])):
            self._record(listed, result.tolist())
        elif name.strip("_") in _COMPARISONS and len(args) == 2 and all(map(_is_number, args)):
            self._margins.append(float(args[0]) - float(args[1]))
        return result

    def _record(self, tensors: Sequence[Any], value: Any, is_branch: bool = False, is_shape: bool = False) -> None:
        margins, self._margins = self._margins, []
        frames = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
        frame = next(frame for frame in frames if not frame.f_globals.get("__name__", "").startswith(_PLUMBING))
        is_unpacking = dis.opname[frame.f_code.co_code[frame.f_lasti]] == "UNPACK_SEQUENCE"  # any other length raises
        module = frame.f_globals.get("__name__", "")
        if is_unpacking or module.startswith(_MADE_FOR_TRACING) or (use := use_at(frame)) == "checks":
            return
        file, line = frame.f_code.co_filename, frame.f_lineno
        is_suspect = use == "computes" and is_user_module(module)
        frozen = FrozenValue(file, line, frame.f_lasti, linecache.getline(file, line).strip(), is_branch, is_suspect)
        frozen = self._sites.setdefault(frozen.site, frozen)
        frozen.values.append(str(zlib.crc32(value.tobytes()) if hasattr(value, "tobytes") else value))
        frozen.margins += margins
        frozen.modules.append(next((path for path in map(self._module_of, frames) if path is not None), ""))
        for tensor in tensors:
            with contextlib.suppress(RuntimeError):  # a weight that the tracer does not know
                self._reads.append((frozen, torch_traced_value_id(tensor), is_shape))

    def _module_of(self, frame: FrameType) -> str | None:
        code = frame.f_code
        return self._paths.get(id(frame.f_locals.get(code.co_varnames[0]))) if code.co_argcount else None


def _tensors(arguments: Sequence[Any]) -> list[Any]:
    return [tensor for _, tensor in named_tensors(list(arguments))]


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) or (isinstance(value, torch.Tensor) and value.dim() == 0)

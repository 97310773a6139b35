"""Compiles modules with TorchScript, which keeps the branches and loops that tracing freezes."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from studio.core.formats.pytorch.worker.exporters import as_export_error
from studio.core.formats.pytorch.worker_messages import ROOT


@contextlib.contextmanager
def scripted(wrapper: Any, paths: Iterable[str]) -> Iterator[None]:
    """Replace the network's modules at `paths` by their scripts for a while. The empty path is the whole network."""
    wanted = {f"{ROOT}.{path}".rstrip(".") for path in paths}
    outermost = [path for path in wanted if not any(path.startswith(f"{other}.") for other in wanted)]
    with contextlib.ExitStack() as restore:
        for path in outermost:
            module = wrapper.get_submodule(path)
            with as_export_error():
                wrapper.set_submodule(path, torch.jit.script(module))
            restore.callback(wrapper.set_submodule, path, module)
        yield

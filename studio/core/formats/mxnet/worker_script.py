"""Runs a model in MXNet itself. This is a script for the user's own Python, which has only MXNet and NumPy."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import numpy as np


def version() -> str:
    import mxnet

    return str(mxnet.__version__)


class Runner:
    def __init__(self, symbol: str, params: Path) -> None:
        import mxnet

        self._mxnet, self._document = mxnet, json.loads(symbol)
        self._stored = {}
        with open(params, "rb") as file:  # MXNet's own loader cannot open every path on Windows
            for name, array in dict(mxnet.nd.load_frombuffer(file.read())).items():
                self._stored[name[4:] if name.startswith(("arg:", "aux:")) else name] = array
        self._bound: tuple[Any, Any] = (None, None)

    def run(self, feeds: dict[str, np.ndarray], entries: list[tuple[int, int]]) -> list[np.ndarray]:
        """Compute the outputs `entries`: each is a node's index in the file, and which of its outputs."""
        shapes = {name: x.shape for name, x in feeds.items()}
        if self._bound[0] != (shapes, entries):
            self._bound = (shapes, entries), self._bind(feeds, entries)
        executor = self._bound[1]
        for name, x in feeds.items():
            if name in executor.arg_dict:
                executor.arg_dict[name][:] = x
        return [output.asnumpy() for output in executor.forward(is_train=False)]

    def _bind(self, feeds: dict[str, np.ndarray], entries: list[tuple[int, int]]) -> Any:
        mxnet = self._mxnet
        symbol = mxnet.sym.load_json(
            json.dumps({**self._document, "heads": [[*entry, 0] for entry in entries]}, ensure_ascii=False)
        )
        known = {**self._stored, **feeds}
        shapes = {name: known[name].shape for name in symbol.list_arguments() if name in known}
        types = {name: known[name].dtype for name in shapes}
        executor = symbol.simple_bind(mxnet.cpu(), grad_req="null", type_dict=types, **shapes)
        for name, array in {**executor.arg_dict, **executor.aux_dict}.items():
            if name in self._stored and name not in feeds:
                self._stored[name].as_in_context(mxnet.cpu()).astype(array.dtype).copyto(array)
        return executor

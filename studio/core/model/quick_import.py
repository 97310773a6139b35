"""Imports onnx_ir without SymPy, which it needs only for arithmetic on named sizes.

SymPy would take a third of the program's start and 35 MB in each process. It is imported when onnx_ir first uses it.
"""

import importlib
import sys
import types
from typing import Any


class _DeferredSympy(types.ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if sys.modules.get("sympy") is self:  # onnx_ir is filling a table of functions, to call later
            return lambda *arguments: getattr(self, name)(*arguments)
        return getattr(importlib.import_module("sympy"), name)


if "sympy" not in sys.modules:
    sys.modules["sympy"] = _DeferredSympy("sympy")
    try:
        importlib.import_module("onnx_ir")
    finally:
        del sys.modules["sympy"]

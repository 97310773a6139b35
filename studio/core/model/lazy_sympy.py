"""Imports onnx_ir without SymPy, which it needs only for arithmetic on symbolic dimensions.

SymPy would take a third of the program's start and 35 MB in each process. While onnx_ir is imported, a placeholder
stands in `sys.modules`; it imports the real SymPy on first use. `tests/core/model/test_lazy_sympy.py` fails if onnx_ir
starts to use SymPy in a way that the placeholder does not cover.
"""

import importlib
import sys
import types
from typing import Any


class _LazySympy(types.ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if sys.modules.get("sympy") is self:  # onnx_ir is filling a table of functions, to call later
            return lambda *arguments: getattr(self, name)(*arguments)
        return getattr(importlib.import_module("sympy"), name)


if "sympy" not in sys.modules:
    sys.modules["sympy"] = _LazySympy("sympy")
    try:
        importlib.import_module("onnx_ir")
    finally:
        del sys.modules["sympy"]

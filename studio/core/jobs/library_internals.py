"""Every use of another library's private names and inner workings. None of these has a public counterpart.

`tests/core/jobs/test_library_internals.py` fails when one of them changes. Each library is imported on first use.
"""

import importlib
import pickle
import sys
import types
from collections.abc import Sequence
from typing import Any

from studio.core.jobs.wire import resolve

PythonUnpickler = pickle._Unpickler  # the C one allocates whatever a damaged memo index asks for
_NUMPY_FEATURE_NAMES = {
    "fma": "FMA3",
    "sse4.1": "SSE41",
    "sse4.2": "SSE42",
    "dotprod": "ASIMDDP",
    "fullfp16": "ASIMDHP",
}


class _LazySympy(types.ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if sys.modules.get("sympy") is self:  # onnx_ir is filling a table of functions, to call later
            return lambda *arguments: getattr(self, name)(*arguments)
        return getattr(importlib.import_module("sympy"), name)


def import_onnx_ir_without_sympy() -> None:
    """onnx_ir needs SymPy only for arithmetic on symbolic dimensions, and it costs a third of the program's start."""
    if "sympy" not in sys.modules:
        sys.modules["sympy"] = _LazySympy("sympy")
        try:
            importlib.import_module("onnx_ir")
        finally:
            del sys.modules["sympy"]


def import_tvm_without_torch() -> None:
    """TVM imports PyTorch wherever it is installed, only to exchange tensors with it. That is half of TVM's start."""
    if "torch" not in sys.modules:
        sys.modules["torch"] = None  # type: ignore[assignment]
        try:
            importlib.import_module("tvm")
        finally:
            del sys.modules["torch"]


def probe_cpu_feature(feature: str) -> bool | None:
    """Whether this processor reports a feature, given by LLVM's name. None if NumPy does not ask for it."""
    features = resolve("numpy._core._multiarray_umath:__cpu_features__")
    return features.get(_NUMPY_FEATURE_NAMES.get(feature, feature.upper()))


def tvm_onnx_operators() -> frozenset[str]:
    """The op types that TVM's ONNX front end converts."""
    return frozenset(resolve("tvm.relax.frontend.onnx.onnx_frontend:_get_convert_map")())


def is_torch_batch_norm(module: Any) -> bool:
    return isinstance(module, resolve("torch.nn.modules.batchnorm:_BatchNorm"))


def torch_tensor_version(tensor: Any) -> int:
    """A count that grows with each in-place change."""
    return int(tensor._version)


def run_torch_trace(module: Any, inputs: Sequence[Any]) -> None:
    """Trace as the ONNX exporter does, without exporting."""
    resolve("torch.jit:_get_trace_graph")(module, inputs, strict=False)


def torch_graph_being_traced() -> Any:
    return resolve("torch._C:_get_tracing_state")().graph()


def torch_traced_value_id(tensor: Any) -> int:
    """The number of the tensor's value in the graph being traced. Raises RuntimeError if it has none."""
    return int(resolve("torch._C:_get_value_trace")(tensor).unique())

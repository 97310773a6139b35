"""The private names of NumPy and TVM that the compilers use. Neither library has a public way to ask these things."""

from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found]
from tvm.relax.frontend.onnx.onnx_frontend import _get_convert_map

TVM_OPERATORS = frozenset(_get_convert_map())  # the op types that TVM's ONNX front end converts
_NUMPY_NAMES = {"fma": "FMA3", "sse4.1": "SSE41", "sse4.2": "SSE42", "dotprod": "ASIMDDP"}


def probe_cpu_feature(feature: str) -> bool | None:
    """Whether this processor reports a feature, given by LLVM's name. None if NumPy does not ask for it."""
    return __cpu_features__.get(_NUMPY_NAMES.get(feature, feature.upper()))

"""The two compilers, and what they hand back."""

from dataclasses import dataclass
from pathlib import Path

from studio.core.backends.library.linking import UnlinkedCode

_CPU, _OPENCL = "studio.core.backends.library.cpu.entry", "studio.core.backends.library.opencl.entry"
COMPILERS = {"cpu": f"{_CPU}:compile_model", "gpu": f"{_OPENCL}:compile_model"}
FIND_UNSUPPORTED = {"cpu": f"{_CPU}:unsupported_nodes", "gpu": f"{_OPENCL}:unsupported_nodes"}
"""By accelerator. Each module has `unsupported_nodes` and `compile_model`."""


class NotLowered(Exception):
    """The compiler cannot take this form of an operator. The message says why, for the user."""


@dataclass(frozen=True)
class TensorInfo:
    name: str
    shape: tuple[int, ...]
    dtype: str
    """A NumPy name."""


@dataclass(frozen=True)
class KernelInfo:
    """One call of a run, in the order of `NAME_profile`'s times."""

    description: str
    nodes: tuple[str, ...]
    """The names of the ONNX nodes that were fused into it."""
    operations: int
    """Multiplications and additions, as the source model counts them."""


@dataclass(frozen=True)
class Unsupported:
    """A node that cannot be built."""

    node: str
    op_type: str
    output: str
    reason: str
    deciding_inputs: tuple[str, ...] = ()
    """Inputs of the model, of a few numbers each, from which alone one of its operands follows."""


@dataclass(frozen=True)
class CompiledModel:
    code: UnlinkedCode
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    kernels: tuple[KernelInfo, ...]
    layers: tuple[TensorInfo, ...]
    """In a debug build, the ONNX tensors that `NAME_layer` gives, in its order."""
    memory_bytes: int
    """What one handle allocates when it is opened with one thread."""
    listing: Path | None = None
    """In a debug build, the compiler's IR as text."""

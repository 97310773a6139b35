"""The types that every compiler returns."""

from dataclasses import dataclass, field
from pathlib import Path

from studio.core.backends.library.linking import UnlinkedCode


@dataclass(frozen=True)
class TensorInfo:
    name: str
    shape: tuple[int, ...]
    dtype: str  # a NumPy name


@dataclass(frozen=True)
class KernelInfo:
    """One kernel call, in the order of `NAME_profile`'s times."""

    description: str
    nodes: tuple[str, ...]  # the names of the ONNX nodes that were fused into it
    operations: int  # FLOPs, as the source model counts them


@dataclass(frozen=True)
class CompiledSize:
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]


@dataclass(frozen=True)
class CompiledModel:
    code: UnlinkedCode
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    kernels: tuple[KernelInfo, ...]
    layers: tuple[TensorInfo, ...]  # in a debug build, the ONNX tensors that `NAME_layer` gives, in its order
    memory_bytes: int  # what the first handle allocates when it is opened with one thread
    listing: Path | None = None  # in a debug build, the compiler's IR as text
    counted: dict[str, dict[int, str]] = field(default_factory=dict)  # by output, as in the manifest's `Output`
    further: tuple[CompiledSize, ...] = ()  # the sizes after the main one, which all else here describes

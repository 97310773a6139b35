"""What the compiler hands to the linker."""

from dataclasses import dataclass
from pathlib import Path

OPEN_ERRORS = {
    1: "An argument is null.",
    2: "There is not enough memory.",
    3: "This processor lacks instructions that the library was built for.",
    4: "The threads could not be started.",
}
RUN_ERRORS = {
    1: "An argument is null.",
    5: "An index in the input, such as a token number, is out of range.",
}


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
class Compiled:
    """Compile `sources` with `folder` on the include path, and link them with `objects`."""

    folder: Path
    objects: tuple[Path, ...]
    sources: tuple[Path, ...]
    weights: Path
    """Included by one of the sources, so that it ends up inside the library."""
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    kernels: tuple[KernelInfo, ...]
    layers: tuple[TensorInfo, ...]
    """In a debug build, the ONNX tensors that `NAME_layer` gives, in its order."""
    exports: tuple[str, ...]
    memory_bytes: int
    """What one handle allocates when it is opened with one thread."""
    listing: Path | None = None
    """In a debug build, the compiler's IR as text."""

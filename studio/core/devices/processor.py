"""The processor that a library is compiled for, reduced to what the kernels need to know."""

from dataclasses import dataclass
from typing import Literal

DotProduct = Literal["vnni", "sdot", "pairs", "widening"]

X86_FEATURES = {
    "ssse3": (1, 0, 2, 9),
    "sse4.1": (1, 0, 2, 19),
    "sse4.2": (1, 0, 2, 20),
    "avx": (1, 0, 2, 28),
    "f16c": (1, 0, 2, 29),
    "fma": (1, 0, 2, 12),
    "avx2": (7, 0, 1, 5),
    "avxvnni": (7, 1, 0, 4),
    "avx512f": (7, 0, 1, 16),
    "avx512dq": (7, 0, 1, 17),
    "avx512bw": (7, 0, 1, 30),
    "avx512vl": (7, 0, 1, 31),
    "avx512vbmi": (7, 0, 2, 1),
    "avx512vnni": (7, 0, 2, 11),
}
"""The extensions that kernels use, each with its CPUID leaf, subleaf, register and bit."""


@dataclass(frozen=True)
class Processor:
    """A target in LLVM's words. `compiler.toolchain:find_processor` makes one from a processor's name."""

    triple: str
    cpu: str
    features: tuple[str, ...] = ()
    """Every instruction set that the code may use, such as "avx2" or "dotprod"."""

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def vector_bytes(self) -> int:
        if {"avx512f", "avx512bw", "avx512vl", "avx512dq"} <= set(self.features):
            return 64
        return 32 if "avx2" in self.features else 16

    @property
    def lanes(self) -> int:
        """How many 32-bit numbers one vector register holds."""
        return self.vector_bytes // 4

    @property
    def registers(self) -> int:
        return 32 if self.is_arm or self.vector_bytes == 64 else 16

    @property
    def cache_bytes(self) -> int:
        """The second-level cache that one core of this kind can count on."""
        return 1 << 20 if self.vector_bytes == 64 else 1 << 19

    @property
    def table_bytes(self) -> int:
        """The widest values for which a look-up in a table of 256 beats working out an activation."""
        if self.is_arm:
            return 1
        return 4 if self.vector_bytes == 64 and "avx512vbmi" in self.features else 0

    @property
    def dot_product(self) -> DotProduct:
        """How 8-bit products are summed: four at once (vnni, sdot), as 16-bit pairs, or one by one."""
        if self.is_arm:
            return "sdot" if "dotprod" in self.features else "widening"
        needed = "avx512vnni" if self.vector_bytes == 64 else "avxvnni"
        return "vnni" if needed in self.features else "pairs"

"""The table of instruction sets: all that the CPU compiler knows about a processor."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from studio.core.jobs import StudioError


@dataclass(frozen=True)
class Architecture:
    """What LLVM and the generated driver need for a family of instruction sets."""

    name: str
    triple_names: tuple[str, ...]
    default_cpu: str  # runs everywhere
    example_cpus: str
    llvm_cpu: str
    llvm_features: tuple[str, ...]
    clang_flags: tuple[str, ...]
    feature_checks: Mapping[str, str]
    """The extensions that kernels may use, by LLVM's names, each with its test from resources/runtime/processor.h."""
    os_checks: Mapping[str, str] = field(default_factory=dict)
    """Tests that the operating system saves an extension's registers. The first that applies covers the rest."""
    half_features: tuple[str, ...] = ()  # which only a library of the precision `half` may use
    linux_features: tuple[str, ...] = ()  # which Windows and macOS are not asked for, and so go without


@dataclass(frozen=True)
class Arithmetic:
    """A multiply-accumulate step, which adds `depth` products to each lane of a vector of sums."""

    source_type: str
    weight_type: str
    depth: int = 1
    intrinsic: str = ""  # the dot product instruction, if the depth is more than 1
    accumulates: bool = True  # False if the intrinsic must be followed by an addition
    widened_by: str = ""  # if the intrinsic adds only pairs, in 16 bits: the one that adds the pairs
    weights_first: bool = False  # the order of the intrinsic's operands
    takes_two_rows: bool = False  # Arm's smmla, whose sums are a square of two rows and two columns
    shares: int = 1  # how many neighbouring lanes share the `depth` of one sum, and are added up at the end

    @property
    def is_float(self) -> bool:
        return "float" in self.source_type

    @property
    def is_half(self) -> bool:
        return self.source_type in ("float16", "bfloat16")

    @property
    def sum_type(self) -> str:
        return "float16" if self.source_type == "float16" else "float32" if self.is_float else "int32"

    def lanes(self, isa: "InstructionSet") -> int:
        """How many sums one vector register holds."""
        return isa.vector_bytes // (2 if self.sum_type == "float16" else 4 * self.shares)


def _microcontroller(name: str, cpu: str, *features: str) -> Architecture:
    """For the general kernels. devices/microcontrollers.py has the rest."""
    return Architecture(name, (name,), cpu, cpu, cpu, features, ("-fno-pic", *_BARE_FLAGS[name[:5]]), {})


_BARE_FLAGS = {"thumb": ("-mfloat-abi=softfp", "-meabi", "gnu"), "riscv": ("-mabi=ilp32",)}
MICROCONTROLLERS = (
    _microcontroller("thumbv6m", "cortex-m0plus", "+strict-align"),
    _microcontroller("thumbv7em", "cortex-m4"),
    _microcontroller("thumbv8m.main", "cortex-m33"),
    _microcontroller("thumbv8.1m.main", "cortex-m55"),
    _microcontroller("riscv32", "generic-rv32", "+m", "+c"),
)

_IN_ORDER_CORES = ("cortex-a35", "cortex-a53", "cortex-a55", "cortex-a510", "cortex-a520")

FLOAT32 = Arithmetic("float32", "float32")


@dataclass(frozen=True)
class InstructionSet:
    name: str
    architecture: Architecture
    requires: tuple[str, ...]
    vector_bytes: int
    registers: int  # vector registers
    address_registers: int  # how many row pointers a tile can keep
    cache_bytes: int  # the L2 cache that one core can count on
    int8: Arithmetic  # for 8-bit activations and weights
    int9: Arithmetic  # for 8-bit activations, and weights that outgrow int8 once their zero point is subtracted
    int16: Arithmetic  # for 16-bit activations
    int7: Arithmetic | None = None  # in place of `int8`, where the weights are too small to saturate it
    int8_matrix: Arithmetic | None = None  # in place of `int8`, where the channels fill its depth
    floats: Arithmetic = FLOAT32  # for the products of float layers
    has_fma: bool = False
    has_multiply_by_lane: bool = False
    has_shift_by_lane: bool = False  # each by a count of its own
    has_nan_min_max: bool = False  # minimum and maximum that propagate a NaN from either operand
    has_scalef: bool = False  # AVX-512's x * 2**n
    has_piecewise: bool = False  # AVX-512's shuffle of 32 floats, which picks a polynomial for each lane
    fuses_attention: bool = False  # its kernel needs wide vectors, and broadcasts that cost only their load
    looks_ahead: bool = False  # whether a tile's loop has room to prefetch the next layer's weights
    unrolls_large_tiles: bool = False  # elsewhere LLVM would interleave the unrolled steps, and spill
    pack_intrinsic: str = ""  # x86's saturating narrowing, with {} for the types' suffix
    has_saturating_narrow: bool = False  # Arm's conversions, which need no clamp before them
    table_lookup: Literal["", "tbl", "vpermi2b"] = ""  # the byte shuffle that indexes a table of 256
    table_bytes: int = 0  # the widest result for which that beats computing an activation


X86_64 = Architecture(
    name="x86_64",
    triple_names=("x86_64",),
    default_cpu="x86-64-v2",
    example_cpus="x86-64-v3, skylake-avx512 or znver4",
    llvm_cpu="x86-64",
    llvm_features=("+fast-dpwssd", "+fast-variable-perlane-shuffle", "+fast-variable-crosslane-shuffle"),
    clang_flags=("-mllvm", "-enable-misched=0"),  # the scheduler moves loads ahead until the tiles spill
    feature_checks={  # CPUID's leaf, subleaf, register and bit
        "ssse3": "has_feature(1, 0, 2, 9)",
        "sse4.1": "has_feature(1, 0, 2, 19)",
        "sse4.2": "has_feature(1, 0, 2, 20)",
        "avx": "has_feature(1, 0, 2, 28)",
        "f16c": "has_feature(1, 0, 2, 29)",
        "fma": "has_feature(1, 0, 2, 12)",
        "avx2": "has_feature(7, 0, 1, 5)",
        "avxvnni": "has_feature(7, 1, 0, 4)",
        "avx512f": "has_feature(7, 0, 1, 16)",
        "avx512dq": "has_feature(7, 0, 1, 17)",
        "avx512bw": "has_feature(7, 0, 1, 30)",
        "avx512vl": "has_feature(7, 0, 1, 31)",
        "avx512vbmi": "has_feature(7, 0, 2, 1)",
        "avx512vnni": "has_feature(7, 0, 2, 11)",
        "avx512bf16": "has_feature(7, 1, 0, 5)",
    },
    os_checks={"avx512f": "saves_registers(0xE6)", "avx": "saves_registers(0x06)"},
    half_features=("avx512bf16",),
)
AARCH64 = Architecture(
    name="aarch64",
    triple_names=("aarch64", "arm64"),
    default_cpu="generic",
    example_cpus="cortex-a55, cortex-a76 or apple-m1",
    llvm_cpu="generic",  # tuned for a named in-order core, LLVM unrolls the tiles' loops again and spills them
    llvm_features=("+neon",),
    clang_flags=(),
    feature_checks={"dotprod": "has_dot_product()", "fullfp16": "has_float16()", "i8mm": "has_matrix_product()"},
    half_features=("fullfp16",),
    linux_features=("i8mm",),
)
ARMV7 = Architecture(
    name="armv7",
    triple_names=("armv7",),
    default_cpu="cortex-a8",
    example_cpus="cortex-a7, cortex-a9 or cortex-a53",
    llvm_cpu="generic",
    llvm_features=("+neon",),
    clang_flags=(),
    feature_checks={"neon": "has_capability(12)", "vfp4": "has_capability(16)"},  # Linux's HWCAP bits
)
WASM32 = Architecture("wasm32", ("wasm32",), "generic", "generic", "generic", ("+simd128",), ("-fno-pic",), {})

_FLOAT16 = Arithmetic("float16", "float16")
_BFLOAT16 = Arithmetic("bfloat16", "bfloat16", 2, "llvm.x86.avx512bf16.dpbf16ps.512")
_WIDENING = Arithmetic("int16", "int16")
_SDOT = Arithmetic("int8", "int8", 4, "llvm.aarch64.neon.sdot", weights_first=True)
_SMMLA = Arithmetic("int8", "int8", 8, "llvm.aarch64.neon.smmla", takes_two_rows=True)


def _pmaddwd(intrinsic: str, of_bytes: str = "") -> dict[str, Any]:
    pairs = Arithmetic("int16", "int16", 2, intrinsic, accumulates=False)
    quads = Arithmetic("uint8", "int8", 4, of_bytes, accumulates=False, widened_by=intrinsic) if of_bytes else None
    return {"int7": quads, "int8": pairs, "int9": pairs, "int16": pairs}


def _vnni(bits: int) -> dict[str, Any]:
    pairs = Arithmetic("int16", "int16", 2, f"llvm.x86.avx512.vpdpwssd.{bits}")
    quads = Arithmetic("uint8", "int8", 4, f"llvm.x86.avx512.vpdpbusd.{bits}")
    return {"int7": None, "int8": quads, "int9": pairs, "int16": pairs}


def _extend(base: InstructionSet, name: str, *features: str, **columns: Any) -> InstructionSet:
    return replace(base, name=name, requires=(*base.requires, *features), **columns)


_SSE = InstructionSet(
    "SSE",
    X86_64,
    requires=(),
    vector_bytes=16,
    registers=16,
    address_registers=8,
    cache_bytes=512 << 10,
    **_pmaddwd("llvm.x86.sse2.pmadd.wd"),
)
_AVX2_COLUMNS = {
    "vector_bytes": 32,
    "has_shift_by_lane": True,
    "pack_intrinsic": "llvm.x86.avx2.pack{}",
    **_pmaddwd("llvm.x86.avx2.pmadd.wd", "llvm.x86.avx2.pmadd.ub.sw"),
}
_AVX2 = _extend(_SSE, "AVX2", "avx2", "fma", has_fma=True, fuses_attention=True, **_AVX2_COLUMNS)
_AVX512 = _extend(
    _AVX2,
    "AVX-512",
    *("avx512f", "avx512bw", "avx512vl", "avx512dq"),
    vector_bytes=64,
    registers=32,
    cache_bytes=1 << 20,
    has_scalef=True,
    has_piecewise=True,
    looks_ahead=True,
    unrolls_large_tiles=True,
    pack_intrinsic="llvm.x86.avx512.pack{}.512",
    **_pmaddwd("llvm.x86.avx512.pmaddw.d.512", "llvm.x86.avx512.pmaddubs.w.512"),
)
_AVX512_VBMI = _extend(_AVX512, "AVX-512 VBMI", "avx512vbmi", table_lookup="vpermi2b", table_bytes=4)
_NEON = InstructionSet(
    "NEON",
    AARCH64,
    requires=(),
    vector_bytes=16,
    registers=32,
    address_registers=16,
    cache_bytes=512 << 10,
    int8=_WIDENING,
    int9=_WIDENING,
    int16=FLOAT32,  # which multiplies as fast
    has_fma=True,
    has_multiply_by_lane=True,
    has_shift_by_lane=True,
    has_nan_min_max=True,
    has_saturating_narrow=True,
    table_lookup="tbl",
    table_bytes=1,
)
_NEON32 = InstructionSet("32-bit NEON", ARMV7, (), 16, 16, 6, 256 << 10, _WIDENING, _WIDENING, FLOAT32)
# Of x86's 16 registers, V8 keeps some, and fills others by loading every row's element ahead. Larger tiles spill.
_WEB = replace(
    _SSE, name="WebAssembly SIMD", architecture=WASM32, registers=12, fuses_attention=True, **_pmaddwd("llvm.wasm.dot")
)

INSTRUCTION_SETS = (
    _extend(_AVX512_VBMI, "AVX-512 VBMI BF16", "avx512vnni", "avx512bf16", floats=_BFLOAT16, **_vnni(512)),
    _extend(_AVX512_VBMI, "AVX-512 VBMI VNNI", "avx512vnni", **_vnni(512)),
    _extend(_AVX512, "AVX-512 VNNI", "avx512vnni", **_vnni(512)),
    _AVX512_VBMI,
    _AVX512,
    _extend(_AVX2, "AVX-VNNI", "avxvnni", **_vnni(256)),
    _AVX2,
    _extend(_SSE, "AVX2 without FMA", "avx2", **_AVX2_COLUMNS),  # in some virtual machines
    _extend(_SSE, "FMA without AVX2", "fma", has_fma=True),  # AMD Piledriver
    _SSE,
    _extend(_NEON, "NEON with float16", "dotprod", "fullfp16", int8=_SDOT, floats=_FLOAT16),
    _extend(_NEON, "NEON with matrix products", "dotprod", "i8mm", int8=_SDOT, int8_matrix=_SMMLA),
    _extend(_NEON, "NEON with dot products", "dotprod", int8=_SDOT),
    _NEON,
    _extend(_NEON32, "32-bit NEON with FMA", "vfp4", has_fma=True),
    _NEON32,
    _WEB,
    *(
        replace(_NEON32, name=each.name, architecture=each, registers=8, address_registers=4)
        for each in MICROCONTROLLERS
    ),
)
"""A processor gets the first row of its architecture whose required features it has."""


def architecture_of(triple: str) -> Architecture:
    name = triple.partition("-")[0]
    for row in INSTRUCTION_SETS:
        if name in row.architecture.triple_names:
            return row.architecture
    raise StudioError(f'Libraries cannot be built for processors of the kind "{name}".', "Choose another host.")


@dataclass(frozen=True)
class Processor:
    """A target in LLVM's words. The compiler's `find_processor` makes one from a processor's name."""

    triple: str
    cpu: str
    features: tuple[str, ...] = ()  # every extension that the code may use, such as "avx2" or "dotprod"

    @functools.cached_property
    def isa(self) -> InstructionSet:
        rows = (row for row in INSTRUCTION_SETS if row.architecture is architecture_of(self.triple))
        return next(row for row in rows if set(row.requires) <= set(self.features))

    @property
    def lanes(self) -> int:
        """How many 32-bit numbers one vector register holds."""
        return self.isa.vector_bytes // 4

    @property
    def without_halves(self) -> "Processor":
        spared = self.isa.architecture.half_features
        return replace(self, features=tuple(feature for feature in self.features if feature not in spared))

    @property
    def is_in_order(self) -> bool:
        return self.cpu in _IN_ORDER_CORES and self.isa.architecture is AARCH64

    @property
    def is_in_a_board(self) -> bool:
        """Arm with Linux, Android or QNX: a board or a phone, as a rule."""
        return self.isa.architecture in (AARCH64, ARMV7) and "linux" in self.triple

    @property
    def has_system(self) -> bool:
        """Without one there is no heap, so weights are used as they lie in flash."""
        return self.isa.architecture not in MICROCONTROLLERS

    @property
    def runtime_checks(self) -> list[str]:
        """C expressions that are all true on a processor that can run the code."""
        architecture = self.isa.architecture
        os_checks = [check for feature, check in architecture.os_checks.items() if feature in self.features]
        return [architecture.feature_checks[feature] for feature in self.features] + os_checks[:1]

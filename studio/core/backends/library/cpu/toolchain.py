"""Which instructions a processor has, and object code for kernels: TVM writes LLVM's IR, and Zig translates it."""

from pathlib import Path
from typing import Any

import tvm
from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found]
from tvm.target import codegen

from studio.core.backends.library.linking.zig import zig_program
from studio.core.devices.processor import X86_FEATURES, Processor
from studio.core.jobs import StudioError
from studio.core.jobs.subprocesses import run_program

# NumPy asks the processor itself; a virtual machine often has less than its processor's name promises.
_NUMPY_NAMES = {"fma": "FMA3", "sse4.1": "SSE41", "sse4.2": "SSE42", "dotprod": "ASIMDDP"}
_X86_TUNING = ("+fast-dpwssd", "+fast-variable-perlane-shuffle", "+fast-variable-crosslane-shuffle")
# The kernels come unrolled and in vectors; more of either only makes the build slow.
_LLVM_OPTIONS = (
    "-unroll-threshold:uint=0",
    "-unroll-partial-threshold:uint=0",
    "-unroll-runtime:bool=0",
    "-vectorize-loops:bool=0",
    "-vectorize-slp:bool=0",
)


def find_processor(triple: str, cpu: str = "") -> Processor:
    """`cpu` is a name that LLVM knows, "native" for this computer, or empty for one that runs everywhere."""
    is_arm = Processor(triple, cpu).is_arm
    native = cpu == "native"
    if native:
        cpu = codegen.llvm_get_system_cpu()
    elif not cpu:
        cpu = "generic" if is_arm else "x86-64-v2"
    elif not codegen.llvm_is_valid_cpu(cpu, triple):
        examples = "cortex-a55, cortex-a76 or apple-m1" if is_arm else "x86-64-v3, skylake-avx512 or znver4"
        raise StudioError(
            f'There is no {"aarch64" if is_arm else "x86_64"} processor called "{cpu}". '
            f"Leave the name out, or give one such as {examples}."
        )
    named = codegen.llvm_get_cpu_features(tvm.target.Target({"kind": "llvm", "mtriple": triple, "mcpu": cpu}))

    def has(feature: str) -> bool:
        probed = __cpu_features__.get(_NUMPY_NAMES.get(feature, feature.upper())) if native else None
        return feature in named if probed is None else probed

    return Processor(triple, cpu, tuple(filter(has, ("dotprod",) if is_arm else X86_FEATURES)))


def target_of(processor: Processor) -> Any:
    """LLVM gets no instruction beyond the listed features, since those are what `NAME_open` checks."""
    # Tuned for a named in-order Arm core, LLVM unrolls the tiles' loops again and spills them.
    cpu, always = ("generic", ("+neon",)) if processor.is_arm else ("x86-64", _X86_TUNING)
    features = [*always, *(f"+{feature}" for feature in processor.features)]
    options = {"mtriple": processor.triple, "mcpu": cpu, "mattr": features, "cl-opt": list(_LLVM_OPTIONS)}
    return tvm.target.Target({"kind": "llvm", "opt-level": 2, **options})


def write_object(functions: dict[str, Any], processor: Processor, path: Path, debug: bool = False) -> Path | None:
    """Compile the functions under their names. A debug build also gets their IR, which is returned."""
    target = target_of(processor)
    module = tvm.IRModule(
        {name: function.with_attr({"global_symbol": name, "target": target}) for name, function in functions.items()}
    )
    bitcode = path.with_suffix(".bc")
    tvm.get_global_func("target.build.llvm")(module, target).write_to_file(str(bitcode))
    translate(bitcode, processor, "-c", path)
    if not debug:
        return None
    path.with_suffix(".ir").write_text(module.script(), encoding="utf-8")
    return path.with_suffix(".ir")


def translate(bitcode: Path, processor: Processor, form: str, out: Path) -> None:
    """Not by TVM, which cannot turn off LLVM's scheduler: on x86 that moves loads ahead until the tiles spill."""
    flags = ["-O2", "-fPIC", "-ffp-contract=fast", "-Wno-override-module", "-Xclang", "-disable-llvm-passes"]
    flags += [] if processor.is_arm else ["-mllvm", "-enable-misched=0"]
    command = [str(zig_program()), "clang", "-target", processor.triple, *flags, form, bitcode.name, "-o", out.name]
    finished = run_program(command, out.parent)
    if finished.status:
        raise StudioError("The kernels could not be compiled.", "Please report it, with the details.", finished.output)

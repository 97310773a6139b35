"""Counts the instructions, flash and RAM of MLPerf Tiny's int8 models beside TensorFlow Lite Micro with CMSIS-NN.

python -m tests.benchmarks.bench_micro FOLDER [--cpu CPU...] [--kernels]

FOLDER holds the sources of tflite-micro, CMSIS-NN, flatbuffers (the version that the first asks for), gemmlowp and ruy,
each under that name. It needs qemu-system-arm, qemu-system-misc, and GNU Arm GCC with newlib's C and C++ libraries.
"""

import argparse
import subprocess
from pathlib import Path

import numpy as np
from elftools.elf.elffile import ELFFile

from studio.core import BuildOptions, build_libraries
from studio.core.backends.library.running import open_library
from studio.core.devices.microcontrollers import CORES
from studio.core.jobs import RESOURCES, scratch_folder
from tests.benchmarks.built_models import CORPUS

MODELS = {"Keyword spotting": "tiny_kws_int8", "ResNet-8": "tiny_resnet8_int8", "Visual wake words": "tiny_vww_int8"}
PEER_FLAGS = {"cortex-m4": "-mfpu=fpv4-sp-d16", "cortex-m55": ""}
COMMON_FLAGS = (
    "-mthumb -mfloat-abi=hard -ffunction-sections -fdata-sections -fno-unwind-tables -funsigned-char "
    "-DNDEBUG -DCMSIS_NN -DTF_LITE_STATIC_MEMORY -DTF_LITE_STRIP_ERROR_STRINGS"
)
CXX_FLAGS = "-std=c++17 -fno-rtti -fno-exceptions -fno-threadsafe-statics"
# As TFLM's own makefile has it: its core for size, and the kernels for speed.
CORE_SOURCES = """
    lite/micro/{flatbuffer_utils,memory_helpers,micro_allocation_info,micro_allocator,micro_context,micro_utils}.cc
    lite/micro/micro_{interpreter,interpreter_context,interpreter_graph,op_resolver,resource_variable}.cc
    lite/micro/arena_allocator/single_arena_buffer_allocator.cc
    lite/micro/memory_planner/{greedy,linear}_memory_planner.cc
    lite/micro/tflite_bridge/{flatbuffer_conversions_bridge,micro_error_reporter}.cc lite/core/c/common.cc
    lite/core/api/flatbuffer_conversions.cc compiler/mlir/lite/{schema/schema_utils,core/api/error_reporter}.cc
    lite/kernels/kernel_util.cc lite/kernels/internal/{common,quantization_util,tensor_ctypes,portable_tensor_utils}.cc
"""
KERNEL_SOURCES = """
    lite/micro/kernels/cmsis_nn/{add,conv,depthwise_conv,fully_connected,pooling,softmax}.cc
    lite/micro/kernels/{conv,depthwise_conv,fully_connected,pooling,softmax,reshape}_common.cc
    lite/micro/kernels/{reshape,kernel_util}.cc
"""
LINKING = "-nostartfiles --specs=nano.specs --specs=nosys.specs -lstdc++_nano -lm -Wl,--gc-sections,-e,0 -T machine.ld"
ARENA_BYTES = 1 << 16
QEMU_FLAGS = "-display none -monitor none -serial none -nic none -semihosting -icount shift=0,align=off,sleep=off"


def expanded(patterns, root):
    for pattern in patterns.split():
        start, _, rest = pattern.partition("{")
        names, _, end = rest.partition("}")
        yield from (root / f"{start}{name}{end}" for name in names.split(","))


def gcc(folder, cpu):
    includes = ("tflite-micro", "CMSIS-NN", "CMSIS-NN/Include", "flatbuffers/include", "gemmlowp", "ruy")
    flags = f"-mcpu={cpu} {PEER_FLAGS[cpu]} {COMMON_FLAGS}".split()
    return ["arm-none-eabi-gcc", *flags, *(f"-I{folder / each}" for each in includes)]


def peer_objects(folder, cpu):
    """They are kept in the folder."""
    (objects := folder / cpu).mkdir(exist_ok=True)
    tflm = folder / "tflite-micro/tensorflow"
    kernels = [
        file for file in (folder / "CMSIS-NN/Source").rglob("*.c") if not file.stem.endswith(("f16", "f32", "flt"))
    ]
    sources = dict.fromkeys([*expanded(CORE_SOURCES, tflm), Path(__file__).parent / "micro/tflm.cc"], "-Os")
    sources |= dict.fromkeys([*expanded(KERNEL_SOURCES, tflm), *kernels], "-O2")
    for source, level in sources.items():
        if not (out := objects / f"{'-'.join(source.parts[-3:])}.o").exists():
            language = CXX_FLAGS.split() if source.suffix == ".cc" else []
            subprocess.run([*gcc(folder, cpu), level, *language, "-w", "-c", source, "-o", out], check=True)
    return sorted(objects.glob("*.o"))


def run_peer(folder, cpu, model, given):
    """Its instructions, flash and RAM, and the bytes of its output with what follows them."""
    machine = CORES[cpu].machine
    with scratch_folder() as scratch:
        (scratch / "model.s").write_text(f'.text\n.balign 16\n.global model_file\nmodel_file: .incbin "{model}"\n')
        (scratch / "machine.ld").write_text(
            f"SECTIONS {{ . = 0; .boot : {{ KEEP(*(.boot)) }} . = {machine.ram_address:#x};\n"
            ".text : { *(.text* .rodata*) } .ARM.exidx : { *(.ARM.exidx*) }\n"
            ".data : { *(.data*) } .bss : { *(.bss*) } end = .; }\n"
        )
        harness = f"-Os -ffreestanding -DRUN=peer_run -DSTEP=peer_step -DSTEP_COUNT=2 -DARENA_BYTES={ARENA_BYTES}"
        inputs = [*harness.split(), RESOURCES / "runtime/micro/harness.c", "model.s", *peer_objects(folder, cpu)]
        subprocess.run([*gcc(folder, cpu), *inputs, *LINKING.split(), "-o", "peer.elf"], cwd=scratch, check=True)
        (scratch / "arena.bin").write_bytes(given.tobytes().ljust(ARENA_BYTES, b"\0"))
        emulator = [machine.program, *machine.arguments.split(), *QEMU_FLAGS.split(), "-kernel", "peer.elf"]
        subprocess.run(emulator, cwd=scratch, check=True, capture_output=True, timeout=300)
        results = (scratch / "results.bin").read_bytes()
        with (scratch / "peer.elf").open("rb") as file:
            flash = ELFFile(file).get_section_by_name(".text")["sh_size"]
    status, *_, ticks = np.frombuffer(results, "u8", 5, ARENA_BYTES).tolist()
    assert not status
    return ticks * machine.tick, flash, int.from_bytes(results[:4], "little"), results[4:]


def row(folder, title, cpu, shows_kernels):
    model = next((CORPUS / "tflite" / MODELS[title]).glob("*.tflite"))
    recorded = np.load(model.with_name("reference.npz"))
    (given,) = (recorded[key] for key in recorded if key.startswith("in:"))
    with scratch_folder() as scratch:
        built = build_libraries(BuildOptions(files=[model], save=scratch, os="none", cpu=cpu)).each[0]
        build, count = built.manifest.build, built.manifest.check.count
        with open_library(built.manifest, built.folder) as engine:
            (ours,) = engine.run({engine.inputs[0].name: given}).values()
    cells = [f"{count.instructions / 1e6:.2f}", f"{build.flash_bytes / 1e3:.0f}", f"{build.ram_bytes / 1e3:.0f}"]
    if cpu in PEER_FLAGS:
        instructions, flash, ram, theirs = run_peer(folder, cpu, model, given)
        assert theirs.startswith(ours.tobytes()), "the answers differ"
        peers = (
            f"{instructions / 1e6:.2f} ({instructions / count.instructions:.2f}×)",
            f"{flash / 1e3:.0f}",
            f"{ram / 1e3:.0f}",
        )
        cells = [" / ".join(pair) for pair in zip(cells, peers, strict=True)]
    print(f"| {CORES[cpu].title} | {title} | {' | '.join(cells)} | {built.verdict.kind} |", flush=True)
    for kernel, instructions in zip(build.kernels, count.kernel_instructions, strict=True) if shows_kernels else ():
        each = f"{2 * instructions / kernel.operations:.2f} a multiply-add" if kernel.operations else ""
        print(f"    {instructions:>10,} {kernel.description} {each}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=lambda text: Path(text).absolute())
    parser.add_argument("--cpu", nargs="+", default=[*PEER_FLAGS, "cortex-m0plus", "rv32imc"])
    parser.add_argument("--kernels", action="store_true", help="also each kernel's instructions")
    arguments = parser.parse_args()
    print("| Core | Model | Million instructions | Flash, kB | RAM, kB | Verdict |\n" + "| --- " * 6 + "|")
    for cpu in arguments.cpu:
        for title in MODELS:
            row(arguments.folder, title, cpu, arguments.kernels)


if __name__ == "__main__":
    main()

"""Counts the instructions that Arm libraries execute under qemu, beside ONNX Runtime's, and models their hot loops.

python -m tests.benchmarks.bench_arm FOLDER LIBONNXRUNTIME [--cpu NAME] [--only NAME...] [--precisions NAME...]

FOLDER is that of bench_built. LIBONNXRUNTIME is libonnxruntime.so from its aarch64 wheel, with Debian's
libstdc++6-arm64-cross installed, or its libraries beside it. It needs gcc, qemu-user 7 or 8, and llvm-mca 19 or later.
Neither figure is a time: an instruction counts as one whatever it costs, and llvm-mca knows nothing of caches.
"""

import argparse
import functools
import os
import re
import subprocess
from collections import Counter
from pathlib import Path

import numpy as np
import onnxruntime as ort

from studio.core.backends.library.linking import linker_for
from studio.core.devices.emulator import emulator_for
from studio.core.devices.target import Target
from tests.benchmarks import built_models as models
from tests.benchmarks.bench_built import heading, row

ARM = Target("aarch64", "linux")
SOURCES = Path(__file__).with_name("arm")
MODELS = "mobilenetv2_100.ra_in1k efficientnet_b0.ra_in1k resnet18.a1_in1k deit_tiny_patch16_224.fb_in1k"
PARTS = {
    "cortex-a53": "0xd03",
    "cortex-a55": "0xd05",
    "cortex-a72": "0xd08",
    "cortex-a76": "0xd0b",
    "cortex-a710": "0xd47",
}
EMULATED = {
    "cortex-a55": "cortex-a76",
    "cortex-a710": "max,sve=off,sme=off",
}  # qemu lacks these cores, but has their instructions
MODELLED = {"cortex-a76": "neoverse-n1"}  # LLVM's model of the A76 is the A57's; the N1 is its sibling
PRODUCT = re.compile(r"(fmla|sdot|smlal2?|smmla)\s")
HOT_SHARE = 0.002  # of a run's products; rarer loops are not modelled


def tools(folder):
    plugin, program = folder / "count.so", folder / "run_once"
    if not program.exists():
        subprocess.run(["gcc", "-O2", "-shared", "-fPIC", SOURCES / "count.c", "-o", plugin], check=True)
        subprocess.run(
            [*linker_for(ARM).compiler(), "-O1", "-w", SOURCES / "run_once.c", "-ldl", "-o", program], check=True
        )
    return plugin, program


def emulator(folder, cpu):
    """ONNX Runtime chooses its kernels by /proc/cpuinfo, for which qemu looks under the system's root first."""
    qemu, _, system = emulator_for(ARM)
    (root := folder / f"root-{cpu}").joinpath("proc").mkdir(parents=True, exist_ok=True)
    if not (root / "lib").exists():
        (root / "lib").symlink_to(Path(system, "lib"))
    fields = (
        f"CPU implementer\t: 0x41\nCPU architecture: 8\nCPU variant\t: 0x1\nCPU part\t: {PARTS[cpu]}\nCPU revision\t: 0"
    )
    (root / "proc/cpuinfo").write_text("".join(f"processor\t: {core}\n{fields}\n\n" for core in range(os.cpu_count())))
    return [qemu, "-L", root, "-cpu", EMULATED.get(cpu, cpu)]


def trace(source, library, cpu, model=None):
    """How often each block of instructions ran, and the output's relative error against float32."""
    kept = (model or library).with_suffix(f".{cpu}.npz")
    if not kept.exists():
        (plugin, program), ((name, x),) = tools(source.parent.parent), models.samples_of(source)[0].items()
        session = ort.InferenceSession(source)
        wanted = session.run(None, {name: x})[0]
        command = [*emulator(source.parent.parent, cpu), "-plugin", plugin]
        command += ["-E", f"LD_LIBRARY_PATH={library.parent}", program, library, wanted.nbytes, *x.shape]
        command += [model, name, session.get_outputs()[0].name] if model else []
        done = subprocess.run(list(map(str, command)), input=x.tobytes(), capture_output=True, check=True)
        error = np.linalg.norm(np.frombuffer(done.stdout, "f4") - wanted.ravel()) / np.linalg.norm(wanted)
        np.savez(kept, error=error, log=done.stderr)
    stored, blocks = np.load(kept), Counter()
    for count, words in re.findall(r"BLOCK (\d+) (.*)", stored["log"].item().decode()):
        blocks[words] += int(count)
    return blocks, float(stored["error"])


def executed(blocks):
    return sum(count * len(words.split()) for words, count in blocks.items())


def disassembled(blocks):
    data = "\n".join(
        f"0x{byte:02x}" for words in blocks for word in words.split() for byte in bytes.fromhex(word)[::-1]
    )
    command = ["llvm-mc", "--disassemble", "-triple=aarch64", "-mattr=+v8.6a,+fullfp16"]
    lines = subprocess.run(command, input=data, capture_output=True, text=True, check=True).stdout.splitlines()
    instructions = (line.strip() for line in lines if not line.strip().startswith("."))
    return {words: [next(instructions) for _ in words.split()] for words in blocks}


@functools.cache
def cycles(text, cpu):
    command = [
        "llvm-mca",
        "-mtriple=aarch64",
        f"-mcpu={MODELLED.get(cpu, cpu)}",
        "-iterations=50",
        "-all-views=0",
        "-summary-view",
    ]
    report = subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout
    return int(re.search(r"Total Cycles:\s+(\d+)", report)[1]) / 50


def share_of_peak(lines, cpu):
    """The peak is that of nothing but such products, each with a sum of its own."""
    products = list(filter(PRODUCT.match, lines))
    alone = [re.sub(r"v\d+", f"v{8 + at}", re.sub(r"v\d+", "v0", products[0]), count=1) for at in range(24)]
    return len(products) * cycles("\n".join(alone), cpu) / 24 / cycles("\n".join(lines), cpu)


def loops_share_of_peak(blocks, cpu):
    """Of the blocks that jump back to their own start and store nothing but spills, weighted by their cycles."""
    texts = disassembled(blocks)
    work = {words: count * sum(1 for line in texts[words] if PRODUCT.match(line)) for words, count in blocks.items()}
    loops = [
        words
        for words, lines in texts.items()
        if work[words] > HOT_SHARE * sum(work.values())
        and lines[-1].endswith(f"#-{4 * (len(lines) - 1)}")
        and not any(line.startswith("st") and "[sp" not in line for line in lines)
    ]
    return sum(work[words] for words in loops) / sum(work[words] / share_of_peak(texts[words], cpu) for words in loops)


def print_hottest(blocks, count, cpu):
    texts = disassembled(blocks)
    for words in sorted(blocks, key=lambda words: -blocks[words] * len(texts[words]))[:count]:
        lines = texts[words]
        kinds = " ".join(f"{name}:{n}" for name, n in Counter(line.split()[0] for line in lines).most_common(10))
        peak = share_of_peak(lines, cpu) if any(map(PRODUCT.match, lines)) else 0
        spills = sum("[sp" in line for line in lines)
        share = blocks[words] * len(lines) / executed(blocks)
        print(f"{share:6.1%} of {len(lines)}, {peak:.0%} of peak, {spills} spills: {kinds}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=lambda text: Path(text).resolve())
    parser.add_argument("runtime", type=lambda text: Path(text).resolve())
    parser.add_argument("--cpu", default="cortex-a76")
    parser.add_argument("--only", nargs="+", default=MODELS.split())
    parser.add_argument("--precisions", nargs="+", default=["float32", "half", "auto"])
    parser.add_argument("--blocks", type=int, default=0, help="describe so many of the hottest blocks")
    given = parser.parse_args()
    heading("Model", "Precision", "Million instructions", "Of ONNX Runtime's", "Loops, of peak", "Error", "Its error")
    for name in given.only:
        source = models.float_model(given.folder, name)
        for precision in given.precisions:
            is_float = precision in ("float32", "half")
            ours = source if is_float else models.quantized(source, precision)
            library = models.built(ours, given.cpu, precision == "half", ARM.host)
            blocks, error = trace(source, library, given.cpu)
            theirs = source if is_float else models.quantized_by_onnx_runtime(source)
            its_blocks, its_error = trace(source, given.runtime, given.cpu, theirs)
            counts = f"{executed(blocks) / 1e6:.1f}", f"{executed(blocks) / executed(its_blocks):.2f}"
            row(
                name,
                precision,
                *counts,
                f"{loops_share_of_peak(blocks, given.cpu):.0%}",
                f"{error:.2g}",
                f"{its_error:.2g}",
            )
            print_hottest(blocks, given.blocks, given.cpu)


if __name__ == "__main__":
    main()

"""Times built libraries against ONNX Runtime and LiteRT, and prints Markdown tables.

python -m tests.benchmarks.bench_built FOLDER main|avx2|untuned|small|rounding|building [--threads N] [--only NAME...]

FOLDER keeps the models and libraries (about 8 GB) for the next run.
"""

import argparse
import contextlib
import ctypes
import os
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime as ort
import psutil

from studio.core.devices.target import this_computer
from tests.benchmarks import built_models as models

CORPUS = models.ROOT.parent / "shared" / "corpus"
MAIN = (
    "resnet50 resnet18 seresnext50_32x4d mobilenetv2_100 mobilenetv3_large_100 efficientnet_b0 "
    "minilm bert-base vit_base_patch16_224"
)
# One architecture each from ten of timm's families, drawn at random among those under 30 M weights.
UNTUNED = (
    "efficientvit_b2 cpubone_b1_bfrobust sedarknet21 convnext_atto_rms poolformer_s12 davit_tiny lambda_resnet50ts "
    "vit_srelpos_small_patch16_224 densenetblur121d regnety_040"
)
SMALL_SOURCES = ("onnx/*/*.onnx", "tflite/*/*.tflite", "caffe/*/*.caffemodel", "mxnet/*/*.params")
UNBUILT = ("silero_vad_if",)
"""Its input chooses between branches whose results differ in shape."""
ROUNDED = "tiny_kws_int8 tiny_resnet8_int8 tiny_vww_int8 mobilenet_v2_uint8"
SMALL_SECONDS = 1e-3
TURNS = 7
TURN_SECONDS = 0.04
SETTLING_SECONDS = 0.02
"""Idle threads of the engine before spin for about this long."""


def library_call(path, reference, threads):
    """Through the C interface, with the inputs of `reference` and outputs like its own."""
    library, handle = ctypes.CDLL(str(path)), ctypes.c_void_p()
    assert library.net_open(threads, ctypes.byref(handle)) == 0
    inputs, outputs = reference.inputs, [np.zeros_like(array) for array in reference.outputs]
    pointers = [(ctypes.c_void_p * len(xs))(*(x.ctypes.data for x in xs)) for xs in (inputs, outputs)]
    call = partial(library.net_run, handle, *pointers)
    call.inputs, call.outputs = inputs, outputs
    assert call() == 0
    return call


def runtime_call(source, feeds, threads):
    """With bound buffers, which leaves out most of what its Python wrapper costs."""
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = ort.InferenceSession(source, options)
    binding, outputs = session.io_binding(), session.run(None, feeds)
    for name, array in feeds.items():
        binding.bind_cpu_input(name, array)
    for output, array in zip(session.get_outputs(), outputs, strict=True):
        binding.bind_ortvalue_output(output.name, ort.OrtValue.ortvalue_from_numpy(array))
    call = partial(session.run_with_iobinding, binding)
    call.inputs, call.outputs = [feeds[entry.name] for entry in session.get_inputs()], outputs
    return call


def litert_call(source, feeds, threads):
    """With its default delegate, XNNPACK."""
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(source), num_threads=threads)
    interpreter.allocate_tensors()
    for entry in interpreter.get_input_details():
        interpreter.set_tensor(entry["index"], feeds[entry["name"]])
    return interpreter.invoke


@contextlib.contextmanager
def helpers_apart():
    """On a busy computer Linux often wakes an engine's other threads on the core of the one that called it."""
    if not hasattr(os, "sched_setaffinity"):
        yield
        return
    cores = os.sched_getaffinity(0)
    for thread in psutil.Process().threads():
        os.sched_setaffinity(thread.id, {min(cores)} if thread.id == os.getpid() else cores - {min(cores)})
    yield
    os.sched_setaffinity(0, cores)


def in_turns(calls, threads):
    """For each, the median of its best turn. One thread is timed by its CPU time, which other programs touch least."""
    clock = time.thread_time if threads == 1 else time.perf_counter

    def seconds(call, repeats=1):
        start = clock()
        for _ in range(repeats):
            call()
        return (clock() - start) / repeats

    def turn(call):
        time.sleep(SETTLING_SECONDS * (threads > 1))
        repeats = 1 + int(2e-4 / seconds(call))
        times = [seconds(call, repeats)]
        while sum(times) * repeats < TURN_SECONDS:
            times.append(seconds(call, repeats))
        return statistics.median(times)

    with helpers_apart() if threads > 1 else contextlib.nullcontext():
        return np.min([[turn(call) for call in calls] for _ in range(TURNS)], axis=0)


def check(ours, reference, limit):
    """A fast library with other answers would be no result."""
    for got, wanted in zip(ours.outputs, reference.outputs, strict=True):
        error = np.linalg.norm(got.astype("f8") - wanted) / np.linalg.norm(wanted.astype("f8"))
        assert error < limit, f"the relative error is {error:.2g}"


def row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def heading(*titles):
    row(*titles)
    row(*["---"] * len(titles))


def compare_networks(folder, names, threads, precisions, cpu="native"):
    """`precisions` start with float32; int8 is ONNX Runtime's own."""
    heading("Model", "ONNX Runtime, ms", *(name.replace("int8", "Its own int8") for name in precisions))
    for name in names:
        source = models.float_model(folder, name)
        feeds = models.samples_of(source)[0]
        calls = [runtime_call(source, feeds, threads)]
        for precision in precisions:
            if precision == "int8":
                calls.append(runtime_call(models.quantized_by_onnx_runtime(source), feeds, threads))
                continue
            model = source if precision == "float32" else models.quantized(source, precision)
            calls.append(library_call(models.built(model, cpu), calls[0], threads))
            check(calls[-1], calls[0], {"float32": 1e-4, "16bit": 1e-2, "8bit": 0.25}[precision])
        theirs, *others = in_turns(calls, threads)
        row(name, f"{theirs * 1e3:.3g}", *(f"{theirs / seconds:.2f}×" for seconds in others))


def compare_small(folder, names, threads):
    heading("Model", "Library, µs", "Against ONNX Runtime", "Against LiteRT")
    for original in sorted(path for pattern in SMALL_SOURCES for path in CORPUS.glob(pattern)):
        name = original.parent.name
        if not original.with_name("reference.npz").exists() or name in UNBUILT or name not in (names or [name]):
            continue
        source = models.converted(folder, original)
        feeds = models.samples_of(source)[0]
        runtime = runtime_call(source, feeds, 1)
        if in_turns([runtime], 1)[0] > SMALL_SECONDS:
            continue
        calls = [library_call(models.built(source), runtime, threads), runtime_call(source, feeds, threads)]
        check(calls[0], runtime, 0.05)
        if original.suffix == ".tflite":
            calls.append(litert_call(original, feeds, threads))
        ours, *peers = in_turns(calls, threads)
        ratios = [f"{seconds / ours:.2f}×" for seconds in peers]
        row(source.parent.name, f"{ours * 1e6:.3g}", *ratios, *[""] * (2 - len(ratios)))


def compare_rounding(folder, names):
    """Relative errors (L2) against XNNPACK, as the mean and the largest over the sample's pictures or over noise."""
    from ai_edge_litert.interpreter import Interpreter, OpResolverType
    from PIL import Image

    heading("Model", "Library", "LiteRT's reference kernels")
    for name in names:
        (original,) = CORPUS.glob(f"tflite/{name}/*.tflite")
        source = models.converted(folder, original)
        ours = library_call(models.built(source), runtime_call(source, models.samples_of(source)[0], 1), 1)
        kinds = (OpResolverType.AUTO, OpResolverType.BUILTIN_REF)
        peers = [Interpreter(str(original), experimental_op_resolver_type=kind) for kind in kinds]
        (x,), recorded, errors = ours.inputs, ours.inputs[0].copy(), []
        limits, (output,) = np.iinfo(x.dtype), peers[0].get_output_details()
        for seed, path in enumerate(sorted((models.ROOT / "resources/sample/pictures").rglob("*.png"))):
            if x.shape[-1] == 3:
                x[:] = np.asarray(Image.open(path).convert("RGB").resize(x.shape[1:3]), int) + limits.min
            else:
                x[:] = np.clip(np.random.default_rng(seed).normal(recorded, 20), limits.min, limits.max)
            for peer in peers:
                peer.allocate_tensors()
                peer.set_tensor(peer.get_input_details()[0]["index"], x)
                peer.invoke()
            ours()
            results = np.array([*(peer.get_tensor(output["index"]) for peer in peers), *ours.outputs], float)
            usual, reference, library = results - output["quantization"][1]
            errors.append([np.linalg.norm(y - usual) / np.linalg.norm(usual) for y in (library, reference)])
        row(name, *(f"{np.mean(column):.1%}, {np.max(column):.1%}" for column in zip(*errors, strict=True)))


def time_building(folder, names):
    here = this_computer()
    heading("Model", "Whole command, s", "Without the check, s")
    for name in names:
        times = []
        for flags in ([], ["--no-check"]):
            with tempfile.TemporaryDirectory() as scratch:
                source, start = models.float_model(folder, name), time.perf_counter()
                models.studio("build", "-f", source, "--host", here.host, "--os", here.os, "-s", scratch, *flags)
                times.append(f"{time.perf_counter() - start:.1f}")
        row(name, *times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=lambda text: Path(text).resolve())
    parser.add_argument("table", choices=["main", "avx2", "untuned", "small", "rounding", "building"])
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--only", nargs="+")
    given = parser.parse_args()
    networks = partial(compare_networks, given.folder, threads=given.threads)
    match given.table:
        case "main":
            networks(given.only or MAIN.split(), precisions=["float32", "16bit", "8bit", "int8"])
        case "avx2":
            networks(given.only or MAIN.split(), precisions=["float32", "8bit"], cpu="x86-64-v3")
        case "untuned":
            networks(given.only or UNTUNED.split(), precisions=["float32"])
        case "small":
            compare_small(given.folder, given.only, given.threads)
        case "rounding":
            compare_rounding(given.folder, given.only or ROUNDED.split())
        case "building":
            time_building(given.folder, given.only or ["resnet50"])


if __name__ == "__main__":
    main()

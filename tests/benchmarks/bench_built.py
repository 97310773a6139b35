"""Times built libraries against OpenVINO, LiteRT, ncnn and ONNX Runtime, and prints Markdown tables.

python -m tests.benchmarks.bench_built FOLDER TABLE [--threads N] [--only NAME...] [--precisions NAME...]

TABLE is main, untuned, avx2, opencl, profile, small, rounding or building. FOLDER keeps the models and scores (about
25 GB for all) for the next run. The first two tables need nncf, with openvino-telemetry uninstalled. Models of text are
calibrated on FOLDER/sentences.txt, if it is there.
"""

import argparse
import contextlib
import itertools
import json
import os
import shutil
import statistics
import tempfile
import time
import timeit
from collections import defaultdict
from pathlib import Path

import numpy as np
import psutil

from studio.core.devices.target import this_computer
from studio.core.jobs import user_folder
from tests.benchmarks import built_models as models
from tests.benchmarks.built_engines import accuracy, library_call, litert_call, ncnn_call, openvino_call, runtime_call

CORPUS = models.CORPUS
MAIN = (
    "resnet50.a1_in1k resnet18.a1_in1k mobilenetv2_100.ra_in1k efficientnet_b0.ra_in1k deit_tiny_patch16_224.fb_in1k "
    "yolov5n"
)
UNTUNED = (
    "edgenext_xx_small.in1k mobilenetv3_small_100.lamb_in1k convnext_atto.d2_in1k yolox_nano densenet121.ra_in1k "
    "sentence-transformers/all-MiniLM-L6-v2 mobilenetv3_large_100.ra_in1k facebook/dinov2-small "
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english openai/whisper-tiny resnet34.a1_in1k "
    "google/vit-base-patch16-224 facebook/detr-resnet-50 dslim/bert-base-NER distilbert/distilgpt2 google-t5/t5-small "
    "sentence-transformers/all-mpnet-base-v2 intfloat/e5-small-v2 facebook/wav2vec2-base-960h microsoft/resnet-50"
)
PEERS = ("OpenVINO", "LiteRT", "ncnn", "ONNX Runtime")
PRECISIONS = ("float32", "half", "auto")
SMALL_SOURCES = ("onnx/*/*.onnx", "tflite/*/*.tflite", "caffe/*/*.caffemodel", "mxnet/*/*.params")
UNBUILT = ("silero_vad_if",)
"""Its input chooses between branches whose results differ in shape."""
ROUNDED = "tiny_kws_int8 tiny_resnet8_int8 tiny_vww_int8 mobilenet_v2_uint8"
SMALL_SECONDS = 1e-3
TURNS = 7
PROFILED_RUNS = 40
TURN_SECONDS = 0.04
SETTLING_SECONDS = 0.02
"""Idle threads of the engine before spin for about this long."""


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
        return np.min([[turn(call.run) for call in calls] for _ in range(TURNS)], axis=0)


def largest_error(call, reference):
    pairs = zip(call.read(), reference.read(), strict=True)
    return max(np.linalg.norm(got.astype("f8") - wanted) / np.linalg.norm(wanted.astype("f8")) for got, wanted in pairs)


def check(ours, reference, limit):
    """A fast library with other answers would be no result."""
    assert (error := largest_error(ours, reference)) < limit, f"the relative error is {error:.2g}"


def quality(source, call, key, reference):
    """The accuracy, or without a labelled set the largest relative error of an output."""
    if models.labelled_set(source):
        return f"{accuracy(source, call, key):.1f}"
    return f"{largest_error(call, reference):.1%}"


def row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def heading(*titles):
    row(*titles)
    row(*["---"] * len(titles))


def our_library(source, precision, cpu):
    is_float = precision in ("float32", "half")
    return models.built(source if is_float else models.quantized(source, precision, cpu), cpu, precision == "half")


def peer_calls(source, precision, threads):
    """By peer and setting. Of a peer's several settings, the fastest counts."""
    feeds, is_float = models.samples_of(source)[0], precision in ("float32", "half")
    hints = {"float32": ["f32"], "half": ["bf16"]}.get(precision, ["f32", "bf16"])
    theirs = source if is_float else models.quantized_by_nncf(source)
    calls = {("OpenVINO", hint): openvino_call(theirs, feeds, threads, hint) for hint in hints}
    if is_float and (theirs := models.exported(source, ".param")):
        calls["ncnn", ""] = ncnn_call(theirs, feeds, threads, precision == "half")
    if precision != "half":
        if theirs := models.exported(source, ".tflite", "float" if is_float else "8bit"):
            calls["LiteRT", ""] = litert_call(theirs, feeds, threads)
        theirs = source if is_float else models.quantized_by_onnx_runtime(source)
        calls["ONNX Runtime", ""] = runtime_call(theirs, feeds, threads)
    return calls


def compare_networks(folder, names, precisions, threads, scored):
    """A peer's cell is how many times as fast the library is, and the peer's accuracy unless both are in float32."""
    heading("Model", "Precision", "ms", "Accuracy", *PEERS)
    for name in names:
        source = models.float_model(folder, name)
        reference = runtime_call(source, models.samples_of(source)[0], 1)
        for precision in precisions:
            path, peers = our_library(source, precision, "native"), peer_calls(source, precision, threads)
            ours = library_call(path, reference, threads)
            if precision == "float32":
                check(ours, reference, 1e-4)
            seconds, *others = in_turns([ours, *peers.values()], threads)
            times, cells = dict(zip(peers, others, strict=True)), dict.fromkeys(PEERS, "")
            for key in sorted(times, key=times.get):
                if not cells[key[0]]:
                    cells[key[0]] = f"{times[key] / seconds:.2f}"
                    if scored and precision != "float32":
                        cells[key[0]] += f" ({quality(source, peers[key], ' '.join([*key, precision]), reference)})"
            score = quality(source, ours, path.name, reference) if scored else ""
            row(name, precision, f"{seconds * 1e3:.3g}", score, *cells.values())


def compare_on_avx2(folder, names, scored):
    heading("Model", "float32, ms", "auto, ms", "Gain", "Accuracy of auto")
    for name in names:
        source = models.float_model(folder, name)
        reference = runtime_call(source, models.samples_of(source)[0], 1)
        paths = [our_library(source, precision, "x86-64-v3") for precision in ("float32", "auto")]
        calls = [library_call(path, reference, 1) for path in paths]
        check(calls[0], reference, 1e-4)
        floats, integers = in_turns(calls, 1)
        score = f"{accuracy(source, calls[1], paths[1].name):.1f}" if scored else ""
        row(name, f"{floats * 1e3:.3g}", f"{integers * 1e3:.3g}", f"{floats / integers:.2f}", score)


def compare_on_opencl(folder, names):
    """By the clock, since the device may be a processor with threads of its own."""
    here, forms = this_computer(), (["--opt_level", 2], [], ["--quant_bit", "half"])
    heading("Model", "Level 2, ms", "Level 3, ms", "half, ms", "Error of half")
    for name in names:
        source = models.float_model(folder, name)
        reference, calls = runtime_call(source, models.samples_of(source)[0], 1), []
        target = ["--host", here.host, "--os", here.os, "--accelerator", "gpu", "--no-check"]
        with tempfile.TemporaryDirectory() as scratch:
            for number, flags in enumerate(forms):
                models.studio("build", "-f", source, "-n", "net", "-s", f"{scratch}/{number}", *target, *flags)
                (path,) = Path(scratch).glob(f"{number}/*/net{here.library_suffix}")
                calls.append(library_call(path, reference, 1))
        for call in calls[:2]:
            check(call, reference, 1e-4)
        times = (f"{min(timeit.repeat(call.run, number=1, repeat=TURNS)) * 1e3:.0f}" for call in calls)
        row(name, *times, f"{largest_error(calls[2], reference):.1%}")


def print_profiles(folder, names, precisions, cpu):
    """Each kernel's least time, summed over the kernels that have one label."""
    for name, precision in itertools.product(names, precisions):
        source = models.float_model(folder, name)
        path, totals = our_library(source, precision, cpu), defaultdict(lambda: np.zeros(3))
        kernels = json.loads(path.with_suffix(".json").read_text())
        seconds, least = np.zeros(len(kernels)), np.inf
        call = library_call(path, runtime_call(source, models.samples_of(source)[0], 1), 1, seconds)
        for _ in range(PROFILED_RUNS):
            call.run()
            least = np.minimum(least, seconds)
        for (label, operations), taken in zip(kernels, least, strict=True):
            totals[label] += 1, taken, operations
        heading(f"{name}, {precision}: {least.sum() * 1e3:.3g} ms", "Calls", "µs", "Gop/s")
        for label, (calls, taken, operations) in sorted(totals.items(), key=lambda item: -item[1][1]):
            row(label, f"{calls:.0f}", f"{taken * 1e6:.0f}", f"{operations / taken / 1e9:.0f}")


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
            ours.run()
            results = np.array([*(peer.get_tensor(output["index"]) for peer in peers), *ours.read()], float)
            usual, reference, library = results - output["quantization"][1]
            errors.append([np.linalg.norm(y - usual) / np.linalg.norm(usual) for y in (library, reference)])
        row(name, *(f"{np.mean(column):.1%}, {np.max(column):.1%}" for column in zip(*errors, strict=True)))


def time_building(folder, names):
    """By the clock, since the workers overlap. The first build finds no kernels in the cache."""
    here, kernels = this_computer(), user_folder("cache") / "kernels"
    heading("Model", "First build, s", "Again, s", "Again, without the check, s")
    for name in names:
        source = folder / "sample.onnx" if name == "sample" else models.float_model(folder, name)
        if not source.exists():
            models.studio("convert", models.ROOT / "resources/sample/model_best.pth.tar", "-o", source, "--no-check")
        times = []
        for flags in (["--no-check"], [], [], ["--no-check"]):  # the first fills the linker's cache
            if len(times) == 1:
                shutil.rmtree(kernels)
            with tempfile.TemporaryDirectory() as scratch:
                start = time.perf_counter()
                models.studio("build", "-f", source, "--host", here.host, "--os", here.os, "-s", scratch, *flags)
                times.append(f"{time.perf_counter() - start:.1f}")
        row(name, *times[1:])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=lambda text: Path(text).resolve())
    parser.add_argument(
        "table", choices=["main", "untuned", "avx2", "opencl", "profile", "small", "rounding", "building"]
    )
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--only", nargs="+")
    parser.add_argument("--precisions", nargs="+", default=PRECISIONS)
    parser.add_argument("--accuracy", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--cpu", default="native", help="of a profile")
    given = parser.parse_args()
    networks = given.only or (UNTUNED if given.table == "untuned" else MAIN).split()
    match given.table:
        case "main" | "untuned":
            compare_networks(given.folder, networks, given.precisions, given.threads, given.accuracy)
        case "avx2":
            compare_on_avx2(given.folder, networks, given.accuracy)
        case "opencl":
            compare_on_opencl(given.folder, networks)
        case "profile":
            print_profiles(given.folder, networks, given.precisions, given.cpu)
        case "small":
            compare_small(given.folder, given.only, given.threads)
        case "rounding":
            compare_rounding(given.folder, given.only or ROUNDED.split())
        case "building":
            os.environ["MODEL_STUDIO_HOME"] = str(given.folder / "home")
            time_building(given.folder, given.only or ["sample", "resnet50.a1_in1k"])


if __name__ == "__main__":
    main()

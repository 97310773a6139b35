"""Writing TFLite beside onnx2tf: the time to write, the operators, the time of a run in LiteRT, and int8 accuracy.

python -m tests.benchmarks.bench_tflite FOLDER [NAME...] [--onnx2tf PROGRAM] [--precisions 8bit auto]

FOLDER keeps the models, which `built_models` fetches. onnx2tf 2 needs Python 3.12, and so an environment of its own.
Neither writer checks its result while it is timed. Each file's error is from ONNX Runtime's outputs on one sample.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import time
from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from studio.core import ConvertOptions, EvaluateOptions, convert, evaluate
from studio.core.model import save_model
from studio.core.runtime import OnnxEngine
from tests.benchmarks.built_models import calibration_set, fixed, float_model, labelled_set, samples_of, studio

MODELS = (
    *("resnet18.a1_in1k", "resnet50.a1_in1k", "mobilenetv2_100.ra_in1k", "mobilenetv3_small_100.lamb_in1k"),
    *("mobilenetv3_large_100.ra_in1k", "efficientnet_b0.ra_in1k", "convnext_atto.d2_in1k"),
    *("deit_tiny_patch16_224.fb_in1k", "yolov5n", "sentence-transformers/all-MiniLM-L6-v2"),
)


def seconds_of(work, clock=lambda: sum(os.times()[2:4])):
    """Processor time, of child processes unless `clock` is another."""
    start = clock()
    work()
    return clock() - start


def by_onnx2tf(program, source, *flags):
    """It rewrites its input, so it gets a copy."""
    shutil.rmtree(out := source.with_name("onnx2tf"), ignore_errors=True)
    out.mkdir()
    shutil.copy(source, out / "m.onnx")
    variables = os.environ | {"PATH": f"{program.parent}{os.pathsep}{os.environ['PATH']}", "ORT_DISABLE_TELEMETRY": "1"}
    command = [program, "-i", "m.onnx", "-o", ".", *flags]
    return out, seconds_of(lambda: subprocess.run(command, cwd=out, env=variables, capture_output=True))


def loaded(path, feeds):
    engine = Interpreter(str(path), num_threads=1)
    engine.allocate_tensors()
    for end, x in zip(engine.get_input_details(), feeds.values(), strict=True):
        x = x if x.shape == tuple(end["shape"]) else np.moveaxis(x, 1, -1)
        engine.set_tensor(end["index"], x.astype(end["dtype"]))
    engine.invoke()
    return engine


def described(path, engine, expected):
    graph = schema.Model.GetRootAs(path.read_bytes()).Subgraphs(0)
    outputs = [engine.get_tensor(end["index"]) for end in engine.get_output_details()]
    error = min((np.linalg.norm(y - expected) for y in outputs if y.shape == expected.shape), default=np.nan)
    return f"{graph.OperatorsLength()} operators, error {error / np.linalg.norm(expected):.0e}"


def beside_onnx2tf(source, program):
    (source,) = save_model(fixed(source), source.with_stem("fixed"))
    feeds, ours = samples_of(source)[0], source.with_suffix(".tflite")
    with OnnxEngine(fixed(source), "source") as engine:
        expected = next(iter(engine.run(feeds).values()))
    writing = min(seconds_of(lambda: studio("convert", source, "-o", ours, "--no-check")) for _ in range(2))
    out, their_writing = min(by_onnx2tf(program, source) for _ in range(2))
    files = {"ours": (ours, writing), "onnx2tf": (out / "m_float32.tflite", their_writing)}
    engines = {who: loaded(path, feeds) for who, (path, _) in files.items() if path.exists()}
    turns = [{who: seconds_of(engine.invoke, time.thread_time) for who, engine in engines.items()} for _ in range(60)]
    for who, engine in engines.items():
        run, (path, seconds) = statistics.median(turn[who] for turn in turns), files[who]
        print(f"  {who}: written in {seconds:.2f} s, runs in {run * 1e3:.2f} ms, {described(path, engine, expected)}")
    if "onnx2tf" not in engines:
        print("  onnx2tf: wrote no file")


def accuracy(source, precision):
    out, samples = source.with_name(f"{precision}.tflite"), calibration_set(source)
    verdict = convert(ConvertOptions(source=source, out=out, quant_bit=precision, samples=samples, keep=True)).verdict
    score = evaluate(EvaluateOptions(source=out, dataset=labelled_set(source), gallery=0), False).score
    print(f"  {precision}: {score.metric} {100 * score.value:.1f}, {out.stat().st_size / 1e6:.1f} MB, {verdict.kind}")


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=MODELS)
    parser.add_argument("--onnx2tf", type=Path)
    parser.add_argument("--precisions", nargs="+", default=[])
    args = parser.parse_args()
    for name in args.names:
        source = float_model(args.folder.resolve(), name)
        print(name, flush=True)
        if args.onnx2tf:
            beside_onnx2tf(source, args.onnx2tf)
        for precision in args.precisions if calibration_set(source) else ():
            accuracy(source, precision)


if __name__ == "__main__":
    main()

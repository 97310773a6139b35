"""A trained model's metric in float, at `8bit`, at `auto`, and from NNCF and ONNX Runtime's quantizer.

python -m tests.benchmarks.bench_quantize MODEL.onnx SAMPLES DATASET [--peer-python PYTHON] [--only NAME...]

Every quantizer calibrates on the same samples, and every file is scored and timed in ONNX Runtime. The peers' files are
scored with exact integer arithmetic, since their int8 weights overflow on x86 without VNNI; ours as they are. The files
are kept beside the model. PYTHON has nncf, and not openvino-telemetry.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from studio.core import EvaluateOptions, QuantizeOptions, evaluate, quantize
from studio.core.jobs import scratch_folder
from studio.core.model import open_model, save_model
from studio.core.passes.opset import raise_opset
from studio.core.runtime import OnnxEngine
from studio.core.runtime.ort.layers import STAND_IN_KEY
from studio.core.runtime.timing import interleaved_medians
from studio.core.steps.quantize import Quantize

OURS, PEERS = ("8bit", "auto"), ("nncf", "onnxruntime")


def by_peer(peer, source, samples, out, python):
    with scratch_folder() as folder:
        for number, sample in enumerate(samples):
            np.savez(folder / f"{number}.npz", **sample.feeds)
        raise_opset(model := open_model(source), 13)  # below that, they cannot give each channel a scale
        (raised,) = save_model(model, folder / "model.onnx")
        script = Path(__file__).with_name("quantizing_peers.py")
        subprocess.run([python, script, peer, raised, folder, out], check=True, env=os.environ | {"NNCF_CI": "1"})
    model = open_model(out)
    model.metadata_props.update(open_model(source).metadata_props | {STAND_IN_KEY: peer})
    save_model(model, out)


def speedup(source, out, feeds):
    models = [open_model(path) for path in (source, out)]
    models[1].metadata_props.pop(STAND_IN_KEY, None)
    with OnnxEngine(models[0], "float", threads=1) as first, OnnxEngine(models[1], "quantized", threads=1) as second:
        before, after = interleaved_medians([(first, feeds), (second, feeds)], 1)
    return before / after


def main():
    parser = argparse.ArgumentParser()
    for name in ("model", "samples", "dataset"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--peer-python", default=sys.executable)
    parser.add_argument("--only", nargs="+", default=["float", *OURS, *PEERS])
    args = parser.parse_args()
    samples = Quantize(samples=args.samples).split_samples(open_model(args.model))[0]
    for kind in args.only:
        out, start, said = args.model.with_suffix(f".{kind}.onnx"), time.perf_counter(), ""
        if kind in OURS:
            options = QuantizeOptions(source=args.model, out=out, samples=args.samples, quant_bit=kind, keep=True)
            said = f"{(result := quantize(options)).notes[0]} {result.verdict.kind}"
        elif kind in PEERS:
            by_peer(kind, args.model, samples, out, args.peer_python)
        if kind != "float":
            said += f" made in {time.perf_counter() - start:.0f} s, {speedup(args.model, out, samples[0].feeds):.2f}x"
        scored = evaluate(EvaluateOptions(source=out if said else args.model, dataset=args.dataset, gallery=0), False)
        print(f"{args.model.stem} {kind}: {scored.score.metric} {100 * scored.score.value:.1f} {said}", flush=True)


if __name__ == "__main__":
    main()

"""Times libraries for the browser against onnxruntime-web, both in Node on one thread, and prints a Markdown table.

python -m tests.benchmarks.bench_web FOLDER [--only NAME...]

FOLDER keeps the models, and must hold the peer: `npm install --prefix FOLDER onnxruntime-web`.
"""

import argparse
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download, snapshot_download

from studio.core.backends.base import model_samples
from studio.core.data import SampleOptions
from studio.core.model import open_model
from tests.benchmarks import built_models as models

CORPUS = models.ROOT.parent / "shared" / "corpus"
PHOTOS = {"yolov5n": CORPUS / "datasets/coco/images/train"}
NAMES = ("resnet18.a1_in1k", "mobilenetv2_100.ra_in1k", "yolov5n", "minilm")
MINILM = "Xenova/all-MiniLM-L6-v2"


def trained(folder, name):
    """The model, with its samples beside it."""
    path = folder / name / "float32.onnx"
    if path.exists():
        return path
    (samples := path.with_name("samples")).mkdir(parents=True, exist_ok=True)
    if name == "minilm":
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json"))
        tokenizer.enable_truncation(models.TOKENS)
        pages = sorted((models.ROOT / "docs").glob("*.md"))[:8]
        tokens = [np.array([tokenizer.encode(page.read_text()).ids]) for page in pages]
        feeds = [{"input_ids": x, "attention_mask": np.ones_like(x), "token_type_ids": 0 * x} for x in tokens]
        shapes = [f"--input={key}=1x{models.TOKENS}" for key in feeds[0]]
        source = shutil.copyfile(hf_hub_download(MINILM, "onnx/model.onnx"), path.with_name("source.onnx"))
        models.studio("convert", source, "-o", path, "--no-check", *shapes)
    else:
        source = CORPUS / "vision/yolov5n.onnx"
        if name not in PHOTOS:
            source = snapshot_download(f"timm/{name}", allow_patterns=["*.json", "*.safetensors"])
        models.studio("convert", source, "-o", path, "--no-check")
        photos = SampleOptions(inputs=str(PHOTOS.get(name, CORPUS / "datasets/imagenet/calibration")))
        feeds = [sample.feeds for sample in model_samples(open_model(path), photos).spread(16)]
    for index, given in enumerate(feeds):
        np.savez(samples / f"{index}.npz", **given)
    return path


def measure(folder, source, precision):
    ours = source if precision == "float32" else source.with_stem("8bit")
    if not ours.exists():
        options = ["--for", "library", "--samples", source.with_name("samples"), "--no-check"]
        models.studio("quantize", source, "-o", ours, "--quant_bit", "8bit", *options)
    theirs = source if precision == "float32" else models.quantized_by_onnx_runtime(source)
    models.studio(
        "build",
        "-f",
        ours,
        "--os",
        "web",
        "-n",
        ours.stem.replace("8bit", "int8"),
        "-s",
        source.parent,
        "--no-check",
        "--overwrite",
    )
    module = source.parent / "wasm32-web_cpu" / ("float32.mjs" if precision == "float32" else "int8.mjs")
    for name, array in models.samples_of(source)[0].items():
        array.tofile(source.with_name(f"{name}.bin"))
    script = shutil.copy(Path(__file__).with_name("time_web.mjs"), folder)
    return json.loads(subprocess.check_output(["node", script, module, theirs, source]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=lambda text: Path(text).absolute())
    parser.add_argument("--only", nargs="+", default=NAMES)
    arguments = parser.parse_args()
    print("| Model | Precision | Ours, ms | Peer, ms | Ratio | Our error | Its error |\n" + "| --- " * 7 + "|")
    for name in arguments.only:
        for precision in ("float32", "8 bits"):
            found = measure(arguments.folder, trained(arguments.folder, name), precision)
            (ours, theirs), errors = found["ms"], " | ".join(f"{error:.1e}" for error in found["errors"])
            print(f"| {name} | {precision} | {ours:.1f} | {theirs:.1f} | {theirs / ours:.2f} | {errors} |", flush=True)


if __name__ == "__main__":
    main()

"""Times libraries for the browser against onnxruntime-web, both in Node on one thread, and prints a Markdown table.

python -m tests.benchmarks.bench_web FOLDER [--only NAME...] [--precision float32 8bit]

FOLDER keeps the models, and must hold the peer: `npm install --prefix FOLDER onnxruntime-web`.
"""

import argparse
import json
import shutil
import subprocess
from pathlib import Path

from tests.benchmarks import built_models as models

NAMES = ("resnet18.a1_in1k", "mobilenetv2_100.ra_in1k", "yolov5n", "sentence-transformers/all-MiniLM-L6-v2")


def measure(folder, source, precision):
    is_float = precision == "float32"
    ours = source if is_float else models.quantized(source, "8bit")
    theirs = source if is_float else models.quantized_by_onnx_runtime(source)
    name = "float32" if is_float else "int8"
    models.studio("build", "-f", ours, "--os", "web", "-n", name, "-s", source.parent, "--no-check", "--overwrite")
    for key, array in models.samples_of(source)[0].items():
        array.tofile(source.with_name(f"{key}.bin"))
    script = shutil.copy(Path(__file__).with_name("time_web.mjs"), folder)
    module = source.parent / "wasm32-web_cpu" / f"{name}.mjs"
    return json.loads(subprocess.check_output(["node", script, module, theirs, source]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=lambda text: Path(text).absolute())
    parser.add_argument("--only", nargs="+", default=NAMES)
    parser.add_argument("--precision", nargs="+", default=["float32", "8bit"])
    arguments = parser.parse_args()
    print("| Model | Precision | Ours, ms | Peer, ms | Ratio | Our error | Its error |\n" + "| --- " * 7 + "|")
    for name in arguments.only:
        for precision in arguments.precision:
            found = measure(arguments.folder, models.float_model(arguments.folder, name), precision)
            (ours, theirs), errors = found["ms"], " | ".join(f"{error:.1e}" for error in found["errors"])
            print(f"| {name} | {precision} | {ours:.1f} | {theirs:.1f} | {theirs / ours:.2f} | {errors} |", flush=True)


if __name__ == "__main__":
    main()

"""Keras's MobileNetV2 from every format, and TFLite conversion against tf2onnx's.

python -m tests.benchmarks.bench_tensorflow formats FOLDER     makes the files in FOLDER, and converts each
python -m tests.benchmarks.bench_tensorflow tflite FILE...     whole processes, in turns
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from studio.core.model import real_inputs
from tests.core.formats.tensorflow.files import (
    EVERY_FORMAT,
    assert_close,
    by_layer,
    loaded,
    make,
    operator_counts,
    paired_convolutions,
)
from tests.support import run_onnx

TURNS = 3


def formats(folder):
    folder.mkdir(exist_ok=True)
    given, expected = make("every_format", folder, "mobilenet_v2")
    for name in EVERY_FORMAT:
        source = loaded(folder / name)
        (got,) = run_onnx(source.model, {real_inputs(source.model)[0].name: given}).values()
        assert_close(got, expected)
        comparison = by_layer(source)
        paired, count = paired_convolutions(source, comparison)
        transposes = operator_counts(source.model)["Transpose"]
        print(f"{name}: {comparison.verdict.kind}, {paired} of {count} convolutions paired, {transposes} Transpose")


def seconds(*arguments):
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - start


def tflite(path):
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "out.onnx")
        ours = "studio", "convert", path, "-o", out
        commands = ("tf2onnx.convert", "--opset", 17, "--tflite", path, "--output", out), ours, (*ours, "--no-check")
        turns = [[seconds(*command) for command in commands] for _ in range(TURNS)]
    peer, checked, unchecked = map(min, zip(*turns, strict=True))
    print(
        f"{path.name}: tf2onnx {peer:.2f} s; checked {checked:.2f} s ({peer / checked:.1f}x); "
        f"unchecked {unchecked:.2f} s ({peer / unchecked:.1f}x)"
    )


if __name__ == "__main__":
    for name in sys.argv[2:]:
        {"formats": formats, "tflite": tflite}[sys.argv[1]](Path(name).absolute())

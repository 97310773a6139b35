"""Converts a caffemodel of VGG-16's size (553 MB), and gives the time and the memory of all its processes together.

python -m tests.benchmarks.bench_caffe
"""

import contextlib
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from tests.core.formats.caffe.nets import caffemodel, inputs, layer

STAGES = ((64, 64), (128, 128), (256, 256, 256), (512, 512, 512), (512, 512, 512))


def write_vgg16(folder):
    text, previous, channels, shapes = inputs(data=(1, 3, 224, 224)), "data", 3, {}
    for stage, widths in enumerate(STAGES, 1):
        for index, width in enumerate(widths, 1):
            name = f"conv{stage}_{index}"
            text += layer(
                name, "Convolution", previous, more=f"convolution_param {{ num_output: {width} kernel_size: 3 pad: 1 }}"
            )
            text += layer(f"relu{stage}_{index}", "ReLU", name, name)
            shapes[name], previous, channels = (width, channels, 3, 3), name, width
        text += layer(f"pool{stage}", "Pooling", previous, more="pooling_param { kernel_size: 2 stride: 2 }")
        previous = f"pool{stage}"
    for name, shape in {"fc6": (4096, 25088), "fc7": (4096, 4096), "fc8": (1000, 4096)}.items():
        text += layer(name, "InnerProduct", previous, more=f"inner_product_param {{ num_output: {shape[0]} }}")
        text += layer(f"{name}_relu", "ReLU", name, name) if name != "fc8" else layer("prob", "Softmax", name)
        shapes[name], previous = shape, name
    (folder / "vgg16.prototxt").write_text(text)
    rng = np.random.default_rng(0)
    with (folder / "vgg16.caffemodel").open("wb") as file:
        for name, shape in shapes.items():  # protobuf messages can be joined end to end
            weight = rng.standard_normal(shape, np.float32) * np.float32((1.3 / np.prod(shape[1:])) ** 0.5)
            file.write(caffemodel({name: [weight, np.zeros(shape[0])]}))
    return folder / "vgg16.caffemodel"


def measure(*arguments):
    """Seconds, the peak of the processes' summed resident memory, and the verdict."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen([sys.executable, "-m", "studio", *map(str, arguments)], stdout=subprocess.PIPE, text=True)
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            peak = max(peak, sum(each.memory_info().rss for each in [process, *process.children(recursive=True)]))
        time.sleep(0.02)
    assert process.returncode == 0
    verdicts = [line.partition(":")[0] for line in process.stdout if line.startswith(("same", "not checked"))]
    return time.perf_counter() - start, peak, verdicts[0]


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        source = write_vgg16(folder)
        size, start = source.stat().st_size, time.perf_counter()
        shutil.copy(source, folder / "copy")
        print(f"{size / 1e6:.0f} MB; a plain copy takes {time.perf_counter() - start:.1f} s")
        for target, out in (("onnx", "out.onnx"), ("mxnet", "out")):
            for flags in ([], ["--no-check"]):
                seconds, peak, verdict = measure("convert", source, "--to", target, "-o", folder / out, *flags)
                print(f"to {target}, {verdict}: {seconds:.1f} s, {peak / 1e6:.0f} MB ({peak / size:.2f}x)")


if __name__ == "__main__":
    main()

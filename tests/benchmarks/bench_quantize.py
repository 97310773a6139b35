"""The automatic precision: its time, and what it makes of trained models.

python -m tests.benchmarks.bench_quantize PHOTOS MODEL.onnx...

It calibrates on 64 random crops of the photos in that folder, and compares on 32 others. The models must record their
preprocessing, as those converted from timm do.
"""

import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image

from studio.core import CompareOptions, QuantizeOptions, compare_models, quantize
from studio.core.jobs import scratch_folder


def save_crops(photos, folder, count, numbers):
    folder.mkdir()
    for at in range(count):
        photo = photos[at % len(photos)]
        side = int(min(photo.size) * numbers.uniform(0.5, 1))
        left, top = (numbers.integers(0, size - side + 1) for size in photo.size)
        photo.crop((left, top, left + side, top + side)).resize((320, 320)).save(folder / f"{at}.png")
    return folder


def main(photo_folder, *models):
    paths = sorted(path for path in photo_folder.rglob("*") if path.suffix in (".png", ".jpg"))
    photos, numbers = [Image.open(path).convert("RGB") for path in paths], np.random.default_rng(0)
    with scratch_folder() as folder:
        samples, others = (save_crops(photos, folder / str(count), count, numbers) for count in (64, 32))
        for model in models:
            seconds = {}
            for kind in ("8bit", "auto"):
                out, start = folder / f"{kind}.onnx", time.perf_counter()
                result = quantize(
                    QuantizeOptions(source=model, out=out, samples=samples, quant_bit=kind, no_check=True)
                )
                seconds[kind] = time.perf_counter() - start
            found = compare_models(CompareOptions(models=[model, out], inputs=others))
            print(
                f"{model.name}: {result.notes[0]} {model.stat().st_size / 1e6:.1f} to {out.stat().st_size / 1e6:.1f} MB"
            )
            print(f"  error {found.relative_error:.1%}, best class {found.agreement.counts.get('top1')}")
            print(f"  {seconds['auto']:.1f} s, {seconds['auto'] / seconds['8bit']:.1f} times the time of 8bit")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))

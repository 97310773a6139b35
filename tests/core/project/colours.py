"""A classifier of a picture's main colour, and pictures for it. It is as right on a small picture as on a large one."""

import numpy as np
from PIL import Image

from studio.core.data import Preprocessing, set_preprocessing
from studio.core.model import save_model
from studio.core.steps.edit.task import SetTask
from tests.support import parse_model, random_array, run_onnx

NAMES = ["blue", "green", "red"]
SIDE = 48


def save_classifier(path, noise=0.01, swapped=False):
    """With `swapped`, it takes red for blue."""
    first, middle, last = (random_array(*shape) * noise for shape in ((16, 3, 3, 3), (32, 16, 3, 3), (3, 32)))
    for channel in range(3):
        first[channel, channel, 1, 1] = middle[channel, channel, 1, 1] = 1
        last[channel if swapped else 2 - channel, channel] = 8
    model = parse_model(
        f"""colours (float[1,3,{SIDE},{SIDE}] x) => (float[1,3] logits) {{
            [conv1] c1 = Conv<pads=[1,1,1,1]>(x, first)
            [relu1] r1 = Relu(c1)
            [conv2] c2 = Conv<pads=[1,1,1,1]>(r1, middle)
            [relu2] r2 = Relu(c2)
            [pool] pooled = GlobalAveragePool(r2)
            [flatten] flat = Flatten(pooled)
            [dense] logits = Gemm<transB=1>(flat, last)
        }}""",
        first=first,
        middle=middle,
        last=last,
    )
    SetTask(task="classification", class_names=NAMES).apply(model)
    set_preprocessing(model, Preprocessing(mean=(0,), std=(255,)))
    return save_model(model, path)[0]


def save_pictures(folder, each=8, labelled=True):
    """One in eight of the red ones is green."""
    random = np.random.default_rng(0)
    for place, name in enumerate(NAMES):
        (own := folder / name if labelled else folder).mkdir(parents=True, exist_ok=True)
        for number in range(each):
            pixels = random.integers(0, 100, (SIDE, SIDE, 3))
            pixels[..., 1 if name == "red" and number % 8 == 7 else 2 - place] += random.integers(60, 150)
            Image.fromarray(pixels.astype("u1")).save(own / f"{name}{number}.png")
    return folder


def top1(model, pictures):
    """By ONNX Runtime alone."""
    right = []
    for file in pictures:
        x = np.asarray(Image.open(file).resize((SIDE, SIDE)), "f4").transpose(2, 0, 1)[None] / 255
        right.append(NAMES[run_onnx(model, {"x": x})["logits"].argmax()] == file.parent.name)
    return np.mean(right)

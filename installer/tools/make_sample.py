"""Makes resources/sample: a small classifier, trained on shapes that this script draws, and a few such images.

python installer/tools/make_sample.py
"""

import math
import random
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image, ImageDraw

from studio.core.jobs import RESOURCES

FOLDER = RESOURCES / "sample"
ARCHITECTURE = "test_efficientnet"  # timm's smallest EfficientNet
CLASSES = ["circle", "cross", "square", "star", "triangle"]
SIZE, IMAGE_SIZE = 64, 128
MEAN = STD = (0.5, 0.5, 0.5)
STEPS, BATCH = 2400, 48
IMAGES_PER_CLASS = 4


def outline(shape: str) -> list[tuple[float, float]]:
    """The corners, as a distance from the centre and an angle as a fraction of a circle."""
    if shape == "star":
        return [(1.0 if corner % 2 == 0 else 0.42, corner / 10) for corner in range(10)]
    if shape == "cross":
        arm = [(1.0, -0.045), (1.0, 0.045), (0.4, 0.125)]
        return [(distance, angle + quarter / 4) for quarter in range(4) for distance, angle in arm]
    corners = {"circle": 48, "square": 4, "triangle": 3}[shape]
    return [(0.85 if shape == "circle" else 1.0, corner / corners) for corner in range(corners)]


def draw(shape: str, rng: random.Random) -> Image.Image:
    def colour() -> tuple[int, ...]:
        return tuple(rng.randrange(256) for _ in range(3))

    background = ink = colour()
    while math.dist(ink, background) < 130:
        ink = colour()
    side = 2 * IMAGE_SIZE  # drawn large and then reduced, for smooth edges
    radius, rotation = rng.uniform(0.24, 0.46) * side, rng.random()
    x, y = (rng.uniform(radius, side - radius) for _ in range(2))
    polar = [(distance * radius, (angle + rotation) * math.tau) for distance, angle in outline(shape)]
    image = Image.new("RGB", (side, side), background)
    ImageDraw.Draw(image).polygon([(x + r * math.cos(a), y + r * math.sin(a)) for r, a in polar], ink)
    return image.reduce(2)


def batch(count: int, rng: random.Random) -> tuple[Any, Any]:
    labels = [rng.randrange(len(CLASSES)) for _ in range(count)]
    images = [draw(CLASSES[label], rng).resize((SIZE, SIZE), Image.Resampling.BILINEAR) for label in labels]
    pixels = (np.stack([np.asarray(image) for image in images]) / 255 - MEAN) / STD
    return torch.from_numpy(pixels).float().permute(0, 3, 1, 2), torch.tensor(labels)


def train(rng: random.Random) -> Any:
    network = timm.create_model(ARCHITECTURE, num_classes=len(CLASSES))
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 6e-3, total_steps=STEPS)
    for _ in range(STEPS):
        images, labels = batch(BATCH, rng)
        noisy = images + torch.randn_like(images) * rng.uniform(0, 0.08)
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(network(noisy), labels, label_smoothing=0.02).backward()
        optimizer.step()
        schedule.step()
    return network.eval()


def main() -> None:
    torch.manual_seed(0)
    rng = random.Random(0)
    network = train(rng)
    images, labels = batch(1000, rng)
    with torch.no_grad():
        accuracy = (network(images).argmax(1) == labels).float().mean().item()
    for shape in CLASSES:
        (FOLDER / "pictures" / shape).mkdir(parents=True, exist_ok=True)
        for number in range(1, IMAGES_PER_CLASS + 1):
            draw(shape, rng).save(FOLDER / "pictures" / shape / f"{shape}{number}.png", optimize=True)
    checkpoint = {
        "epoch": 1,
        "state_dict": {f"module.{key}": value for key, value in network.state_dict().items()},
        "best_acc1": round(100 * accuracy, 1),
        "class_to_idx": {name: index for index, name in enumerate(CLASSES)},
        "config": {"input_size": (3, SIZE, SIZE), "mean": MEAN, "std": STD, "crop_pct": 1, "interpolation": "bilinear"},
    }
    torch.save(checkpoint, FOLDER / "model_best.pth.tar")
    print(f"{accuracy:.1%} right on new pictures")


if __name__ == "__main__":
    main()
